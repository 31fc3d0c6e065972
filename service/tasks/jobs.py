"""Runs this replica's background jobs, renewing each job's lease."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

from attendant.core.concurrency import ConcurrencyLimit, FairSemaphore
from attendant.core.errors import ConflictError, DamagedError, StoreError, UnavailableError
from attendant.service.store.jobs import INTERRUPTED, LEASE_S, StoredJob
from attendant.service.store.records import JobEnd, JobFault, JobRecord, new_id
from attendant.service.store.store import Store

WATCH_S = REPORT_S = 0.5
Result = TypeVar("Result")
Work = Callable[[StoredJob], Coroutine[Any, Any, JobEnd]]


class Workers(Protocol):
    """Worker processes, which do work that is long or may take much memory."""

    async def run(self, work: Callable[[], Result], *, here: bool = False) -> Result:
        """Run `work` in a process, on this machine if `here`. Cancelling the call kills it."""


def in_worker(workers: Workers, work: Callable[[StoredJob], JobEnd]) -> Work:
    return lambda job: workers.run(partial(work, job))


class ProgressTimer:
    """Says when a job should report its progress again. Each report is a write to the store."""

    def __init__(self) -> None:
        self._reported = time.monotonic()

    def is_due(self) -> bool:
        if is_due := time.monotonic() - self._reported > REPORT_S:
            self._reported = time.monotonic()
        return is_due


@dataclass(frozen=True)
class StartedJob:
    job: StoredJob
    record: JobRecord
    outcome: asyncio.Task[JobEnd | Exception]


class JobRunner:
    def __init__(
        self, queue: ConcurrencyLimit, at_once: int, describe: Callable[[Exception], JobFault]
    ) -> None:
        self.queue, self._running, self._describe = queue, FairSemaphore(at_once), describe
        self._tasks: set[asyncio.Task[JobEnd | Exception]] = set()

    async def start(self, store: Store, work: Work, staged_blob: str | None = None) -> StartedJob:
        """Queue a job. `work` records its own success. `staged_blob` is deleted when it ends."""
        job = StoredJob(store, new_id("job"))
        with ExitStack() as starting:
            starting.enter_context(self.queue.slot())
            record = await asyncio.to_thread(job.begin)
            slot = starting.pop_all()
        self._tasks.add(
            task := asyncio.create_task(self._supervise(job, record, work, staged_blob))
        )
        task.add_done_callback(lambda _: slot.close())
        task.add_done_callback(self._tasks.discard)
        return StartedJob(job, record, task)

    async def interrupt(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _supervise(
        self,
        job: StoredJob,
        record: JobRecord,
        work: Work,
        staged_blob: str | None,
    ) -> JobEnd | Exception:
        """Run the job until it ends or is cancelled in the store, and record any failure."""
        running = asyncio.create_task(self._run(work, job))
        fault = INTERRUPTED
        try:
            while not (await asyncio.wait([running], timeout=WATCH_S))[0]:
                with suppress(StoreError):  # The lease outlasts a short outage.
                    if not await asyncio.to_thread(job.is_wanted):
                        return await asyncio.to_thread(job.end) or ConflictError(
                            "the job was deleted"
                        )
                    if record.lease_end - time.time() < LEASE_S * 0.8:
                        record = await asyncio.to_thread(job.renew, record.created)
            return running.result()
        except Exception as failure:
            fault = self._describe(failure)
            return failure
        finally:
            running.cancel()
            # If this fails, the lease runs out, and the sweep tidies up.
            with suppress(DamagedError, UnavailableError):
                await asyncio.to_thread(self._close, job, fault, staged_blob)

    async def _run(self, work: Work, job: StoredJob) -> JobEnd:
        async with self._running.slot():
            return await work(job)

    def _close(self, job: StoredJob, fault: JobFault, staged_blob: str | None) -> None:
        try:
            if staged_blob is not None:
                job.store.delete_blob(staged_blob)  # First, since the disk may be full.
        finally:
            if job.is_wanted():
                job.fail(fault)
