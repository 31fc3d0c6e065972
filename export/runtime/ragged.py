"""One run of a decoder's graph, over neighbouring rows that each add their own number of tokens."""

from collections.abc import Sequence

import numpy as np

from attendant.export.runtime.cache import Indices, spans
from attendant.export.runtime.session import BoundSession
from attendant.export.runtime.step import Prediction, Query, predictions_for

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
    counts = np.array([query.scored for query in batch])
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
    results = decoder.run(
        {name: array.astype(np.int32) for name, array in indices.items()}
        | {"candidate_counts": np.array([query.candidates for query in batch])[scored_owners]},
        ["candidates", "log_probs"] + ["logits"] * any(query.want_logits for query in batch),
    )
    return predictions_for(batch, *results)
