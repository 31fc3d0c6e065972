"""A text that is longer than the model's context: its windows, and the joining of their outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from attendant.runtime.backends.encoder import Floats, unit_length
from attendant.runtime.encoder_tokenizer import TokenizedText

OVERLAP = 1 / 3
LONGEST_WORD = 8
"""In tokens. A window's edge moves by less than this, so as not to cut a word."""

Places = NDArray[np.intp]


@dataclass(frozen=True)
class Window:
    passage: TokenizedText
    """With the tokens that every window repeats: special ones, a prompt or a query."""
    share: int
    """How many of the text's own tokens it has."""


def adjoining(whole: TokenizedText, own: Places, size: int) -> list[Window]:
    """The tokens at `own`, each in one window. All are about as long, so none lacks context."""
    always = np.setdiff1d(np.arange(len(whole)), own, assume_unique=True)
    room = size - len(always)
    slack = min(LONGEST_WORD, room // 4)
    edges = np.linspace(0, len(own), -(-len(own) // (room - slack)) + 1).astype(int).tolist()
    words = whole.words[own]
    edges[1:-1] = (_word_start(words, edge, slack) for edge in edges[1:-1])
    return [_window(whole, always, own[start:stop]) for start, stop in pairwise(edges)]


def overlapping(whole: TokenizedText, own: Places, always: Places, size: int) -> list[Window]:
    """Windows that overlap by a third, so that no phrase is only ever seen cut in two."""
    room = size - len(always)
    step = max(room - int(min(size * OVERLAP, room / 2)), 1)
    starts = range(0, max(len(own) - room, 0) + step, step)
    return [_window(whole, always, own[start : start + room]) for start in starts]


def mean_vector(windows: Sequence[Window], vectors: Sequence[Floats]) -> Floats:
    """Weighted by their tokens, and as long as they are, so that a dot product is no smaller."""
    if len(vectors) == 1:
        return vectors[0]
    stacked, shares = np.stack(vectors), [window.share for window in windows]
    length = np.average(np.linalg.norm(stacked, axis=1), weights=shares)
    return np.asarray(unit_length(np.average(stacked, 0, shares)) * length, np.float32)


def stitched(whole: TokenizedText, windows: Sequence[Window], logits: Sequence[Floats]) -> Floats:
    """For each token, its logits from the window in which it is furthest from an edge."""
    joined = np.zeros((len(whole), logits[0].shape[1]), np.float32)
    margins = np.full(len(whole), -1)
    for window, rows in zip(windows, logits, strict=True):
        places, order = window.passage.kept, np.arange(len(rows))
        assert places is not None
        margin = np.minimum(order, order[::-1])
        is_better = margin > margins[places]
        joined[places[is_better]], margins[places[is_better]] = rows[is_better], margin[is_better]
    return joined


def _window(whole: TokenizedText, always: Places, own: Places) -> Window:
    return Window(whole.take(np.union1d(always, own)), len(own))


def _word_start(words: NDArray[np.int32], edge: int, slack: int) -> int:
    near = range(edge, edge - slack, -1)
    return next((place for place in near if words[place] != words[place - 1]), edge)
