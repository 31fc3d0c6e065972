"""Responses of the graph routes, streamed if they may be too long to build in memory."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

from fastapi import Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel
from pydantic_core import to_json

from attendant.core.errors import NotFoundError
from attendant.core.warnings import ResultWarning
from attendant.service.api.graphs.schemas import InferenceResponse
from attendant.service.api.responses import warning_header
from attendant.service.store.jobs import StoredJob
from attendant.service.store.records import JobResult
from attendant.service.tasks.graphs.fitting import PREDICTIONS
from attendant.service.tasks.graphs.inference import GraphResult

READ_BYTES = 2**18
MEDIA_TYPES = {"json": "application/json", "csv": "text/csv"}
OR_CSV: dict[int | str, dict[str, Any]] = {200: {"content": {"text/csv": {}}}}


def with_field(
    fields: BaseModel, name: str, chunks: Iterable[bytes], without: set[str] | None = None
) -> Iterator[bytes]:
    """Serialise `fields` with one more field, `name`, whose value is given as chunks of JSON."""
    head = fields.model_dump_json(exclude={name, *(without or ())}).removesuffix("}")
    return chain([f'{head},"{name}":'.encode()], chunks, [b"}"])


def streamed(
    chunks: Iterable[bytes], output: str, warnings: Sequence[ResultWarning] = ()
) -> Response:
    """CSV has no place for warnings, so their codes go in a header."""
    headers = warning_header(warnings if output == "csv" else ())
    return StreamingResponse(chunks, headers=headers, media_type=MEDIA_TYPES[output])


async def inference_response(result: GraphResult) -> Response:
    model, predictions, output = result.model, result.predictions, result.output
    warnings = result.warnings
    head = InferenceResponse(model=model.name, model_version=model.version, warnings=warnings)
    if isinstance(predictions, list):
        body = b"".join(with_field(head, "links", [to_json(predictions, exclude_none=True)]))
        return Response(body, media_type=MEDIA_TYPES["json"])
    field = "embeddings" if predictions.logits is None else "predictions"
    as_json = with_field(head, field, predictions.as_json())
    chunks = predictions.as_csv() if output == "csv" else as_json
    if not predictions.is_short:
        return streamed(chunks, output, warnings)
    is_tiny = len(predictions.ids) <= 64
    body = b"".join(chunks) if is_tiny else await asyncio.to_thread(b"".join, chunks)
    headers = warning_header(warnings if output == "csv" else ())
    return Response(body, headers=headers, media_type=MEDIA_TYPES[output])


def stored_predictions(job: StoredJob) -> Iterator[bytes]:
    """Stream a job's output. The file is opened at once, so the job may then be deleted."""
    try:
        with job.store.blob(job.id) as folder:
            stream = (folder / PREDICTIONS).open("rb")
    except FileNotFoundError:
        raise NotFoundError("the job's output has been deleted", code="job_not_found") from None

    def chunks() -> Iterator[bytes]:
        with stream:
            yield from iter(partial(stream.read, READ_BYTES), b"")

    return chunks()


def label_json(result: JobResult, predictions: Iterator[bytes]) -> Iterator[bytes]:
    return with_field(result, "predictions", predictions, without={"model", "model_version"})
