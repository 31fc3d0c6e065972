"""Jobs in the store. The replica writes the lease, the worker the progress, and anyone the end."""

import re
import time
from dataclasses import dataclass

from attendant.models.errors import quote
from attendant.service.errors import NotFoundError
from attendant.service.store.records import ID_PATTERN, JobEnd, JobFault, JobProgress, JobRecord
from attendant.service.store.store import Store

SECTIONS = ("jobs", "job-progress", "job-ends")
LEASE_S = 15
KEPT_S = 7 * 86400
INTERRUPTED = JobFault(
    message="the job was interrupted, because its server stopped or died; start it again",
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
    store: Store
    id: str

    def renew(self, created: int) -> JobRecord:
        record = JobRecord(
            tenant=self.store.tenant, created=created, id=self.id, lease_end=time.time() + LEASE_S
        )
        self.store.objects.write(self._key("jobs"), record.model_dump_json().encode())
        return record

    def report(self, progress: float) -> None:
        record = JobProgress(tenant=self.store.tenant, progress=progress)
        self.store.objects.write(self._key("job-progress"), record.model_dump_json().encode())

    def finish(self, end: JobEnd) -> None:
        """A success stands even against a cancellation that came first: its model is served."""
        keep = self.store.objects.write if end.status == "succeeded" else self.store.objects.create
        keep(self._key("job-ends"), end.model_dump_json().encode())

    def fail(self, fault: JobFault) -> None:
        self.finish(JobEnd(tenant=self.store.tenant, status="failed", error=fault))

    def cancel(self) -> None:
        self.finish(JobEnd(tenant=self.store.tenant, status="cancelled"))

    def end(self) -> JobEnd | None:
        return self.store.read(JobEnd, self._key("job-ends"))

    def state(self) -> JobState:
        record = re.fullmatch(ID_PATTERN, self.id) and self.store.read(JobRecord, self._key("jobs"))
        if not record:
            raise NotFoundError(f"there is no job {quote(self.id)}", code="job_not_found")
        if (end := self.end()) is None and record.lease_end < time.time():
            self.fail(INTERRUPTED)
            end = self.end()
        progress = self.store.read(JobProgress, self._key("job-progress"))
        return JobState(record, progress.progress if progress else None, end)

    def is_wanted(self) -> bool:
        return self.end() is None and self.store.read(JobRecord, self._key("jobs")) is not None

    def delete(self) -> None:
        for section in SECTIONS:
            self.store.objects.delete(self._key(section))
        self.store.delete_blob(self.id)

    def _key(self, section: str) -> str:
        return self.store.key(section, f"{self.id}.json")


def sweep_jobs(store: Store) -> None:
    """Forget the jobs that have been over for a week."""
    for section in SECTIONS:
        for entry in store.objects.entries(store.key(section)):
            if entry.modified < time.time() - KEPT_S:
                store.objects.delete(entry.key)
