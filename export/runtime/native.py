"""One run of a native decoder graph: any rows, each with its own number of tokens."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from attendant.export.runtime.cache import Cache, spans
from attendant.export.runtime.session import BoundSession
from attendant.export.runtime.step import Prediction, Query, predictions_for


def run_native(decoder: BoundSession, queries: Sequence[Query], cache: Cache) -> list[Prediction]:
    homes = cache.source.homes.tolist()
    # Neighbours with one source read it together.
    batch = sorted(queries, key=lambda query: homes[query.row])
    sizes = np.array([len(query.tokens) + len(query.drafts) for query in batch])
    own_rows = np.array([query.row for query in batch])
    cached, ends = cache.target.lengths[own_rows], sizes.cumsum()
    owners, positions = spans(cached, cached + sizes)
    if positions.max() >= cache.tokens:
        raise ValueError("a row of the cache is full")
    cache.target.mark_written(own_rows, cached + sizes)
    scored_owners, scored = spans(ends - [query.scored for query in batch], ends)
    rows = own_rows[owners]
    indices = {
        "tokens": [token for query in batch for token in (*query.tokens, *query.drafts)],
        "positions": positions,
        "target_rows": rows,
        "target_lengths": positions + 1,
        "scored": scored,
        "candidate_counts": np.array([query.candidates for query in batch])[scored_owners],
    }
    sources = cache.source.lengths[own_rows]
    kept = sources.max() if any(query.want_attention for query in batch) else 0
    if cache.source.layers:
        indices["source_rows"] = cache.source.homes[rows]
        indices["source_lengths"] = sources[owners]
        indices["kept_weights"] = kept
    scores = ["candidates", "log_probs"] + ["logits"] * any(query.want_logits for query in batch)
    attention = [f"attention_{layer}" for layer in range(cache.source.layers if kept else 0)]
    results = decoder.run(
        {name: np.asarray(values, np.int32) for name, values in indices.items()}, scores + attention
    )

    predictions = predictions_for(batch, *results[: len(scores)])
    if kept:
        weights = np.stack(results[len(scores) :]).reshape(len(attention), len(rows), -1, kept)
        for index, query in enumerate(batch):
            if query.want_attention:
                own = weights[:, ends[index] - sizes[index] : ends[index], :, : sources[index]]
                predictions[index] = replace(predictions[index], attention=own.swapaxes(1, 2))
    by_row = dict(zip(own_rows.tolist(), predictions, strict=True))
    return [by_row[query.row] for query in queries]
