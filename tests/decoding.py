"""Drive the engine's workers by hand, one step at a time."""

import ctypes
import math
import mmap

import numpy as np

from attendant.core.metrics import EngineMetrics, Metrics
from attendant.runtime.backends.kv_cache import RowKVCache
from attendant.runtime.backends.onnx_backend import OnnxBackend, Sessions
from attendant.runtime.engine.core_limiter import CoreLimiter
from attendant.runtime.engine.engine import load_workers
from attendant.runtime.engine.pool import EngineOptions
from attendant.runtime.engine.request import (
    BeamSearchOutput,
    Prompt,
    Request,
    SamplingParams,
    SearchOptions,
)


def make_backend(bundle, rows, threads):
    return OnnxBackend(Sessions(bundle, threads), RowKVCache(bundle, rows))


def resident_bytes(cache):
    """What the kernel says that the cache holds."""
    pages = 0
    for side in (cache.source, cache.target):
        size = side.flat.dtype.itemsize * side.flat.shape[0] * side.flat.shape[1]
        flags = np.zeros(size // mmap.PAGESIZE, np.uint8)
        arguments = map(ctypes.c_void_p, (side.flat.address, size, flags.ctypes.data))
        assert ctypes.CDLL(None).mincore(*arguments) == 0
        pages += np.count_nonzero(flags & 1)
    return pages * mmap.PAGESIZE


class Workers:
    """An engine without its threads."""

    def __init__(self, bundle, rows=32, cache_bytes=2**30, threads=2):
        options = EngineOptions(
            threads=threads, max_requests=1, max_rows=rows, cache_mb=cache_bytes / 2**20
        )
        metrics = EngineMetrics(Metrics(), "test")
        self.admission, self.each = load_workers(bundle, options, CoreLimiter(threads), metrics)

    @property
    def rows(self):
        return sum(len(worker.scheduler.batch.owners) for worker in self.each)

    def step(self):
        return sum(worker.step() for worker in self.each)

    def finish(self):
        assert not all(self.step() for _ in range(100_000)), "the workers never come to rest"


class Submitted:
    def __init__(
        self,
        workers,
        sources,
        beam_size=1,
        length_penalty=1.0,
        max_tokens=24,
        deadline=math.inf,
        start=(0,),
    ):
        self.results = {}
        self.error = None
        prompts = [Prompt(source, start, max_tokens) for source in sources]
        options = SearchOptions(beam_size, length_penalty)
        self.request = Request(prompts, options, deadline, self._receive)
        workers.admission.add(self.request)

    def _receive(self, outcome):
        if isinstance(outcome, BeamSearchOutput):
            assert outcome.index not in self.results
            self.results[outcome.index] = outcome.hypotheses
        else:
            self.error = outcome

    @property
    def done(self):
        return len(self.results) == len(self.request.prompts)


def decode(workers, sources, **options):
    """Each source's hypotheses."""
    submitted = Submitted(workers, sources, **options)
    workers.finish()
    assert submitted.error is None
    return [submitted.results[index] for index in range(len(sources))]


def without_padding(generated):
    """A row of transformers' output as we give it: no start token, nothing after the end."""
    tokens = generated.tolist()[1:]
    return tuple(tokens[: tokens.index(1) + 1] if 1 in tokens else tokens)


class Sampled:
    """One prompt for a decoder, greedy unless a temperature is given."""

    def __init__(self, workers, prompt, max_tokens=16, seed=None, **sampling):
        self.parts = []
        options = SearchOptions(sampling=SamplingParams(**{"temperature": 0} | sampling))
        prompts = [Prompt((), tuple(prompt), max_tokens, seed)]
        self.request = Request(prompts, options, math.inf, self.parts.append)
        workers.admission.add(self.request)

    @property
    def tokens(self):
        return [token for part in self.parts for token in part.tokens]

    @property
    def ids(self):
        return [token.id for token in self.tokens]

    @property
    def done(self):
        return bool(self.parts) and self.parts[-1].is_last


def sample(workers, prompt, **options):
    sampled = Sampled(workers, prompt, **options)
    workers.finish()
    assert sampled.done
    return sampled
