"""Embeddings, as OpenAI's clients ask for them."""

import asyncio
from base64 import b64encode
from dataclasses import replace
from typing import Annotated, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field, PlainValidator
from pydantic_core import to_json

from attendant.core.errors import InvalidRequestError
from attendant.core.warnings import ResultWarning, Warnings
from attendant.runtime.backends.encoder import Floats, unit_length
from attendant.service.api.encoders.jobs import encode
from attendant.service.api.encoders.schemas import Count, TextBody
from attendant.service.api.errors import FAULTS
from attendant.service.api.fields import whole_characters
from attendant.service.api.openai.routes import PromptRoute
from attendant.service.api.state import services_of
from attendant.service.tasks.encoders.prompts import InputType, chosen_prompt
from attendant.service.tasks.encoders.request import Encoded

INLINE_VECTORS = 16

router = APIRouter(prefix="/v1", tags=["Encoders"], route_class=PromptRoute)


def _inputs(given: object) -> list[str] | list[list[int]]:
    def is_ids(item: object) -> bool:
        return isinstance(item, list) and all(type(token) is int for token in item)

    items = [given] if isinstance(given, str) or (given and is_ids(given)) else given
    if isinstance(items, list) and items:
        if all(isinstance(item, str) for item in items):
            return [whole_characters(text, f"text {index}") for index, text in enumerate(items)]
        if all(map(is_ids, items)):
            return items
    raise ValueError("should be a string, a list of token ids, or a list of one or more of either")


class EmbeddingRequest(TextBody):
    input: Annotated[
        list[str] | list[list[int]],
        PlainValidator(
            _inputs, json_schema_input_type=str | list[str] | list[int] | list[list[int]]
        ),
        Field(examples=["The house is wonderful."]),
    ]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Count | None = Field(
        default=None, description="Keep only the first numbers, and scale them to length 1."
    )
    prompt_name: str | None = Field(
        default=None, description="One of the model's named prompts, to put before each text."
    )
    input_type: InputType | None = Field(
        default=None, description="What the texts are. They get the model's prompt for it, if any."
    )
    user: str | None = Field(default=None, description="Not used.")


class Embedding(BaseModel):
    object: Literal["embedding"]
    index: int
    embedding: list[float] | str = Field(description="In base64, little-endian floats of 32 bits.")


class EmbeddingUsage(BaseModel):
    prompt_tokens: int
    total_tokens: int


class EmbeddingResponse(BaseModel):
    object: Literal["list"]
    model: str
    data: list[Embedding]
    usage: EmbeddingUsage
    warnings: list[ResultWarning]


@router.post("/embeddings", response_model=EmbeddingResponse, responses=FAULTS)
async def embed(body: EmbeddingRequest, request: Request) -> Response:
    """A vector for each text, with the model's own pooling and normalising."""
    manifest = services_of(request).registry.find(body.model, "embedding").bundle.manifest
    prompt = chosen_prompt(manifest, body.prompt_name, body.input_type, warnings := Warnings())
    model, encoded = await encode(request, body, "embedding", body.input, prompt=prompt)
    if isinstance(body.input[0], str):
        encoded = replace(encoded, warnings=[*encoded.warnings, *warnings])
    if body.dimensions and body.dimensions > (width := len(encoded.results[0])):
        raise InvalidRequestError(f"{model} has only {width} dimensions", param="dimensions")
    if len(encoded.results) <= INLINE_VECTORS:
        answer = _json(body, model, encoded)
    else:
        answer = await asyncio.to_thread(_json, body, model, encoded)
    return Response(answer, media_type="application/json")


def _json(body: EmbeddingRequest, model: str, encoded: Encoded[Floats]) -> bytes:
    """Without the schema's classes, which would check each number again."""

    def entry(index: int, vector: Floats) -> bytes:
        if body.dimensions:
            vector = unit_length(vector[: body.dimensions])
        is_text = body.encoding_format == "base64"
        written = b64encode(vector.astype("<f4").tobytes()) if is_text else vector.tolist()
        return to_json({"object": "embedding", "index": index, "embedding": written})

    usage = {"prompt_tokens": encoded.tokens, "total_tokens": encoded.tokens}
    rest = to_json({"model": model, "usage": usage, "warnings": encoded.warnings})
    data = b",".join(entry(*each) for each in enumerate(encoded.results))
    return b'{"object":"list","data":[%b],%b' % (data, rest[1:])
