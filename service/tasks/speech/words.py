"""Word timestamps: dynamic time warping over the cross-attention of Whisper's alignment heads."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import regex
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from attendant.service.tasks.speech.request import Word
from attendant.service.tasks.translation.sentences import UNSPACED

MEDIAN_POSITIONS = 7
_STARTS_WORD = regex.compile(rf"\s|(?=\w)[{UNSPACED}]", regex.V1)


def token_starts(attention: Sequence[NDArray[np.float32]], positions: int) -> NDArray[np.int64]:
    """The source position at which each token begins, given its weights as [heads, source]."""
    weights = np.stack(attention)[..., :positions].astype(np.float64)
    weights /= weights.sum(axis=-1, keepdims=True) + 1e-12
    weights = (weights - weights.mean(axis=0)) / (weights.std(axis=0) + 1e-12)
    padded = np.pad(weights, [(0, 0), (0, 0), (MEDIAN_POSITIONS // 2,) * 2], "edge")
    smooth = [np.median(sliding_window_view(row, MEDIAN_POSITIONS, -1), -1) for row in padded]
    return _warp(np.mean(smooth, axis=1))


def _warp(gains: NDArray[np.float64]) -> NDArray[np.int64]:
    """Where each row starts on the best path that gives the columns to the rows in order."""
    sums = np.pad(gains.cumsum(axis=1), [(0, 0), (1, 0)])
    best, entries = sums[0], []
    for row in sums[1:]:
        entries.append(best - row)
        best = np.maximum.accumulate(entries[-1]) + row
    starts = [gains.shape[1]]
    for entry in reversed(entries):
        starts.append(int(entry[: starts[-1] + 1].argmax()))
    return np.array([0, *starts[:0:-1]])


def group_words(pieces: Sequence[bytes], times: Sequence[float]) -> Iterator[Word]:
    """Join tokens into words. `times` has each token's start, and then the last one's end."""

    def begins_word(at: int) -> bool:
        text = b"".join(pieces[at : at + 4]).decode(errors="replace")
        return not at or bool(_STARTS_WORD.match(text))

    for first, end in pairwise([*filter(begins_word, range(len(pieces))), len(pieces)]):
        if word := b"".join(pieces[first:end]).decode(errors="replace").strip():
            # A full stop lasts through the pause after it.
            spoken = (at for at in range(first, end) if pieces[at].strip(b" .,;:!?\"'"))
            yield Word(word, times[first], times[max(spoken, default=first) + 1])
