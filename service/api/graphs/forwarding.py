"""Have a graph model's own deployment answer. An upload travels through the store."""

import asyncio
import pickle
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from typing import Any

from fastapi import Response
from fastapi.responses import StreamingResponse

from attendant.core.errors import UnavailableError
from attendant.service.api.graphs.questions import Asking, answer
from attendant.service.api.graphs.receive import Lent, Received
from attendant.service.api.state import Services
from attendant.service.store.scratch import Scratch
from attendant.service.store.store import Store
from attendant.service.tasks.graphs.intake import Upload
from attendant.service.tasks.model import Host, TaskRequest


@dataclass(frozen=True)
class Question(TaskRequest[Any]):
    tenant: str
    body: bytes
    """Pickled in a thread. Ray would do it in the event loop, which a large graph stalls."""
    upload: Lent | None


@dataclass(frozen=True)
class Opening:
    headers: dict[str, str]
    body: bytes | None
    """None if it follows in pieces."""


class _Frames(BytesIO):
    """Pickle calls these for each 64 KiB. As Python code, they let it give up the GIL."""

    def write(self, frame: Any, /) -> int:
        return super().write(frame)

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(size)


async def question_of(received: Received[Asking], deadline: float) -> Question:
    lent = None
    if isinstance(received.upload, Upload):
        reading = received.graphs.manifests[received.body.model].card.edge_reading
        taken = await received.graphs.intake.read(received.upload.read_as(reading))
        lent = Lent(await received.lend(taken), tuple(taken.warnings))
    await asyncio.to_thread(pickle.dump, received.body, frames := _Frames())
    return Question(
        received.graphs.store.tenant, frames.getvalue(), lent, deadline=deadline, streamed=True
    )


async def forward(remote: Host, question: Question, store: Store) -> Response:
    parts = remote.run(question)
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
        body = await asyncio.to_thread(pickle.load, _Frames(question.body))
        received = Received(body, question.upload, Scratch(), services.graphs)
        response = await answer(services, received)
    if not isinstance(response, StreamingResponse):
        yield Opening(dict(response.headers), bytes(response.body))
        return
    yield Opening(dict(response.headers), None)
    async for piece in response.body_iterator:
        assert isinstance(piece, bytes)
        yield piece
