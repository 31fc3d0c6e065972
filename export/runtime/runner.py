"""Run a bundle over its cache."""

from collections.abc import Collection, Mapping, Sequence
from itertools import chain

import numpy as np

from attendant.export.bundle import DECODER, ENCODER, Bundle
from attendant.export.runtime.cache import Cache, Indices, KeyValues
from attendant.export.runtime.native import NativeDecoder
from attendant.export.runtime.packing import packing
from attendant.export.runtime.portable import PortableDecoder
from attendant.export.runtime.session import Session
from attendant.export.runtime.step import Prediction, Query
from attendant.export.twins import graph_file, runs_native


class Graphs:
    """A bundle's weights, loaded. Several runners may use them at once."""

    def __init__(self, bundle: Bundle, threads: int) -> None:
        self.shape = bundle.manifest.shape
        self.threads = threads
        has_encoder = bundle.manifest.kind == "encoder-decoder"
        self.is_native = runs_native(bundle)

        def load(name: str, steady: bool) -> Session:
            return Session(graph_file(bundle, name), threads, steady=steady, device=bundle.device)

        self.encoder = load(ENCODER, steady=False) if has_encoder else None
        self.decoder = load(DECODER, steady=self.is_native or not has_encoder)


class _Encoder:
    def __init__(self, graph: Session, cache: KeyValues) -> None:
        self._graph, self._bound, self._cache = graph, graph.bind({"cache": cache.flat}), cache

    def run(self, rows: Indices, sources: Collection[Sequence[int]]) -> None:
        lengths, homes = np.array(list(map(len, sources))), self._cache.free_homes(rows)
        packed = packing(lengths)
        tokens = np.fromiter(chain.from_iterable(sources), np.int32)
        slots = self._cache.slots(homes.repeat(lengths), packed["positions"].astype(np.int64))
        self._bound.run(self._graph.own({"tokens": tokens, "to_slots": slots, **packed}))
        self._cache.homes[rows] = homes
        self._cache.set_lengths(rows, lengths)


class Runner:
    """For one thread at a time. A call that raises leaves the rows' contents as they were."""

    def __init__(self, graphs: Graphs, cache: Cache) -> None:
        self.cache = cache
        self.threads = graphs.threads
        self.takes_drafts = graphs.encoder is None
        self._encoder = _Encoder(graphs.encoder, cache.source) if graphs.encoder else None
        form = NativeDecoder if graphs.is_native else PortableDecoder
        self._decoder = form(graphs.decoder, cache)

    def encode(self, sources: Mapping[int, Sequence[int]]) -> None:
        """Begin each of the given rows anew, with its source. A decoder's rows have none."""
        rows = np.array(list(sources))
        if self._encoder:
            self._encoder.run(rows, sources.values())
        self.cache.target.set_lengths(rows, np.zeros_like(rows))

    def step(self, queries: Sequence[Query]) -> list[Prediction]:
        """Append each query's tokens to its row. Fastest with the rows in order, without gaps."""
        predictions = self._decoder.run(queries)
        rows = np.array([query.row for query in queries])
        added = [len(query.tokens) for query in queries]
        self.cache.target.set_lengths(rows, self.cache.target.lengths[rows] + added)
        return predictions
