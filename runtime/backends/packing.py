"""Index arithmetic for packed batches, whose sequences lie end to end without padding."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from attendant.runtime.backends.base import Prediction, Query

Indices = NDArray[np.int64]


def concat_ranges(starts: Indices, stops: Indices) -> tuple[Indices, Indices]:
    """Concatenate the ranges start..stop. Returns each item's range number, and its value."""
    sizes = stops - starts
    owners = np.repeat(np.arange(len(sizes)), sizes)
    return owners, np.arange(len(owners)) + (stops - sizes.cumsum())[owners]


def packed_inputs(lengths: Indices) -> dict[str, NDArray[np.int32]]:
    """The index inputs of an encoder's graph, for sequences of these lengths.

    A portable graph pads them for attention. A native one only needs each token's sequence.
    """
    owners, positions = concat_ranges(np.zeros_like(lengths), lengths)
    to_padded = np.zeros((len(lengths), lengths.max()), np.int32)
    to_padded[owners, positions] = np.arange(len(owners))
    return {
        "positions": positions.astype(np.int32),
        "lengths": lengths.astype(np.int32),
        "to_padded": to_padded,
        "to_packed": (owners * lengths.max() + positions).astype(np.int32),
        "text_starts": (np.arange(len(owners)) - positions).astype(np.int32),
        "text_lengths": lengths[owners].astype(np.int32),
    }


def packed_attention_inputs(lengths: Indices) -> dict[str, NDArray[np.int32]]:
    """The index inputs of `PackedMultiHeadAttention`, for sequences of these lengths.

    `token_offset` lists the places of the tokens in a padded batch, and then those of the padding.
    """
    is_padding = np.arange(lengths.max()) >= lengths[:, None]
    places = np.argsort(is_padding, axis=None, kind="stable")
    return {
        "token_offset": places.reshape(is_padding.shape).astype(np.int32),
        "cumulative_lengths": np.r_[0, lengths.cumsum()].astype(np.int32),
    }


def split_predictions(
    queries: Sequence[Query],
    candidates: NDArray[np.integer],
    log_probs: NDArray[np.float32],
    logits: NDArray[np.float32] | None = None,
) -> list[Prediction]:
    """Split a run's outputs, which have a row for each scored token, among its queries."""
    best, scores = candidates.tolist(), log_probs.tolist()
    predictions, end = [], 0
    for query in queries:
        start, end, count = end, end + query.scored, query.candidates
        last = end - len(query.drafts) - 1
        wanted = logits[start : last + 1] if logits is not None and query.want_logits else None
        later = tuple(
            Prediction(best[at][:count], scores[at][:count]) for at in range(last + 1, end)
        )
        predictions.append(
            Prediction(best[last][:count], scores[last][:count], wanted, None, later)
        )
    return predictions
