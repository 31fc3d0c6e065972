"""The routes for jobs."""

from collections.abc import Iterator

from fastapi import APIRouter, Request, Response

from attendant.core import errors
from attendant.service.api.errors import documented, job_fault
from attendant.service.api.graphs import schemas
from attendant.service.api.graphs.responses import OR_CSV, stored_predictions, streamed, with_field
from attendant.service.api.state import services_of
from attendant.service.store.jobs import JobState, StoredJob
from attendant.service.store.records import JobResult
from attendant.service.tasks.graphs.jobs import StartedJob

router = APIRouter(prefix="/v1/jobs", tags=["Jobs"], responses=documented(errors.NotFoundError))


@router.get("/{job}", response_model=schemas.JobInfo)
def get_job(job: str, request: Request) -> schemas.JobInfo | Response:
    """A job's status and progress, and at its end its result or its error."""
    stored = StoredJob(services_of(request).graphs.store, job)
    state = stored.state()
    if state.end is None or state.end.result is None or state.end.output != "json":
        return _job_info(state)
    result = label_json(state.end.result, stored_predictions(stored))
    return streamed(with_field(_job_info(state), "result", result), "json")


@router.get("/{job}/output", response_model=schemas.LabelResponse, responses=OR_CSV)
def get_output(job: str, request: Request) -> Response:
    """What `/v1/graphs/label` would have answered without `async`."""
    stored = StoredJob(services_of(request).graphs.store, job)
    end = stored.state().end
    if end is None or end.result is None or end.output is None:
        raise errors.NotFoundError(
            "only a labelling job that has succeeded has an output", code="no_output"
        )
    chunks = stored_predictions(stored)
    return streamed(
        label_json(end.result, chunks) if end.output == "json" else chunks,
        end.output,
        end.result.warnings,
    )


@router.delete("/{job}")
def delete_job(job: str, request: Request) -> schemas.JobInfo:
    """Cancel a job. One that has ended is deleted, with its predictions but not its model."""
    stored = StoredJob(services_of(request).graphs.store, job)
    try:
        state = stored.state()
    except errors.DamagedError as damage:
        stored.delete()
        return schemas.JobInfo(
            id=job, created=0, status="failed", progress=0, error=job_fault(damage), result=None
        )
    if state.end is not None:
        stored.delete()
        return _job_info(state)
    stored.cancel()
    return _job_info(stored.state())


def accepted_response(started: StartedJob) -> Response:
    body = _job_info(JobState(started.record, None, None)).model_dump_json()
    return Response(body, 202, {"Location": f"/v1/jobs/{started.job.id}"}, "application/json")


def label_json(result: JobResult, predictions: Iterator[bytes]) -> Iterator[bytes]:
    return with_field(result, "predictions", predictions, without={"model", "model_version"})


def _job_info(state: JobState) -> schemas.JobInfo:
    end = state.end
    return schemas.JobInfo(
        id=state.record.id,
        created=state.record.created,
        status=end.status if end else "queued" if state.progress is None else "running",
        progress=1 if end and end.status == "succeeded" else state.progress or 0,
        error=end.error if end else None,
        result=end.result if end else None,
    )
