"""Background jobs in the store, where any replica can read or cancel them."""

import re
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from attendant.core.errors import (
    DamagedError,
    DiskFullError,
    JobInterruptedError,
    NotFoundError,
    StoreError,
    quote,
)
from attendant.service.store.records import (
    ID_PATTERN,
    JobEnd,
    JobFault,
    JobProgress,
    JobRecord,
    JobResult,
    ModelRecord,
)
from attendant.service.store.store import RecordT, Store

SECTIONS = ("jobs", "job-progress", "job-ends", "job-room")
LEASE_S = 15
RESERVED_BYTES = 2**14
RETENTION_S = 7 * 86400
INTERRUPTED = JobFault(
    message=str(JobInterruptedError()),
    type="unavailable_error",
    param=None,
    code="job_interrupted",
)


@dataclass(frozen=True)
class JobState:
    record: JobRecord
    progress: float | None
    """None until a worker has begun."""
    end: JobEnd | None


@dataclass(frozen=True)
class StoredJob:
    """A job's records. Its replica writes the lease, its worker the progress, anyone the end."""

    store: Store
    id: str

    def begin(self) -> JobRecord:
        """Record the job, and reserve space so that its end can be written on a full disk."""
        self.store.objects.write(self._key("job-room"), secrets.token_bytes(RESERVED_BYTES))
        return self.renew(int(time.time()))

    def renew(self, created: int) -> JobRecord:
        record = JobRecord(
            tenant=self.store.tenant, created=created, id=self.id, lease_end=time.time() + LEASE_S
        )
        self.store.objects.write(self._key("jobs"), record.model_dump_json().encode())
        return record

    def report(self, progress: float, result: JobResult | None = None) -> None:
        record = JobProgress(tenant=self.store.tenant, progress=progress, result=result)
        self.store.objects.write(self._key("job-progress"), record.model_dump_json().encode())

    def publish(self, model: ModelRecord, folder: Path, replace: bool, result: JobResult) -> JobEnd:
        """Store the fitted model. Once its record is written, the job has succeeded."""
        result = result.model_copy(update={"model": model.name, "model_version": model.version})
        self.report(1, result)
        settle_job_of(self.store, model.name)
        self.store.publish_model(model.model_copy(update={"job": self.id}), folder, replace)
        self.finish(end := JobEnd(tenant=self.store.tenant, status="succeeded", result=result))
        return end

    def finish(self, end: JobEnd) -> None:
        """Record the end. The first one stands, but a success overrides: its model is served."""
        self.store.objects.delete(self._key("job-room"))
        keep = self.store.objects.write if end.status == "succeeded" else self.store.objects.create
        keep(self._key("job-ends"), end.model_dump_json().encode())

    def fail(self, fault: JobFault) -> None:
        self.finish(JobEnd(tenant=self.store.tenant, status="failed", error=fault))

    def cancel(self) -> None:
        self.finish(JobEnd(tenant=self.store.tenant, status="cancelled"))

    def end(self) -> JobEnd | None:
        return self._read(JobEnd, "job-ends")

    def state(self) -> JobState:
        record = re.fullmatch(ID_PATTERN, self.id) and self._read(JobRecord, "jobs")
        if not record:
            raise NotFoundError(f"there is no job {quote(self.id)}", code="job_not_found")
        if (end := self.end()) is None and record.lease_end < time.time():
            end = JobEnd(tenant=self.store.tenant, status="failed", error=INTERRUPTED)
            with suppress(DiskFullError, StoreError):
                self.finish(end)
            end = self.end() or end
        progress = self._progress()
        if end is None or end.status != "succeeded":
            end = self._success(progress) or end
        return JobState(record, progress.progress if progress else None, end)

    def settle(self) -> None:
        """Record the success of a job that stored its model, and died before it could finish."""
        if (end := self._success(self._progress())) is not None:
            self.finish(end)

    def is_wanted(self) -> bool:
        """Whether to go on working: the job has not ended, and has not been deleted."""
        return self.end() is None and self._read(JobRecord, "jobs") is not None

    def delete(self) -> None:
        for section in SECTIONS:
            self.store.objects.delete(self._key(section))
        self.store.delete_blob(self.id)

    def _progress(self) -> JobProgress | None:
        with suppress(DamagedError):
            return self._read(JobProgress, "job-progress")
        return None

    def _success(self, progress: JobProgress | None) -> JobEnd | None:
        if progress is None or (result := progress.result) is None or result.model is None:
            return None
        model = self.store.intact_model(result.model)
        if model is None or model.version != result.model_version:
            return None
        return JobEnd(tenant=self.store.tenant, status="succeeded", result=result)

    def _read(self, kind: type[RecordT], section: str) -> RecordT | None:
        return self.store.read(kind, self._key(section), f"the job {quote(self.id)}")

    def _key(self, section: str) -> str:
        return self.store.key(section, f"{self.id}.json")


def settle_job_of(store: Store, name: str) -> None:
    """Record that a model's job succeeded, before the model is replaced or deleted."""
    if (model := store.intact_model(name)) is not None and model.job is not None:
        with suppress(DiskFullError):  # A full disk must not prevent the deletion.
            StoredJob(store, model.job).settle()


def sweep_jobs(store: Store) -> None:
    """Forget the jobs that have been over for a week."""
    for section in SECTIONS:
        for entry in store.objects.entries(store.key(section)):
            if entry.modified < time.time() - RETENTION_S:
                store.objects.delete(entry.key)
