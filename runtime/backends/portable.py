"""A step on a portable decoder graph, which runs neighbouring rows of like length together."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from attendant.runtime.backends.base import MAX_DRAFTS, Prediction, Query
from attendant.runtime.backends.kv_cache import RowKVCache
from attendant.runtime.backends.packing import Indices, concat_ranges, split_predictions
from attendant.runtime.backends.session import BoundSession, Session

MIN_QUERIES = 2
"""Attention rounds a lone query differently from one among several, so a lone one goes in twice.

A token then gets the same bits in a prompt, as a draft and by itself. The next overwrites the copy.
"""


def run_ragged(decoder: BoundSession, batch: Sequence[Query], cached: Indices) -> list[Prediction]:
    """Run rows that each add their own number of tokens. `cached` has their lengths before."""
    tokens = [token for query in batch for token in (*query.tokens, *query.drafts)]
    sizes = np.array([len(query.tokens) + len(query.drafts) for query in batch])
    ends, queries = sizes.cumsum(), np.maximum(sizes, MIN_QUERIES)
    owners, places = concat_ranges(np.zeros_like(sizes), sizes)
    longest = queries.max()
    to_padded = np.minimum((ends - sizes)[:, None] + np.arange(longest), ends[:, None] - 1)
    counts = np.array([query.scored for query in batch])
    scored_owners, scored = concat_ranges(ends - counts, ends)
    indices = {
        "tokens": np.array([tokens]),
        "positions": (cached[owners] + places)[None],
        "text_lengths": np.maximum([query.length for query in batch], cached + sizes)[owners],
        "lengths": cached + queries,
        "query_lengths": queries,
        "to_padded": to_padded,
        "to_packed": owners * longest + places,
        "scored": scored,
    }
    results = decoder.run(
        {name: array.astype(np.int32) for name, array in indices.items()}
        | {"candidate_counts": np.array([query.candidates for query in batch])[scored_owners]},
        ["candidates", "log_probs"] + ["logits"] * any(query.want_logits for query in batch),
    )
    return split_predictions(batch, *results)


class PortableDecoder:
    def __init__(self, decoder: Session, cache: RowKVCache) -> None:
        self._decoder, self._cache = decoder, cache
        self._is_ragged = not cache.source.layers
        self._decoder_for = lru_cache(maxsize=2 * cache.rows)(self._bind_decoder)
        # The cross-attention weights are one output for each layer or, in a graph for `cuda`, one
        # for all. A graph of format 4 for `cuda` has none.
        self._attention_outputs = [name for name in decoder.outputs if name.startswith("attention")]

    def run(self, queries: Sequence[Query]) -> list[Prediction]:
        predictions = []
        for batch in _batches(queries, MAX_DRAFTS + 1 if self._is_ragged else 1):
            if self._is_ragged:
                predictions += self._decode_ragged(batch)
            elif len(batch[0].tokens) > 1:
                predictions.append(self._prefill(batch[0]))
            else:
                predictions += self._decode(batch)
        return predictions

    def _decode_ragged(self, batch: Sequence[Query]) -> list[Prediction]:
        rows, target = range(batch[0].row, batch[-1].row + 1), self._cache.target
        cached = target.lengths[rows.start : rows.stop]
        sizes = [len(query.tokens) + len(query.drafts) for query in batch]
        if (cached + sizes).max() > self._cache.tokens:
            raise ValueError("a row of the cache is full")
        target.mark_written(rows, cached + np.maximum(sizes, MIN_QUERIES))
        return run_ragged(self._decoder_for(rows), batch, cached)

    def _prefill(self, query: Query) -> Prediction:
        """Prefill in chunks no longer than the row's source: cross-attention takes no more."""
        size = self._cache.source.lengths[query.row]
        chunks = [
            self._decode([replace(query, tokens=query.tokens[done : done + size])], done)[0]
            for done in range(0, len(query.tokens), size)
        ]
        logits = [chunk.logits for chunk in chunks if chunk.logits is not None]
        logits = logits[-1:] if query.last_only else logits
        attention = [chunk.attention for chunk in chunks if chunk.attention is not None]
        return replace(
            chunks[-1],
            logits=np.concatenate(logits) if logits else None,
            attention=np.concatenate(attention, axis=2) if attention else None,
        )

    def _decode(self, batch: Sequence[Query], done: int = 0) -> list[Prediction]:
        """Run the graph once. `done` tokens of this step are in the rows already."""
        rows = range(batch[0].row, batch[-1].row + 1)
        tokens = np.array([query.tokens for query in batch], np.int32)
        length = tokens.shape[1]
        cached = self._cache.target.lengths[rows.start : rows.stop].astype(np.int32) + done
        if cached.max() + length > self._cache.tokens:
            raise ValueError("a row of the cache is full")
        source_lengths = self._cache.source.lengths[rows.start : rows.stop].astype(np.int32)

        want_logits = any(query.want_logits for query in batch)
        weights = self._attention_outputs * any(query.want_attention for query in batch)
        kept = source_lengths.max() if weights else 0
        scored = batch[0].scored  # Rows share a run only if they have one token each.
        outputs = ["candidates", "log_probs"] + ["logits"] * want_logits + weights
        candidates, log_probs, *extras = self._decoder_for(rows).run(
            {
                "tokens": tokens,
                "positions": cached[:, None] + np.arange(length, dtype=np.int32),
                "lengths": cached + length,
                "source_lengths": source_lengths,
                "kept_weights": np.array([kept], np.int64),
                "scored": np.arange(length - scored, tokens.size, dtype=np.int32),
                "candidate_counts": np.repeat([query.candidates for query in batch], scored),
            },
            outputs,
        )

        best = candidates[scored - 1 :].tolist()
        scores = log_probs[scored - 1 :].tolist()
        logits = extras.pop(0).reshape(len(batch), scored, -1) if want_logits else None
        by_layer = len(batch), self._cache.source.layers, -1, length
        attention = np.hstack(extras).reshape(*by_layer, extras[0].shape[-1]) if weights else None
        return [
            Prediction(
                best[index][: query.candidates],
                scores[index][: query.candidates],
                logits[index] if logits is not None and query.want_logits else None,
                attention[index, ..., : source_lengths[index]]
                if attention is not None and query.want_attention
                else None,
            )
            for index, query in enumerate(batch)
        ]

    def _bind_decoder(self, rows: range) -> BoundSession:
        return self._decoder.bind(self._cache.source.views(rows) | self._cache.target.views(rows))


def _batches(queries: Sequence[Query], short: int) -> Iterator[Sequence[Query]]:
    """Cut queries into runs: neighbouring rows of up to `short` tokens, or one longer row.

    In an encoder-decoder, padding would change the attention kernel under a row of one token, whose
    result would then depend on its company.
    """
    start = 0
    for end, last in enumerate(queries, start=1):
        joins = (
            end < len(queries)
            and queries[end].row == last.row + 1
            and all(len(each.tokens) + len(each.drafts) <= short for each in (last, queries[end]))
        )
        if not joins:
            yield queries[start:end]
            start = end
