"""A worker decodes its own batch over its own KV cache: schedule, run, update.

Under load every core has a worker, and no thread waits for another. A worker that is alone runs
each operator on all the cores instead.
"""

import time

from attendant.core.metrics import EngineMetrics
from attendant.runtime.backends.base import Backend, Prediction, StepPlan, WorkerBackends
from attendant.runtime.engine.core_limiter import CoreLimiter, TimeSlice
from attendant.runtime.engine.pool import BaseWorker
from attendant.runtime.engine.scheduler import Scheduler

STALL_S = 0.01
"""The pause between steps while all of a worker's sequences wait for KV cache memory."""


class Worker(BaseWorker):
    def __init__(
        self,
        scheduler: Scheduler,
        backends: WorkerBackends,
        core_limiter: CoreLimiter,
        metrics: EngineMetrics,
    ) -> None:
        self.scheduler, self.backends, self._metrics = scheduler, backends, metrics
        self._cores = TimeSlice(core_limiter)

    def warm_up(self) -> None:
        self.backends.all_threads.warm_up()

    def step(self, timeout_s: float = 0) -> bool:
        scheduler, self.busy_since = self.scheduler, None
        if not scheduler.retire():
            self._cores.release()
        if not scheduler.admit(timeout_s):
            return False
        self.busy_since = time.monotonic()
        backend = self.backends.all_threads if scheduler.is_alone else self.backends.one_thread
        with self._cores.step(backend.threads), self._metrics.step_seconds.time():
            self.busy_since = time.monotonic()
            plan = scheduler.schedule()
            output = self._run(backend, plan)
            scheduler.update(output, self.model_failure)
        if not plan.queries:
            self._cores.release()
            time.sleep(min(timeout_s, STALL_S))
        return True

    def release(self) -> None:
        self._cores.release()
        self.scheduler.cache.trim()

    def _run(self, backend: Backend, plan: StepPlan) -> dict[int, Prediction]:
        """If the batch fails, each sequence group runs alone, so only the faulty request fails."""
        try:
            return backend.step(plan)
        except Exception:
            output: dict[int, Prediction] = {}
            for request, own_plan in self.scheduler.split(plan):
                try:
                    output |= backend.step(own_plan)
                except Exception:
                    request.fail(self.model_failure(request.id))
            return output
