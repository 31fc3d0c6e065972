"""A step on a native decoder graph: one run for any rows, each with its own number of tokens."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from attendant.runtime.backends.base import Prediction, Query
from attendant.runtime.backends.kv_cache import RowKVCache
from attendant.runtime.backends.packing import split_predictions
from attendant.runtime.backends.session import Session


class NativeDecoder:
    def __init__(self, decoder: Session, cache: RowKVCache) -> None:
        self._decoder, self._cache, self._tensors = decoder, cache, cache.arrays()

    def run(self, queries: Sequence[Query]) -> list[Prediction]:
        source = self._cache.source
        slot_mapping = source.slot_mapping.tolist()
        # Neighbours with one source read it together.
        batch = sorted(queries, key=lambda query: slot_mapping[query.row])
        scores = ["candidates", "log_probs"] + ["logits"] * any(q.want_logits for q in batch)
        layers = source.layers * any(query.want_attention for query in batch)
        inputs = self._inputs(batch, with_attention=layers > 0)
        results = self._decoder.pick(
            scores + [f"attention_{layer}" for layer in range(layers)],
            self._tensors | {name: np.array(values, np.int32) for name, values in inputs.items()},
        )
        predictions = split_predictions(batch, *results[: len(scores)])
        if layers:
            self._add_attention(batch, predictions, results[len(scores) :])
        by_row = {query.row: each for query, each in zip(batch, predictions, strict=True)}
        return [by_row[query.row] for query in queries]

    def _inputs(self, batch: Sequence[Query], *, with_attention: bool) -> dict[str, ArrayLike]:
        """Built as lists: for a step's few numbers, each call of NumPy costs more than a loop."""
        source, target = self._cache.source, self._cache.target
        cached, sources = target.lengths.tolist(), source.lengths.tolist()
        slot_mapping = source.slot_mapping.tolist()
        tokens, positions, text_lengths, rows, scored, counts, ends = (
            list[int]() for _ in range(7)
        )
        for query in batch:
            size = len(query.tokens) + len(query.drafts)
            ends.append(cached[query.row] + size)
            tokens += (*query.tokens, *query.drafts)
            positions += range(cached[query.row], ends[-1])
            text_lengths += [max(query.length, ends[-1])] * size
            rows += [query.row] * size
            scored += range(len(tokens) - query.scored, len(tokens))
            counts += [query.candidates] * query.scored
        if max(ends) > self._cache.tokens:
            raise ValueError("a row of the cache is full")
        target.mark_written(np.array([query.row for query in batch]), np.array(ends))
        source_lengths = [sources[row] for row in rows]
        return {
            "tokens": tokens,
            "positions": positions,
            "text_lengths": text_lengths,
            "target_rows": rows,
            "target_lengths": [position + 1 for position in positions],
            "source_rows": [slot_mapping[row] for row in rows],
            "source_lengths": source_lengths,
            "kept_weights": max(source_lengths) if with_attention else 0,
            "scored": scored,
            "candidate_counts": counts,
        }

    def _add_attention(
        self,
        batch: Sequence[Query],
        predictions: list[Prediction],
        layers: Sequence[NDArray[np.float32]],
    ) -> None:
        """Hand cross-attention to the queries that want it. A layer's is [tokens, heads * keys]."""
        sources, end = self._cache.source.lengths[[query.row for query in batch]].tolist(), 0
        by_head = np.array(layers).reshape(len(layers), len(layers[0]), -1, max(sources))
        for index, query in enumerate(batch):
            start, end = end, end + len(query.tokens)
            if query.want_attention:
                own = by_head[:, start:end, :, : sources[index]].swapaxes(1, 2)
                predictions[index] = replace(predictions[index], attention=own)
