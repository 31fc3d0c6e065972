"""A step on a native decoder graph: one run for any rows, each with its own number of tokens."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from attendant.runtime.backends.base import Prediction, Query
from attendant.runtime.backends.kv_cache import RowKVCache
from attendant.runtime.backends.packing import concat_ranges, split_predictions
from attendant.runtime.backends.session import Session


class NativeDecoder:
    def __init__(self, decoder: Session, cache: RowKVCache) -> None:
        self._decoder, self._cache = decoder.bind({}, **cache.views()), cache

    def run(self, queries: Sequence[Query]) -> list[Prediction]:
        source = self._cache.source
        slot_mapping = source.slot_mapping.tolist()
        # Neighbours with one source read it together.
        batch = sorted(queries, key=lambda query: slot_mapping[query.row])
        scores = ["candidates", "log_probs"] + ["logits"] * any(q.want_logits for q in batch)
        layers = source.layers * any(query.want_attention for query in batch)
        inputs = self._inputs(batch, with_attention=layers > 0)
        results = self._decoder.run(
            {name: np.asarray(values, np.int32) for name, values in inputs.items()},
            scores + [f"attention_{layer}" for layer in range(layers)],
        )
        predictions = split_predictions(batch, *results[: len(scores)])
        if layers:
            self._add_attention(batch, predictions, results[len(scores) :])
        by_row = {query.row: each for query, each in zip(batch, predictions, strict=True)}
        return [by_row[query.row] for query in queries]

    def _inputs(self, batch: Sequence[Query], *, with_attention: bool) -> dict[str, ArrayLike]:
        source, target = self._cache.source, self._cache.target
        own_rows, sizes, counts, candidates, lengths = np.array(
            [
                (q.row, len(q.tokens) + len(q.drafts), q.scored, q.candidates, q.length)
                for q in batch
            ]
        ).T
        cached, ends = target.lengths[own_rows], sizes.cumsum()
        owners, positions = concat_ranges(cached, cached + sizes)
        if positions.max() >= self._cache.tokens:
            raise ValueError("a row of the cache is full")
        target.mark_written(own_rows, cached + sizes)
        rows = own_rows[owners]
        return {
            "tokens": [token for query in batch for token in (*query.tokens, *query.drafts)],
            "positions": positions,
            "text_lengths": np.maximum(lengths, cached + sizes)[owners],
            "target_rows": rows,
            "target_lengths": positions + 1,
            "source_rows": source.slot_mapping[rows],
            "source_lengths": source.lengths[rows],
            "kept_weights": source.lengths[own_rows].max() if with_attention else 0,
            "scored": concat_ranges(ends - counts, ends)[1],
            "candidate_counts": candidates.repeat(counts),
        }

    def _add_attention(
        self,
        batch: Sequence[Query],
        predictions: list[Prediction],
        layers: Sequence[NDArray[np.float32]],
    ) -> None:
        """Hand cross-attention to the queries that want it. A layer's is [tokens, heads * keys]."""
        sources, end = self._cache.source.lengths[[query.row for query in batch]], 0
        wanted = np.repeat([q.want_attention for q in batch], [len(q.tokens) for q in batch])
        weights = np.stack([layer[wanted] for layer in layers])
        by_head = weights.reshape(*weights.shape[:2], -1, sources.max()).swapaxes(1, 2)
        for index, query in enumerate(batch):
            if query.want_attention:
                start, end = end, end + len(query.tokens)
                own = by_head[:, :, start:end, : sources[index]]
                predictions[index] = replace(predictions[index], attention=own)
