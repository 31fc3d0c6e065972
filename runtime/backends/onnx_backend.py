"""The ONNX Runtime back end, for a CPU or a GPU: runs a bundle's graphs over a `RowKVCache`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeVar

import numpy as np

from attendant.runtime.backends.base import (
    EncoderInput,
    Prediction,
    Query,
    StepPlan,
    Traits,
    WorkerBackends,
    blank_source,
)
from attendant.runtime.backends.cache_sizes import CacheSizes
from attendant.runtime.backends.kv_cache import RowKVCache
from attendant.runtime.backends.kv_tensors import KVTensor
from attendant.runtime.backends.native import NativeDecoder
from attendant.runtime.backends.packing import Indices, packed_inputs
from attendant.runtime.backends.paged.backend import PagedBackend
from attendant.runtime.backends.portable import PortableDecoder
from attendant.runtime.backends.prefix_cache import PrefixCache
from attendant.runtime.backends.session import Session
from attendant.runtime.backends.variants import graph_file, runs_native
from attendant.runtime.bundle.encoder import EncoderBundle
from attendant.runtime.bundle.files import DECODER, ENCODER, WEIGHTS
from attendant.runtime.bundle.transformer import Bundle

MAX_DUPLICATED_BYTES = 512 * 2**20
"""A larger model gets one worker, since with portable graphs several need a second copy."""

Loaded = TypeVar("Loaded")


class Sessions:
    """A bundle's encoder and decoder, loaded. Several back ends may use them at once."""

    def __init__(self, bundle: Bundle, threads: int) -> None:
        self.threads, self.shape = threads, bundle.manifest.shape
        has_encoder = bundle.manifest.kind == "encoder-decoder"
        self.is_native = runs_native(bundle)

        def load(name: str, steady: bool) -> Session:
            return Session(graph_file(bundle, name), threads, steady=steady, device=bundle.device)

        self.encoder = load(ENCODER, steady=False) if has_encoder else None
        self.decoder = load(DECODER, steady=self.is_native or not has_encoder)


class OnnxBackend:
    """A `Backend`. A call that raises leaves the rows' contents as they were."""

    traits = Traits()

    def __init__(self, sessions: Sessions, cache: RowKVCache) -> None:
        self.cache, self._on_gpu = cache, sessions.decoder.device == "cuda"
        self.threads, self._shape = sessions.threads, sessions.shape
        self.has_encoder = sessions.encoder is not None
        self._encoder = _Encoder(sessions.encoder, cache.source) if sessions.encoder else None
        variant = NativeDecoder if sessions.is_native else PortableDecoder
        self._decoder = variant(sessions.decoder, cache)

    def warm_up(self) -> None:
        """A GPU loads each kernel when it is first used."""
        if self._on_gpu:
            sources = {0: blank_source(self._shape)} if self.has_encoder else {}
            self.step(StepPlan(sources, [Query(0, [0])]))
            self.cache.free([0])

    def step(self, plan: StepPlan) -> dict[int, Prediction]:
        if plan.sources:
            self.encode(plan.sources)
        predictions = self.decode(plan.queries) if plan.queries else []
        return {query.row: each for query, each in zip(plan.queries, predictions, strict=True)}

    def encode(self, sources: Mapping[int, EncoderInput]) -> None:
        """Start a new sequence in each of these rows, and run the encoder if there is one."""
        rows = np.array(list(sources))
        if self._encoder:
            self._encoder.run(rows, sources.values())
        self.cache.target.set_lengths(rows, np.zeros_like(rows))

    def decode(self, queries: Sequence[Query]) -> list[Prediction]:
        """Append each query's tokens to its row. Fastest with the rows in order, without gaps."""
        predictions = self._decoder.run(queries)
        rows = np.array([query.row for query in queries])
        added = [len(query.tokens) for query in queries]
        self.cache.target.set_lengths(rows, self.cache.target.lengths[rows] + added)
        return predictions


class _Encoder:
    """Runs the encoder's graph, which writes the keys and values for cross-attention."""

    def __init__(self, graph: Session, cache: KVTensor) -> None:
        self._bound, self._cache = graph.bind({"cache": cache.flat}), cache

    def run(self, rows: Indices, sources: Collection[EncoderInput]) -> None:
        lengths, allocated = np.array(list(map(len, sources))), self._cache.allocate(rows)
        packed, joined = packed_inputs(lengths), np.concatenate(list(sources))
        tokens = joined.astype(np.int32 if joined.ndim == 1 else np.float32)
        slots = self._cache.slots(allocated.repeat(lengths), packed["positions"].astype(np.int64))
        self._bound.run({"tokens": tokens, "to_slots": slots, **packed})
        self._cache.slot_mapping[rows] = allocated
        self._cache.set_lengths(rows, lengths)


def load_for_workers(
    bundle: Bundle | EncoderBundle, threads: int, load: Callable[[int], Loaded]
) -> tuple[int, Loaded, Loaded]:
    """Returns how many workers a model gets, and `load` called for all threads and for one."""
    threads = threads if bundle.device == "cpu" else 1
    workers = threads if (bundle.folder / WEIGHTS).stat().st_size <= MAX_DUPLICATED_BYTES else 1
    all_threads = load(threads)
    return workers, all_threads, load(1) if workers > 1 else all_threads


def load_backends(bundle: Bundle, threads: int, sizes: CacheSizes) -> list[WorkerBackends]:
    """The back ends of each worker. A worker has its own KV cache, and all share a prefix cache."""
    if bundle.manifest.paged:
        return [WorkerBackends(paged := PagedBackend(bundle, sizes, threads), paged)]
    workers, *sessions = load_for_workers(bundle, threads, lambda count: Sessions(bundle, count))
    prefixes = (
        PrefixCache(bundle, sizes.prefix_bytes) if bundle.manifest.kind == "decoder" else None
    )
    caches = [
        RowKVCache(bundle, sizes.rows, sizes.context, sizes.spare_bytes // workers, prefixes)
        for _ in range(workers)
    ]
    return [WorkerBackends(*(OnnxBackend(each, cache) for each in sessions)) for cache in caches]
