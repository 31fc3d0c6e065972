"""The inputs with which an encoder's graph reads several texts that lie end to end.

A portable graph pads them for attention, and a native one only needs to know each token's text.
"""

import numpy as np
from numpy.typing import NDArray

from attendant.export.runtime.cache import Indices, spans


def packing(lengths: Indices) -> dict[str, NDArray[np.int32]]:
    owners, positions = spans(np.zeros_like(lengths), lengths)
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
