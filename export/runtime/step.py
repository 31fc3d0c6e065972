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
