"""The routes for jobs."""

from fastapi import APIRouter, Request, Response

from attendant.core import errors
from attendant.service.api.errors import documented, job_fault
from attendant.service.api.graphs.responses import (
    OR_CSV,
    label_json,
    stored_predictions,
    streamed,
    with_field,
)
from attendant.service.api.graphs.schemas import LabelResponse
from attendant.service.api.job_info import JobInfo, job_info
from attendant.service.api.state import services_of
from attendant.service.api.translation.responses import MEDIA_TYPES, file_response
from attendant.service.store.jobs import StoredJob
from attendant.service.tasks.documents.files import stored_file

router = APIRouter(prefix="/v1/jobs", tags=["Jobs"], responses=documented(errors.NotFoundError))


class JobWithPredictions(JobInfo):
    result: LabelResponse  # type: ignore[assignment]


@router.get("/{job}", response_model=JobInfo | JobWithPredictions)
def get_job(job: str, request: Request) -> JobInfo | Response:
    """A job's status and progress, and at its end its result or its error."""
    stored = StoredJob(services_of(request).store, job)
    state = stored.state()
    if state.end is None or state.end.result is None or state.end.output != "json":
        return job_info(state)
    result = label_json(state.end.result, stored_predictions(stored))
    return streamed(with_field(job_info(state), "result", result), "json")


@router.get(
    "/{job}/output",
    response_model=LabelResponse | object,
    responses={200: {"content": OR_CSV[200]["content"] | MEDIA_TYPES}},
)
def get_output(job: str, request: Request) -> Response:
    """What `/v1/graphs/label` or `/v1/translate/file` would have answered without `async`."""
    stored = StoredJob(services_of(request).store, job)
    end = stored.state().end
    if end is not None and end.file is not None:
        return file_response(stored_file(stored, end.file), as_json=end.output == "json")
    if end is None or end.result is None or end.output is None or end.output == "file":
        raise errors.NotFoundError(
            "only a job that labels or translates has an output, once it has succeeded",
            code="no_output",
        )
    chunks = stored_predictions(stored)
    return streamed(
        label_json(end.result, chunks) if end.output == "json" else chunks,
        end.output,
        end.result.warnings,
    )


@router.delete("/{job}")
def delete_job(job: str, request: Request) -> JobInfo:
    """Cancel a job. One that has ended is deleted, with its output but not its model."""
    stored = StoredJob(services_of(request).store, job)
    try:
        state = stored.state()
    except errors.DamagedError as damage:
        stored.delete()
        return JobInfo(
            id=job, created=0, status="failed", progress=0, error=job_fault(damage), result=None
        )
    if state.end is not None:
        stored.delete()
        return job_info(state)
    stored.cancel()
    return job_info(stored.state())
