"""Drive the engine's lanes by hand, one step at a time."""

import ctypes
import math
import mmap

import numpy as np

from attendant.export.runtime.cache import Cache
from attendant.export.runtime.runner import Graphs, Runner
from attendant.service.engine.assembly import make_lanes
from attendant.service.engine.gate import Gate
from attendant.service.engine.request import Decoded, Prompt, Request, Sampling, SearchOptions
from attendant.service.engine.reservations import Capacity
from attendant.service.metrics import EngineMetrics, Metrics


def make_runner(bundle, rows, threads):
    return Runner(Graphs(bundle, threads), Cache(bundle, rows))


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


class Lanes:
    """An engine without its threads."""

    def __init__(self, bundle, rows=32, cache_bytes=2**30, threads=2):
        budget, metrics = Capacity(rows, cache_bytes), EngineMetrics(Metrics(), "test")
        self.each = make_lanes(bundle, threads, budget, Gate(threads), metrics)
        self.scheduler = self.each[0].scheduler

    @property
    def rows(self):
        return sum(len(lane.batch.owners) for lane in self.each)

    def step(self):
        return sum(lane.step() for lane in self.each)

    def finish(self):
        assert not all(self.step() for _ in range(100_000)), "the lanes never come to rest"


class Submitted:
    def __init__(
        self,
        lanes,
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
        lanes.scheduler.add(self.request)

    def _receive(self, outcome):
        if isinstance(outcome, Decoded):
            assert outcome.index not in self.results
            self.results[outcome.index] = outcome.hypotheses
        else:
            self.error = outcome

    @property
    def done(self):
        return len(self.results) == len(self.request.prompts)


def decode(lanes, sources, **options):
    """Each source's hypotheses."""
    submitted = Submitted(lanes, sources, **options)
    lanes.finish()
    assert submitted.error is None
    return [submitted.results[index] for index in range(len(sources))]


def without_padding(generated):
    """A row of transformers' output as we give it: no start token, nothing after the end."""
    tokens = generated.tolist()[1:]
    return tuple(tokens[: tokens.index(1) + 1] if 1 in tokens else tokens)


class Sampled:
    """One prompt for a decoder, greedy unless a temperature is given."""

    def __init__(self, lanes, prompt, max_tokens=16, seed=None, **sampling):
        self.parts = []
        options = SearchOptions(sampling=Sampling(**{"temperature": 0} | sampling))
        prompts = [Prompt((), tuple(prompt), max_tokens, seed)]
        self.request = Request(prompts, options, math.inf, self.parts.append)
        lanes.scheduler.add(self.request)

    @property
    def tokens(self):
        return [token for part in self.parts for token in part.tokens]

    @property
    def ids(self):
        return [token.id for token in self.tokens]

    @property
    def done(self):
        return bool(self.parts) and self.parts[-1].is_last


def sample(lanes, prompt, **options):
    sampled = Sampled(lanes, prompt, **options)
    lanes.finish()
    assert sampled.done
    return sampled
