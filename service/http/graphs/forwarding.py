"""Have a graph model's own deployment answer. An upload travels through the store."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass

from fastapi import Response
from fastapi.responses import StreamingResponse

from attendant.service.graphs.intake import Upload
from attendant.service.http.graphs.questions import Asking, answer
from attendant.service.http.graphs.receive import Lent, Received, Scratch
from attendant.service.http.state import Services
from attendant.service.remote import Remote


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


async def forward(remote: Remote, received: Received[Asking], deadline: float) -> Response:
    store, lent = received.graphs.store, None
    async with AsyncExitStack() as stack:
        if isinstance(received.upload, Upload):
            taken = await received.graphs.intake.read(received.upload)
            lent = Lent(await received.lend(taken), tuple(taken.notices))
            stack.push_async_callback(asyncio.to_thread, store.delete_blob, lent.blob)
        question = Question(store.tenant, received.body, lent)
        parts = remote.call("infer", question, deadline, streamed=True)
        opening: Opening = await anext(parts)
    if opening.body is None:
        return StreamingResponse(parts, headers=opening.headers)
    async with aclosing(parts):
        await anext(parts, None)
    return Response(opening.body, headers=opening.headers)


async def reply(services: Services, question: Question) -> AsyncGenerator[Opening | bytes]:
    """The other end, in the model's replica."""
    services = services.of(question.tenant)
    with services.graphs.compute.admitted():
        received = Received(question.body, question.upload, Scratch(), services.graphs)
        response = await answer(services, received)
    if not isinstance(response, StreamingResponse):
        yield Opening(dict(response.headers), bytes(response.body))
        return
    yield Opening(dict(response.headers), None)
    async for piece in response.body_iterator:
        assert isinstance(piece, bytes)
        yield piece
