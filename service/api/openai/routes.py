"""The generation routes."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from attendant.runtime.bundle.transformer import Bundle
from attendant.service.api.events import WHOLE_OR_STREAMED, EventStream
from attendant.service.api.json_body import VALUES_BESIDE_TEXTS, JsonRoute, ValueLimit
from attendant.service.api.openai import responses
from attendant.service.api.openai.decoding import Body
from attendant.service.api.openai.jobs import make_job
from attendant.service.api.openai.requests import ChatRequest, CompletionRequest
from attendant.service.api.openai.writers import ChatWriter, TextWriter, Writer
from attendant.service.api.state import services_of
from attendant.service.config.schema import Limits
from attendant.service.tasks.generation.request import Part, ReplyDelta
from attendant.service.tasks.model import Model

CHARACTERS_PER_ID = 4


class PromptRoute(JsonRoute):
    def value_limit(self, limits: Limits) -> ValueLimit:
        """A prompt may be token ids, as many as the longest text would have."""
        most = limits.characters // CHARACTERS_PER_ID + VALUES_BESIDE_TEXTS
        return ValueLimit(most, "send it in parts", "too_many_values")


router = APIRouter(prefix="/v1", tags=["Generation"], route_class=PromptRoute)


@router.post("/completions", response_model=responses.Completion, responses=WHOLE_OR_STREAMED)
async def complete(body: CompletionRequest, request: Request) -> Response:
    """Continue a text. An encoder-decoder answers it instead."""
    model = services_of(request).registry.find(body.model, "completion")
    return await _answer(body, request, model, TextWriter)


@router.post(
    "/chat/completions", response_model=responses.ChatCompletion, responses=WHOLE_OR_STREAMED
)
async def chat(body: ChatRequest, request: Request) -> Response:
    """Reply in a conversation, which the model's own chat template lays out."""
    model = services_of(request).registry.find(body.model, "chat")
    return await _answer(body, request, model, ChatWriter)


async def _answer(
    body: Body, request: Request, model: Model[Bundle], kind: type[Writer]
) -> Response:
    job = make_job(body, request, model)
    scores = job.is_scored
    writer = kind(model.name, scores=scores)
    parts = model.run(job)
    if body.stream:
        return EventStream(_events(parts, writer, body.stream_options.include_usage))

    pieces: dict[int, list[ReplyDelta]] = defaultdict(list)
    async with aclosing(parts):
        while isinstance(part := await anext(parts), ReplyDelta):
            pieces[part.index].append(part)
    replies = [_joined(pieces[index]) for index in sorted(pieces)]
    write = partial(writer.whole, replies, part)
    return Response(
        await asyncio.to_thread(write) if scores else write(), media_type="application/json"
    )


async def _events(
    parts: AsyncGenerator[Part], writer: Writer, with_usage: bool
) -> AsyncGenerator[BaseModel]:
    async with aclosing(parts):
        while isinstance(part := await anext(parts), ReplyDelta):
            for chunk in writer.chunks(part):
                yield chunk
    if with_usage:
        yield writer.last_chunk(part)


def _joined(pieces: Sequence[ReplyDelta]) -> ReplyDelta:
    text = "".join(piece.text for piece in pieces)
    tokens = [token for piece in pieces for token in piece.tokens]
    spellings = dict(each for piece in pieces for each in piece.spellings.items())
    return replace(pieces[-1], text=text, tokens=tokens, spellings=spellings)
