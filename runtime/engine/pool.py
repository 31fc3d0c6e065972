"""A model's worker threads, with their health checks and shutdown. Both engines build on it."""

import logging
import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Protocol

from attendant.core.concurrency import ConcurrencyLimit
from attendant.core.errors import EngineError

logger = logging.getLogger(__name__)

MAX_DEFAULT_THREADS = 8
"""A step is hundreds of small operators, and every thread is waited for after each."""
IDLE_S = 5.0
"""How long a worker waits for work before it gives memory back to the system."""


@dataclass(frozen=True, kw_only=True)
class EngineOptions:
    threads: int
    max_requests: int
    """Running or waiting. One more is refused."""
    stuck_s: float = math.inf
    """A step that takes longer stops the engine."""
    max_rows: int = 1
    cache_mb: float | None = None
    context: int | None = None


class BaseWorker(ABC):
    """What one thread of a `WorkerPool` runs, step after step."""

    busy_since: float | None = None
    """When its step began, or its wait for the cores, which a stuck graph model may hold."""
    patience = 1.0
    """What `stuck_s` is multiplied by, for a step that is known to be large."""
    has_failed = False
    """Whether the model has failed on a request since the pool last looked."""

    @abstractmethod
    def step(self, timeout_s: float = 0) -> bool:
        """Run one batch, waiting up to `timeout_s` for it. Returns whether there was one."""

    def warm_up(self) -> None:  # noqa: B027 - On a CPU, the first step is not slow.
        """Run on the worker's thread, before the model counts as ready."""

    def release(self) -> None:  # noqa: B027 - A worker need not hold anything between steps.
        """Give back what an idle or stopped worker does not need."""

    def model_failure(self, request_id: str | None) -> EngineError:
        """Log the exception that is being handled, and return the error for its request."""
        self.has_failed = True
        logger.exception("the model failed", extra={"fields": {"request_id": request_id}})
        return EngineError("the model failed on this request; the server's log says why")


class RequestSource(Protocol):
    """Holds a model's requests, and hands them to its workers."""

    running: bool

    def demand(self) -> int:
        """The rows that the running and the waiting requests would fill."""

    def stop(self) -> None:
        """Fail all requests, and refuse new ones."""


class WorkerPool(ABC):
    """Runs a thread for each worker. It stops if a step hangs, or if the model fails on all input.

    A thread cannot be killed, but its requests can be failed, and its replica then replaced.
    """

    def __init__(
        self, requests: RequestSource, workers: Sequence[BaseWorker], options: EngineOptions
    ) -> None:
        self._requests, self._workers, self._stuck_s = requests, workers, options.stuck_s
        self.queue = ConcurrencyLimit(options.max_requests, "the model's queue")
        """A task takes a slot here before it tokenizes, so that a refusal is cheap."""
        warm: list[Future[None]] = [Future() for _ in workers]
        self._threads = [
            threading.Thread(target=self._loop, args=pair, name="worker", daemon=True)
            for pair in zip(workers, warm, strict=True)
        ]
        for thread in self._threads:
            thread.start()
        for each in warm:
            each.result()

    @property
    def running(self) -> bool:
        return self._requests.running

    @property
    def load(self) -> int:
        """The rows that its requests would fill. Autoscaling follows this."""
        return self._requests.demand()

    def stop_if_stuck(self) -> None:
        due = ((w.busy_since or math.inf) + w.patience * self._stuck_s for w in self._workers)
        if self.running and min(due) < time.monotonic():
            logger.error("the engine is stuck in a step, and was stopped")
            self._requests.stop()

    def close(self) -> None:
        self._requests.stop()
        for thread in self._threads:
            thread.join()

    @abstractmethod
    def _run_canary(self) -> None:
        """After a failure, run an input that must work. If it fails too, stop the engine."""

    def _loop(self, worker: BaseWorker, warm: Future[None]) -> None:
        try:
            worker.warm_up()
            warm.set_result(None)
            while self.running:
                if not worker.step(IDLE_S):
                    worker.release()
                if worker.has_failed and self.running:
                    worker.has_failed = False
                    self._run_canary()
        except Exception as error:
            logger.exception("the engine stopped")
            if not warm.done():
                warm.set_exception(error)
        finally:
            self._requests.stop()
            worker.release()
