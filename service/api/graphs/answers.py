"""Answers that may be too long to build in memory."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain

from fastapi import Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from attendant.core.errors import NotFoundError
from attendant.core.warnings import ResultWarning
from attendant.service.api.graphs.schemas import Answered
from attendant.service.store.jobs import StoredJob
from attendant.service.tasks.graphs.fitting import PREDICTIONS
from attendant.service.tasks.graphs.predictions import Predictions

READ_BYTES = 2**18
MEDIA_TYPES = {"json": "application/json", "csv": "text/csv"}


def with_field(
    opening: BaseModel, name: str, pieces: Iterable[bytes], without: set[str] | None = None
) -> Iterator[bytes]:
    """An object with one more field, whose value is JSON already."""
    head = opening.model_dump_json(exclude={name, *(without or ())}).removesuffix("}")
    return chain([f'{head},"{name}":'.encode()], pieces, [b"}"])


def streamed(
    pieces: Iterable[bytes], output: str, warnings: Sequence[ResultWarning] = ()
) -> Response:
    return StreamingResponse(
        pieces, headers=_headers(output, warnings), media_type=MEDIA_TYPES[output]
    )


async def predicted(opening: Answered, predictions: Predictions, output: str) -> Response:
    pieces = (
        predictions.as_csv()
        if output == "csv"
        else with_field(opening, "predictions", predictions.as_json())
    )
    if not predictions.is_short:
        return streamed(pieces, output, opening.warnings)
    body = (
        b"".join(pieces)
        if len(predictions.ids) <= 64
        else await asyncio.to_thread(b"".join, pieces)
    )
    return Response(
        body, headers=_headers(output, opening.warnings), media_type=MEDIA_TYPES[output]
    )


def stored_predictions(job: StoredJob) -> Iterator[bytes]:
    """The file is open on return, so the job may be deleted while it is read."""
    try:
        with job.store.blob(job.id) as folder:
            stream = (folder / PREDICTIONS).open("rb")
    except FileNotFoundError:
        raise NotFoundError("the job's output has been deleted", code="job_not_found") from None

    def pieces() -> Iterator[bytes]:
        with stream:
            yield from iter(partial(stream.read, READ_BYTES), b"")

    return pieces()


def _headers(output: str, warnings: Sequence[ResultWarning]) -> dict[str, str]:
    """CSV has no place for warnings."""
    codes = ", ".join(dict.fromkeys(warning.code for warning in warnings))
    return {"X-Warnings": codes} if output == "csv" and codes else {}
