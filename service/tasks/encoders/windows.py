"""Splits a text that exceeds the model's context into windows, and merges their outputs."""

import math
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

Positions = NDArray[np.intp]


@dataclass(frozen=True)
class Window:
    """A slice of a text, with what every window repeats: special tokens, a prompt or a query."""

    passage: TokenizedText
    weight: int
    """The number of its tokens that are not repeated."""


def adjacent_windows(whole: TokenizedText, content: Positions, size: int) -> list[Window]:
    """Split the tokens at `content` without overlap, and evenly, so that no window is a stub."""
    repeated = np.setdiff1d(np.arange(len(whole)), content, assume_unique=True)
    room = size - len(repeated)
    slack = min(LONGEST_WORD, room // 4)
    count = math.ceil(len(content) / (room - slack))
    edges = np.linspace(0, len(content), count + 1).astype(int).tolist()
    words = whole.word_ids[content]
    edges[1:-1] = (_word_start(words, edge, slack) for edge in edges[1:-1])
    return [_window(whole, repeated, content[start:stop]) for start, stop in pairwise(edges)]


def overlapping_windows(
    whole: TokenizedText, content: Positions, repeated: Positions, size: int
) -> list[Window]:
    """Split the tokens at `content` with a third overlapping, so each phrase is whole somewhere."""
    room = size - len(repeated)
    step = max(room - int(min(size * OVERLAP, room / 2)), 1)
    starts = range(0, max(len(content) - room, 0) + step, step)
    return [_window(whole, repeated, content[start : start + room]) for start in starts]


def mean_vector(windows: Sequence[Window], vectors: Sequence[Floats]) -> Floats:
    """The windows' mean, weighted by token count and rescaled to their average norm."""
    if len(vectors) == 1:
        return vectors[0]
    stacked, weights = np.stack(vectors), [window.weight for window in windows]
    length = np.average(np.linalg.norm(stacked, axis=1), weights=weights)
    return np.asarray(unit_length(np.average(stacked, 0, weights)) * length, np.float32)


def stitch_logits(
    whole: TokenizedText, windows: Sequence[Window], logits: Sequence[Floats]
) -> Floats:
    """For each token, its logits from the window in which it is furthest from an edge."""
    joined = np.zeros((len(whole), logits[0].shape[1]), np.float32)
    margins = np.full(len(whole), -1)
    for window, rows in zip(windows, logits, strict=True):
        positions, order = window.passage.kept, np.arange(len(rows))
        assert positions is not None
        margin = np.minimum(order, order[::-1])
        better = margin > margins[positions]
        joined[positions[better]], margins[positions[better]] = rows[better], margin[better]
    return joined


def _window(whole: TokenizedText, repeated: Positions, content: Positions) -> Window:
    return Window(whole.take(np.union1d(repeated, content)), len(content))


def _word_start(words: NDArray[np.int32], edge: int, slack: int) -> int:
    near = range(edge, edge - slack, -1)
    return next((at for at in near if words[at] != words[at - 1]), edge)
