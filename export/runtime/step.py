"""What one decoding step is asked, and what it answers, for one row of the cache."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

MAX_DRAFTS = 7


@dataclass(frozen=True, slots=True)
class Query:
    row: int
    tokens: Sequence[int]
    """To be appended to the row: one while decoding, any number for a prompt."""
    candidates: int = 2
    want_logits: bool = False
    want_attention: bool = False
    last_only: bool = False
    """Of a prompt, give the logits of the last token alone."""
    drafts: Sequence[int] = ()
    """For a decoder: guesses at what follows. They lie past the row's end until it is moved."""

    @property
    def scored(self) -> int:
        """How many of its tokens and drafts go through the generator, counted from the last."""
        wants_all = self.want_logits and not self.last_only
        return (len(self.tokens) if wants_all else 1) + len(self.drafts)


@dataclass(frozen=True, slots=True)
class Prediction:
    tokens: Sequence[int]
    """The likeliest tokens to follow the query's last one, best first."""
    log_probs: Sequence[float]
    logits: NDArray[np.float32] | None = None
    """[query tokens, vocabulary]"""
    attention: NDArray[np.float32] | None = None
    """Cross-attention weights, [layers, heads, query tokens, source tokens]."""
    after_drafts: Sequence["Prediction"] = ()
    """For each draft, what follows if it and those before it are right."""


def predictions_for(
    queries: Sequence[Query],
    candidates: NDArray[np.integer],
    log_probs: NDArray[np.float32],
    logits: NDArray[np.float32] | None = None,
) -> list[Prediction]:
    """Share out a run's outputs, which have a row for each scored token."""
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
