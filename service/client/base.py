"""What all of the client's methods use: the connection, parsing an answer, and following a job."""

import math
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import quote

from pydantic import ValidationError

from attendant.core.errors import (
    DeadlineError,
    UnavailableError,
)
from attendant.service.client import results
from attendant.service.client.bodies import as_json
from attendant.service.client.transport import Transport, authorization, error_from_json, foreign

DEFAULT_URL = "http://127.0.0.1:8000"
TIMEOUT_S = 600
POLL_S = 0.25

FilePath = str | os.PathLike[str]
OnProgress = Callable[[float], object]
ResultType = TypeVar("ResultType", bound=results.Result)


class BaseClient:
    def __init__(
        self,
        url: str = DEFAULT_URL,
        api_key: str | None = None,
        *,
        timeout: float | None = TIMEOUT_S,
        retries: int = 3,
    ) -> None:
        """`api_key` defaults to `ATTENDANT_API_KEY`. `timeout` limits each wait for data."""
        self._transport = Transport(url, authorization(api_key), timeout, retries)

    def close(self) -> None:
        self._transport.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def post(self, path: str, body: Mapping[str, object]) -> Any:
        """Post to any route that takes JSON, with the usual retries and errors; return its JSON."""
        return self._transport.json("POST", path, **as_json(body))

    def job(self, job: str | results.Job) -> results.Job:
        return self._parse(results.Job, self._transport.json("GET", job_path(job)))

    def cancel(self, job: str | results.Job) -> results.Job:
        """Cancel a job, or delete the record of one that has ended."""
        answer = self._transport.json("DELETE", job_path(job), resend=False)
        return self._parse(results.Job, answer)

    def _succeeded(
        self, job: str | results.Job, timeout: float | None, on_progress: OnProgress | None
    ) -> results.Job:
        give_up = time.monotonic() + (math.inf if timeout is None else timeout)
        while (job := self.job(job)).status in ("queued", "running"):
            if on_progress:
                on_progress(job.progress)
            if time.monotonic() > give_up:
                raise DeadlineError(f"{job.id} is still {job.status}; wait again, or cancel it")
            time.sleep(POLL_S)
        if job.error:
            raise error_from_json(job.error.model_dump())
        if job.result is None:
            raise UnavailableError("the job was cancelled", code="job_cancelled")
        return job

    def _parse(self, kind: type[ResultType], answer: object) -> ResultType:
        try:
            return kind.model_validate(answer)
        except ValidationError:
            raise foreign(self._transport.url) from None


def named_file(path: FilePath) -> tuple[str, bytes]:
    return Path(path).name, Path(path).expanduser().read_bytes()


def job_path(job: str | results.Job) -> str:
    return f"/v1/jobs/{path_segment(job if isinstance(job, str) else job.id)}"


def path_segment(name: str) -> str:
    """Escape a name for a URL's path, dots included, so that it cannot lead to another route."""
    return quote(name, safe="").replace(".", "%2E") or "%20"
