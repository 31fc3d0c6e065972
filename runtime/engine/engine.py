"""The engine for models that generate: asyncio code submits prompts, and workers decode them."""

import asyncio
import logging
import math
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import contextmanager, suppress

from attendant.core.errors import AttendantError, EngineError, InvalidRequestError
from attendant.core.metrics import EngineMetrics
from attendant.runtime.backends.base import blank_source
from attendant.runtime.backends.cache_sizes import cache_sizes
from attendant.runtime.backends.onnx_backend import load_backends
from attendant.runtime.bundle.transformer import Bundle
from attendant.runtime.engine.admission import Admission, Capacity
from attendant.runtime.engine.core_limiter import CoreLimiter
from attendant.runtime.engine.pool import EngineOptions, WorkerPool
from attendant.runtime.engine.request import (
    BeamSearchOutput,
    Hypothesis,
    Output,
    Prompt,
    Request,
    SamplerOutput,
    SamplingParams,
    SearchOptions,
)
from attendant.runtime.engine.scheduler import Scheduler
from attendant.runtime.engine.worker import Worker

logger = logging.getLogger(__name__)


class OutputStream:
    """Carries one request's outputs from the workers' threads to the event loop."""

    def __init__(self) -> None:
        self.aborted: set[int] = set()
        """Add a prompt's index to stop decoding it. A token or two of it may still arrive."""
        self._loop = asyncio.get_running_loop()
        self._outputs: asyncio.Queue[Output] = asyncio.Queue()

    def put(self, output: Output) -> None:
        with suppress(RuntimeError):  # The loop has closed, so nobody waits.
            self._loop.call_soon_threadsafe(self._outputs.put_nowait, output)

    async def get(self) -> BeamSearchOutput | SamplerOutput:
        if isinstance(output := await self._outputs.get(), AttendantError):
            raise output
        return output


class Engine(WorkerPool):
    """Decodes a model's requests by continuous batching, on one thread for each worker."""

    def __init__(
        self,
        bundle: Bundle,
        options: EngineOptions,
        core_limiter: CoreLimiter,
        metrics: EngineMetrics,
    ) -> None:
        self._admission, workers = load_workers(bundle, options, core_limiter, metrics)
        self.context = workers[0].scheduler.cache.tokens
        """The most tokens that the decoder holds for one sequence."""
        self.rows = self._admission.budget.rows
        manifest = bundle.manifest
        self._canary = Prompt(blank_source(manifest.shape), (manifest.end_token,), max_tokens=1)
        super().__init__(self._admission, workers, options)

    @contextmanager
    def submit(
        self, prompts: Sequence[Prompt], options: SearchOptions, deadline: float = math.inf
    ) -> Iterator[OutputStream]:
        """Queue the prompts, and get their outputs as they come. Leaving the block cancels them."""
        self._check_fits(prompts, options.beam_size)
        outputs = OutputStream()
        request = Request(prompts, options, deadline, outputs.put, aborted=outputs.aborted)
        self._admission.add(request)
        try:
            yield outputs
        finally:
            request.closed = True

    async def decode(
        self, prompts: Sequence[Prompt], options: SearchOptions, deadline: float = math.inf
    ) -> AsyncGenerator[Sequence[Hypothesis]]:
        """Yield each prompt's hypotheses, in order. Closing the generator cancels the rest."""
        if not prompts:
            return
        early: dict[int, Sequence[Hypothesis]] = {}
        with self.submit(prompts, options, deadline) as outputs:
            for index in range(len(prompts)):
                while index not in early:
                    output = await outputs.get()
                    assert isinstance(output, BeamSearchOutput)
                    early[output.index] = output.hypotheses
                yield early.pop(index)

    async def score(
        self, prompt: Prompt, tokens: Sequence[int], deadline: float = math.inf
    ) -> list[float]:
        """Forced decoding: the log-probability of each of `tokens`, as the prompt's output."""
        forced = Prompt(prompt.source, (*prompt.start, *tokens), max_tokens=0)
        sampling = SamplingParams(temperature=0, log_probs=0, score_prompt=True)
        with self.submit([forced], SearchOptions(sampling=sampling), deadline) as outputs:
            output = await outputs.get()
        assert isinstance(output, SamplerOutput)
        return [token.log_prob or 0.0 for token in output.prompt[-len(tokens) :]]

    def _run_canary(self) -> None:
        def check(output: Output) -> None:
            if isinstance(output, EngineError):
                logger.error("the model fails on every input, and its engine was stopped")
                self._admission.stop()

        self._admission.add(Request([self._canary], SearchOptions(), math.inf, check))

    def _check_fits(self, prompts: Sequence[Prompt], beam_size: int) -> None:
        """Refuse what could never be admitted, and so would block the queue."""
        budget = self._admission.budget
        if beam_size > budget.rows:
            raise InvalidRequestError(
                f"beam_size {beam_size} is more than the model's {budget.rows} rows; "
                "lower it, or raise the model's max_rows",
                param="beam_size",
            )
        shapes = {(len(p.source), p.max_cached): p for p in prompts}
        needed = max(self._admission.cache_bytes(prompt, beam_size) for prompt in shapes.values())
        if needed > budget.cache_bytes:
            beams = f" at beam_size {beam_size}" if beam_size > 1 else ""
            raise InvalidRequestError(
                f"a text with its longest result needs {math.ceil(needed / 2**20)} MB of cache"
                f"{beams}, and the model can spare {budget.cache_bytes // 2**20} MB; ask for "
                f"fewer {'beams or ' if beams else ''}tokens, or raise the model's cache_mb",
                param="beam_size" if beams else None,
                code="cache_budget_exceeded",
            )


def load_workers(
    bundle: Bundle, options: EngineOptions, core_limiter: CoreLimiter, metrics: EngineMetrics
) -> tuple[Admission, list[Worker]]:
    """Load a bundle into workers that share one waiting queue. This chooses the back end."""
    sizes = cache_sizes(bundle, options.max_rows, options.cache_mb, options.context)
    backends = load_backends(bundle, options.threads, sizes)
    admission = Admission(
        Capacity(sizes.rows, sizes.row_bytes),
        len(backends),
        backends[0].one_thread.cache.row_bytes,
        bundle.manifest.end_tokens,
        preempts=backends[0].one_thread.traits.preempts,
    )
    workers = [
        Worker(Scheduler(number, admission, each.one_thread, metrics), each, core_limiter, metrics)
        for number, each in enumerate(backends)
    ]
    if bundle.device == "cuda":
        sized = {
            "source": bundle.manifest.source,
            "context": sizes.context,
            "cache_mb": sizes.total_bytes >> 20,
        }
        logger.info("the KV cache was allocated", extra={"fields": sized})
    metrics.cache_budget.set(sizes.total_bytes)
    metrics.cache_reserved.set_function(lambda: admission.reserved.cache_bytes)
    metrics.cache_used.set_function(lambda: sum(w.scheduler.cache.used_bytes() for w in workers))
    metrics.waiting.set_function(admission.waiting)
    metrics.running.set_function(lambda: sum(len(w.scheduler.batch.owners) for w in workers))
    return admission, workers
