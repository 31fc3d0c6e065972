"""A job as the API shows it, at its start and when it is asked for."""

from typing import Literal

from fastapi import Response
from pydantic import BaseModel, Field

from attendant.service.store.jobs import JobState
from attendant.service.store.records import FileResult, JobFault, JobResult
from attendant.service.tasks.jobs import StartedJob


class JobInfo(BaseModel):
    id: str
    created: int = Field(description="In seconds since 1970.")
    status: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    progress: float = Field(description="From 0 to 1.")
    error: JobFault | None
    result: JobResult | FileResult | None = Field(
        description="Predictions in CSV, and a translation, are at `/v1/jobs/{id}/output`."
    )


def accepted_response(started: StartedJob) -> Response:
    body = job_info(JobState(started.record, None, None)).model_dump_json()
    return Response(body, 202, {"Location": f"/v1/jobs/{started.job.id}"}, "application/json")


def job_info(state: JobState) -> JobInfo:
    end = state.end
    return JobInfo(
        id=state.record.id,
        created=state.record.created,
        status=end.status if end else "queued" if state.progress is None else "running",
        progress=1 if end and end.status == "succeeded" else state.progress or 0,
        error=end.error if end else None,
        result=(end.result or end.file) if end else None,
    )
