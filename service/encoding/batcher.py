"""Batches for an encoder, cut by a budget of tokens, with a thread for each lane."""

import asyncio
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, TypeVar

from attendant.export.runtime.encoder import EncoderRunner, Floats, Input
from attendant.service.admission import ConcurrencyLimit, current_tenant
from attendant.service.engine.gate import Gate
from attendant.service.errors import EngineError, EngineStoppedError
from attendant.service.metrics import EngineMetrics

logger = logging.getLogger(__name__)

LOOK_AHEAD = 256
"""Requests among which a batch is chosen."""

Result = TypeVar("Result")


@dataclass(frozen=True)
class Lanes:
    """Under load each lane runs a batch on one thread. A batch with no company runs on all."""

    count: int
    narrow: EncoderRunner
    wide: EncoderRunner
    threads: int
    batch_tokens: int
    """Counted as attention sees them, with each input padded to the longest."""


@dataclass(eq=False)
class _Request:
    inputs: Sequence[Input]
    sizes: Sequence[int]
    finish: Callable[[int, Floats], object]
    done: asyncio.Future[None]
    waiting: list[int]
    """The shortest is last, and goes first."""
    results: dict[int, Any] = field(default_factory=dict)
    error: Exception | None = None
    submitted: float = field(default_factory=time.monotonic)
    tenant: str | None = field(default_factory=current_tenant.get)

    @property
    def next_size(self) -> int:
        return self.sizes[self.waiting[-1]]

    @property
    def is_over(self) -> bool:
        return self.error is not None or self.done.done()


_Batch = Sequence[tuple[_Request, int]]


class Batcher:
    """Requests take turns, an input each, so that a short one does not wait for a long one.

    Tenants take turns at beginning a batch. After a failure, the `canary` input tells whether the
    model itself is broken.
    """

    def __init__(
        self,
        lanes: Lanes,
        size_of: Callable[[Input], int],
        canary: Input,
        gate: Gate,
        metrics: EngineMetrics,
        max_requests: int,
        stuck_s: float = math.inf,
    ) -> None:
        self._lanes, self._size_of, self._gate, self._metrics = lanes, size_of, gate, metrics
        self._stuck_s = stuck_s
        self.queue = ConcurrencyLimit(max_requests, "the model's queue")
        self._canary, self._has_failed = canary, False
        self._last_led: dict[str | None, float] = {}
        """When a batch last began with each tenant's input."""
        self.running = True
        self._changed = threading.Condition()
        self._queue: deque[_Request] = deque()
        self._busy: dict[int, tuple[float, _Batch]] = {}
        metrics.waiting.set_function(lambda: self._counts()[0])
        metrics.running.set_function(lambda: self._counts()[1])
        self._threads = [
            threading.Thread(target=self._serve, args=[lane], name="lane", daemon=True)
            for lane in range(lanes.count)
        ]
        for thread in self._threads:
            thread.start()

    @property
    def load(self) -> int:
        return sum(self._counts())

    async def run(
        self, inputs: Sequence[Input], finish: Callable[[int, Floats], Result]
    ) -> list[Result]:
        """`finish` takes an input's index and outputs, on a lane. Cancelling drops what waits."""
        if not inputs:
            return []
        sizes, done = list(map(self._size_of, inputs)), asyncio.get_running_loop().create_future()
        order = sorted(range(len(inputs)), key=sizes.__getitem__, reverse=True)
        request = _Request(inputs, sizes, finish, done, order)
        with self._changed:
            if not self.running:
                raise EngineStoppedError
            self._queue.append(request)
            self._changed.notify()
        await done
        return [request.results[index] for index in range(len(inputs))]

    def stop_if_broken(self) -> None:
        overdue = time.monotonic() - self._stuck_s
        if self.running and any(since < overdue for since, _ in list(self._busy.values())):
            logger.error("an encoder is stuck in a batch, and was stopped")
            self._stop()

    def close(self) -> None:
        self._stop()
        for thread in self._threads:
            thread.join()

    def _serve(self, lane: int) -> None:
        try:
            while taken := self._take(lane):
                self._run(*taken)
                _settle(request for request, _ in taken[0])
                if self._has_failed:
                    self._has_failed = False
                    with self._gate.turn(1):
                        self._lanes.narrow.run([self._canary])
        except Exception:
            logger.exception("an encoder stopped")
        finally:
            self._stop()

    def _take(self, lane: int) -> tuple[_Batch, bool] | None:
        """The next batch, and whether it has the model to itself."""
        with self._changed:
            self._busy.pop(lane, None)
            while self.running and not (batch := self._cut()):
                self._changed.wait()
            if not self.running:
                return None
            is_alone = not (self._busy or self._queue)
            self._busy[lane] = time.monotonic(), batch
            if self._queue:
                self._changed.notify()
            return batch, is_alone

    def _cut(self) -> _Batch:
        """The request whose turn it is, with the inputs nearest to its own in length."""
        while self._queue and self._queue[0].is_over:
            self._queue.popleft()
        if not self._queue:
            return []
        lead = self._queue[0]
        if lead.tenant is not None:
            live = (request for request in self._queue if not request.is_over)
            lead = min(live, key=lambda each: self._last_led.get(each.tenant, 0), default=lead)
            self._last_led[lead.tenant] = time.monotonic()
        others = islice(self._queue, LOOK_AHEAD)
        near = [lead, *(each for each in others if each is not lead and not each.is_over)]
        first = lead.next_size
        batch: list[tuple[_Request, int]] = []
        longest = 0
        while near:
            near.sort(key=lambda request: abs(request.next_size - first))
            for request in near:
                longest = max(longest, request.next_size)
                if batch and longest * (len(batch) + 1) > self._lanes.batch_tokens:
                    return batch
                batch.append((request, self._next_of(request)))
            near = [request for request in near if request.waiting]
        return batch

    def _next_of(self, request: _Request) -> int:
        """Take its next input, and send it to the back of the queue."""
        if len(request.waiting) == len(request.inputs):
            self._metrics.queue_seconds.observe(time.monotonic() - request.submitted)
        self._queue.remove(request)
        if len(request.waiting) > 1:
            self._queue.append(request)
        return request.waiting.pop()

    def _run(self, batch: _Batch, is_alone: bool) -> None:
        """If a batch fails, each input runs alone, and only those that fail get an error."""
        lanes, metrics = self._lanes, self._metrics
        runner = lanes.wide if is_alone else lanes.narrow
        try:
            with self._gate.turn(lanes.threads if runner is lanes.wide else 1):
                started = time.monotonic()
                outputs = runner.run([request.inputs[index] for request, index in batch])
                for (request, index), output in zip(batch, outputs, strict=True):
                    request.results[index] = request.finish(index, output)
        except Exception:
            if len(batch) > 1:
                for each in batch:
                    self._run([each], is_alone)
                return
            logger.exception("an encoder failed on an input")
            self._has_failed = True
            batch[0][0].error = EngineError(
                "the model failed on this request; see the server's log"
            )
            return
        metrics.step_seconds.observe(time.monotonic() - started)
        metrics.batch_rows.observe(len(batch))
        metrics.prompt_tokens.inc(sum(request.sizes[index] for request, index in batch))

    def _counts(self) -> tuple[int, int]:
        with self._changed:
            waiting = sum(len(request.waiting) for request in self._queue if not request.is_over)
            return waiting, sum(len(batch) for _, batch in self._busy.values())

    def _stop(self) -> None:
        with self._changed:
            self.running = False
            held = [*self._queue, *(each for _, batch in self._busy.values() for each, _ in batch)]
            self._changed.notify_all()
        for request in held:
            request.error = EngineStoppedError()
        _settle(held)


def _settle(requests: Iterable[_Request]) -> None:
    """Wake the event loop once for all the requests that have ended."""
    by_loop: dict[asyncio.AbstractEventLoop, list[_Request]] = {}
    for request in dict.fromkeys(requests):
        if request.error or len(request.results) == len(request.inputs):
            by_loop.setdefault(request.done.get_loop(), []).append(request)
    for loop, ended in by_loop.items():
        with suppress(RuntimeError):  # The loop has closed, so nobody waits.
            loop.call_soon_threadsafe(_resolve, ended)


def _resolve(requests: Iterable[_Request]) -> None:
    for request in (request for request in requests if not request.done.done()):
        if request.error:
            request.done.set_exception(request.error)
        else:
            request.done.set_result(None)
