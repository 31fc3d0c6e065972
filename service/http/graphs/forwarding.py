"""Have a graph model's own deployment answer. An upload travels through the store."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass

from fastapi import Response
from fastapi.responses import StreamingResponse

from attendant.service.errors import UnavailableError
from attendant.service.graphs.intake import Upload
from attendant.service.http.graphs.questions import Asking, answer
from attendant.service.http.graphs.receive import Lent, Received, Scratch
from attendant.service.http.state import Services
from attendant.service.remote import Remote
from attendant.service.store.store import Store


@dataclass(frozen=True)
class Question:
    tenant: str
    body: Asking
    upload: Lent | None


@dataclass(frozen=True)
class Opening:
    headers: dict[str, str]
    body: bytes | None
    """None if it follows in pieces."""


async def question_of(received: Received[Asking]) -> Question:
    lent = None
    if isinstance(received.upload, Upload):
        reading = received.graphs.manifests[received.body.model].card.edge_reading
        taken = await received.graphs.intake.read(received.upload.read_as(reading))
        lent = Lent(await received.lend(taken), tuple(taken.notices))
    return Question(received.graphs.store.tenant, received.body, lent)


async def forward(remote: Remote, question: Question, store: Store, deadline: float) -> Response:
    parts = remote.call("infer", question, deadline, streamed=True)
    try:
        opening: Opening = await anext(parts)
    finally:
        if question.upload:
            await asyncio.to_thread(store.delete_blob, question.upload.blob)
    if opening.body is None:
        return StreamingResponse(parts, headers=opening.headers)
    with suppress(UnavailableError):  # The answer is whole, whatever becomes of its replica.
        await anext(parts, None)
    return Response(opening.body, headers=opening.headers)


async def reply(services: Services, question: Question) -> AsyncGenerator[Opening | bytes]:
    """The other end, in the model's replica."""
    services = services.of(question.tenant)
    with services.graphs.compute.queue.slot():
        received = Received(question.body, question.upload, Scratch(), services.graphs)
        response = await answer(services, received)
    if not isinstance(response, StreamingResponse):
        yield Opening(dict(response.headers), bytes(response.body))
        return
    yield Opening(dict(response.headers), None)
    async for piece in response.body_iterator:
        assert isinstance(piece, bytes)
        yield piece
