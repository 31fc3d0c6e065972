"""The engine for encoder-only models: dynamic batching by a budget of tokens."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from attendant.core.concurrency import current_tenant
from attendant.core.errors import EngineStoppedError
from attendant.core.logs import request_id
from attendant.core.metrics import EngineMetrics
from attendant.runtime.backends.encoder import EncoderRunner, Floats, Input, load_runner, tokens_in
from attendant.runtime.backends.onnx_backend import load_for_workers
from attendant.runtime.bundle.encoder import EncoderBundle, EncoderManifest, Texts
from attendant.runtime.bundle.files import Device
from attendant.runtime.encoder_tokenizer import TokenizedText
from attendant.runtime.engine.core_limiter import CoreLimiter
from attendant.runtime.engine.pool import BaseWorker, EngineOptions, WorkerPool
from attendant.runtime.pixels import fitted

BATCH_TOKENS: dict[Device, int] = {"cpu": 224, "cuda": 8192}
"""On a CPU, a larger batch gains nothing in its matrix products, and pads its attention more."""
LOOK_AHEAD = 256
"""How many requests, from the front of the queue, a batch is chosen among."""
USUAL_TOKENS = 512
"""A text that is n times as long may take n * n times as long, before its step counts as stuck."""
CANARY_TOKENS = 8

Result = TypeVar("Result")


@dataclass(frozen=True)
class EncoderBackends:
    """An encoder as loaded for its workers. A batch that is alone runs on all threads."""

    workers: int
    all_threads: EncoderRunner
    one_thread: EncoderRunner
    batch_tokens: int
    """Counted as attention sees them, with each input padded to the longest."""
    tokens_in: Callable[[Input], int]
    canary: Input
    """An input that a sound model cannot fail on."""
    on_gpu: bool = False


def load_encoder_backends(bundle: EncoderBundle, threads: int) -> EncoderBackends:
    manifest = bundle.manifest
    # A traced model runs one input at a time, so a larger batch would only make others wait.
    batch_tokens = 1 if manifest.plain else BATCH_TOKENS[bundle.device]
    runners = load_for_workers(bundle, threads, partial(load_runner, bundle))
    size_of = partial(tokens_in, manifest=manifest)
    return EncoderBackends(
        *runners, batch_tokens, size_of, _canary(manifest), bundle.device == "cuda"
    )


@dataclass(eq=False)
class _Request:
    inputs: Sequence[Input]
    sizes: Sequence[int]
    postprocess: Callable[[int, Floats], object]
    done: asyncio.Future[None]
    waiting: list[int]
    """The indices of the inputs that are in no batch yet. The shortest is last, and goes first."""
    results: dict[int, Any] = field(default_factory=dict)
    error: Exception | None = None
    submitted: float = field(default_factory=time.monotonic)
    id: str | None = field(default_factory=request_id.get)
    tenant: str | None = field(default_factory=current_tenant.get)

    @property
    def next_size(self) -> int:
        return self.sizes[self.waiting[-1]]

    @property
    def is_finished(self) -> bool:
        return self.error is not None or self.done.done()


_Batch = Sequence[tuple[_Request, int]]


class EncoderBatcher(WorkerPool):
    """Runs an encoder's inputs in batches, on one thread for each worker."""

    def __init__(
        self,
        backends: EncoderBackends,
        options: EngineOptions,
        core_limiter: CoreLimiter,
        metrics: EngineMetrics,
    ) -> None:
        self._backends, self._core_limiter = backends, core_limiter
        self._scheduler = scheduler = _Scheduler(backends.batch_tokens, metrics)
        workers = [
            _Worker(scheduler, backends, core_limiter, metrics) for _ in range(backends.workers)
        ]
        super().__init__(scheduler, workers, options)

    async def run(
        self, inputs: Sequence[Input], postprocess: Callable[[int, Floats], Result]
    ) -> list[Result]:
        """Returns `postprocess` of each input's index and outputs, which a worker's thread calls.

        Cancelling drops the inputs that still wait.
        """
        if not inputs:
            return []
        sizes = list(map(self._backends.tokens_in, inputs))
        order = sorted(range(len(inputs)), key=sizes.__getitem__, reverse=True)
        done = asyncio.get_running_loop().create_future()
        self._scheduler.add(request := _Request(inputs, sizes, postprocess, done, order))
        await done
        return [request.results[index] for index in range(len(inputs))]

    def _run_canary(self) -> None:
        with self._core_limiter.turn(1):
            self._backends.one_thread.run([self._backends.canary])


class _Scheduler:
    """Cuts batches from the queue, and never waits for one to fill.

    Requests take turns, an input each, so that a short one does not wait for a long one. Tenants
    take turns at beginning a batch.
    """

    def __init__(self, batch_tokens: int, metrics: EngineMetrics) -> None:
        self._batch_tokens, self._metrics = batch_tokens, metrics
        self.running = True
        self._changed = threading.Condition()
        self._queue: deque[_Request] = deque()
        self._batches: dict[BaseWorker, _Batch] = {}
        self._last_led: dict[str | None, float] = {}
        """When a batch last began with each tenant's input."""
        metrics.waiting.set_function(lambda: self._counts()[0])
        metrics.running.set_function(lambda: self._counts()[1])

    def add(self, request: _Request) -> None:
        with self._changed:
            if not self.running:
                raise EngineStoppedError
            self._queue.append(request)
            self._changed.notify()

    def schedule(self, worker: BaseWorker, timeout_s: float) -> tuple[_Batch, bool]:
        """A worker's next batch, which may be empty, and whether it has the model to itself."""
        with self._changed:
            self._batches.pop(worker, None)
            self._changed.wait_for(lambda: self._queue or not self.running, timeout_s)
            if not (self.running and (batch := self._cut())):
                return [], False
            is_alone = not (self._batches or self._queue)
            self._batches[worker] = batch
            if self._queue:
                self._changed.notify()
            return batch, is_alone

    def demand(self) -> int:
        return sum(self._counts())

    def stop(self) -> None:
        with self._changed:
            self.running = False
            held = [*self._queue, *(each for batch in self._batches.values() for each, _ in batch)]
            self._changed.notify_all()
        for request in held:
            request.error = request.error or EngineStoppedError()
        _notify(held)

    def _cut(self) -> _Batch:
        """The request whose turn it is, with the inputs nearest to its own in length."""
        while self._queue and self._queue[0].is_finished:
            self._queue.popleft()
        if not self._queue:
            return []
        lead = self._queue[0]
        if lead.tenant is not None:
            live = (request for request in self._queue if not request.is_finished)
            lead = min(live, key=lambda each: self._last_led.get(each.tenant, 0), default=lead)
            self._last_led[lead.tenant] = time.monotonic()
        others = islice(self._queue, LOOK_AHEAD)
        near = [lead, *(each for each in others if each is not lead and not each.is_finished)]
        first = lead.next_size
        batch: list[tuple[_Request, int]] = []
        longest = 0
        while near:
            near.sort(key=lambda request: abs(request.next_size - first))
            for request in near:
                longest = max(longest, request.next_size)
                if batch and longest * (len(batch) + 1) > self._batch_tokens:
                    return batch
                batch.append((request, self._take_input(request)))
            near = [request for request in near if request.waiting]
        return batch

    def _take_input(self, request: _Request) -> int:
        """Take a request's next input, and send the request to the back of the queue."""
        if len(request.waiting) == len(request.inputs):
            self._metrics.queue_seconds.observe(time.monotonic() - request.submitted)
        self._queue.remove(request)
        if len(request.waiting) > 1:
            self._queue.append(request)
        return request.waiting.pop()

    def _counts(self) -> tuple[int, int]:
        """The inputs that wait, and those that run."""
        with self._changed:
            waiting = sum(len(each.waiting) for each in self._queue if not each.is_finished)
            return waiting, sum(map(len, self._batches.values()))


@dataclass(eq=False)
class _Worker(BaseWorker):
    scheduler: _Scheduler
    backends: EncoderBackends
    core_limiter: CoreLimiter
    metrics: EngineMetrics

    def warm_up(self) -> None:
        if self.backends.on_gpu:
            self.backends.all_threads.run([self.backends.canary])

    def step(self, timeout_s: float = 0) -> bool:
        self.busy_since = None
        batch, is_alone = self.scheduler.schedule(self, timeout_s)
        if batch:
            self.busy_since = time.monotonic()
            longest = max(request.sizes[index] for request, index in batch)
            self.patience = max(longest / USUAL_TOKENS, 1) ** 2
            self._run(self.backends.all_threads if is_alone else self.backends.one_thread, batch)
            _notify(request for request, _ in batch)
        return bool(batch)

    def _run(self, runner: EncoderRunner, batch: _Batch) -> None:
        """If the batch fails, each input runs alone, so only the faulty request fails."""
        try:
            with self.core_limiter.turn(runner.threads), self.metrics.step_seconds.time():
                outputs = runner.run([request.inputs[index] for request, index in batch])
                for (request, index), output in zip(batch, outputs, strict=True):
                    request.results[index] = request.postprocess(index, output)
        except Exception:
            if len(batch) == 1:
                batch[0][0].error = self.model_failure(batch[0][0].id)
            else:
                for each in batch:
                    self._run(runner, [each])
        else:
            self.metrics.batch_rows.observe(len(batch))
            self.metrics.prompt_tokens.inc(sum(request.sizes[index] for request, index in batch))


def _notify(requests: Iterable[_Request]) -> None:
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


def _canary(manifest: EncoderManifest) -> Input:
    if isinstance(inputs := manifest.inputs, Texts):
        ids = np.full(CANARY_TOKENS, inputs.mask_token or 0, np.int32)
        return TokenizedText(ids, np.zeros_like(ids))
    black = fitted(Image.new("RGB", (1, 1)), inputs)
    return np.stack([black] * inputs.frames) if inputs.frames else black
