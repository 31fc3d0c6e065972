"""The route that returns a model's attention weights for a text."""

import asyncio
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field
from pydantic_core import to_json

from attendant.core.languages import parse_pair
from attendant.service.api.errors import FAULTS
from attendant.service.api.fields import StrictBody, Text, Whole, check_sizes
from attendant.service.api.json_body import JsonRoute
from attendant.service.api.state import deadline_of, services_of
from attendant.service.config.schema import PairText
from attendant.service.tasks.attention.inspector import (
    AttentionRequest,
    AttentionResult,
    AttentionWeights,
)

DECIMALS = 6
MAX_INDICES = 256

router = APIRouter(prefix="/v1", tags=["Attention"], route_class=JsonRoute)

Indices = Annotated[list[Annotated[int, Whole]], Field(min_length=1, max_length=MAX_INDICES)]


class AttentionBody(StrictBody):
    model: str | None = Field(default=None, description="By default, the first suitable model.")
    input: Text = Field(examples=["The house is wonderful."])
    target: Text | None = Field(
        default=None,
        description="The decoder's input, or an encoder's second text. Without it, or if it is "
        "the code of one of its target languages, the model translates `input` itself.",
    )
    pair: PairText | None = Field(
        default=None, description="Such as `en-de`. By default the model's first."
    )
    layers: Indices | None = Field(
        default=None, description="From 0; -1 is the last. Default: all."
    )
    heads: Indices | None = Field(default=None, description="From 0; -1 is the last. Default: all.")


class AttentionMap(BaseModel):
    query_tokens: list[str]
    key_tokens: list[str]
    weights: list[list[list[list[float]]]] = Field(description="[layer][head][query][key]")


class AttentionResponse(BaseModel):
    model: str
    encoder: AttentionMap | None
    decoder: AttentionMap | None
    cross: AttentionMap | None


@router.post("/attention", response_model=AttentionResponse, responses=FAULTS)
async def attention(body: AttentionBody, request: Request) -> Response:
    """Each head's attention weights. A kind of attention that the model lacks is null."""
    services = services_of(request)
    model = services.registry.find(body.model, "attention")
    check_sizes(services.limits, "input", 1, len(body.input) + len(body.target or ""))
    task_request = AttentionRequest(
        text=body.input,
        target=body.target,
        pair=parse_pair(body.pair) if body.pair else None,
        layers=body.layers,
        heads=body.heads,
        max_weights=services.limits.attention_weights,
        deadline=deadline_of(request),
    )
    answer = await asyncio.to_thread(_json, model.name, await model.answer(task_request))
    return Response(answer, media_type="application/json")


def _json(model: str, result: AttentionResult) -> bytes:
    sides = dict.fromkeys(("encoder", "decoder", "cross"), b"null")
    sides |= {side: _map_json(attention) for side, attention in result.items()}
    fields = {"model": to_json(model), **sides}
    return b"{%b}" % b",".join(b'"%b":%b' % (name.encode(), part) for name, part in fields.items())


def _map_json(attention: AttentionWeights) -> bytes:
    """Serialize a head at a time: Python lists take eight times the memory of the array."""
    layers = (
        b"[%b]"
        % b",".join(to_json(head.astype(np.float64).round(DECIMALS).tolist()) for head in layer)
        for layer in attention.weights
    )
    tokens = to_json({"query_tokens": attention.query_tokens, "key_tokens": attention.key_tokens})
    return b'%b,"weights":[%b]}' % (tokens[:-1], b",".join(layers))
