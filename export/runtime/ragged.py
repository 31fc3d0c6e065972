"""One run of a decoder's graph, over neighbouring rows that each add their own number of tokens."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from attendant.export.runtime.cache import Indices, spans
from attendant.export.runtime.session import BoundSession
from attendant.export.runtime.step import Prediction, Query

MIN_QUERIES = 2
"""Attention rounds a lone query differently from one among several, so a lone one goes in twice.

A token then gets the same bits in a prompt, as a draft and by itself. The next overwrites its twin.
"""


def run_ragged(decoder: BoundSession, batch: Sequence[Query], cached: Indices) -> list[Prediction]:
    """`cached` has the length of each row before the run."""
    tokens = [token for query in batch for token in (*query.tokens, *query.drafts)]
    sizes = np.array([len(query.tokens) + len(query.drafts) for query in batch])
    ends, queries = sizes.cumsum(), np.maximum(sizes, MIN_QUERIES)
    owners, places = spans(np.zeros_like(sizes), sizes)
    longest = queries.max()
    to_padded = np.minimum((ends - sizes)[:, None] + np.arange(longest), ends[:, None] - 1)
    counts = np.array([_scored(query) for query in batch])
    scored_owners, scored = spans(ends - counts, ends)
    indices = {
        "tokens": np.array([tokens]),
        "positions": (cached[owners] + places)[None],
        "lengths": cached + queries,
        "query_lengths": queries,
        "to_padded": to_padded,
        "to_packed": owners * longest + places,
        "scored": scored,
    }
    candidates, log_probs, *logits = decoder.run(
        {name: array.astype(np.int32) for name, array in indices.items()}
        | {"candidate_counts": np.array([query.candidates for query in batch])[scored_owners]},
        ["candidates", "log_probs"] + ["logits"] * any(query.want_logits for query in batch),
    )

    best, scores, predictions = candidates.tolist(), log_probs.tolist(), []
    for query, count, end in zip(batch, counts.tolist(), counts.cumsum().tolist(), strict=True):
        drafts_start = end - len(query.drafts)
        own, *after_drafts = (
            Prediction(best[each][: query.candidates], scores[each][: query.candidates])
            for each in range(drafts_start - 1, end)
        )
        wanted = logits[0][end - count : drafts_start] if query.want_logits else None
        predictions.append(replace(own, logits=wanted, after_drafts=after_drafts))
    return predictions


def _scored(query: Query) -> int:
    """How many of a row's new tokens go through the generator, counted from its last."""
    wants_all = query.want_logits and not query.last_only
    return (len(query.tokens) if wants_all else 1) + len(query.drafts)
