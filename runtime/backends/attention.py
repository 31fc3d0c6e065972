"""Run a bundle's graph of attention weights."""

import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from attendant.runtime.backends.session import Session
from attendant.runtime.bundle.files import ATTENTION, AttentionShape, Side

Weights = NDArray[np.float32]
"""[layers, heads, queries, keys]"""


class AttentionViewer:
    """Computes attention weights for display. It loads its graph on first use, on the CPU."""

    def __init__(self, folder: Path, extent: AttentionShape, threads: int) -> None:
        self._folder, self._extent, self._threads = folder, extent, threads
        self._loading = threading.Lock()
        self._loaded: Session | None = None

    def weights(
        self,
        source: Sequence[int],
        target: Sequence[int] = (),
        *,
        segments: Sequence[int] = (),
        layers: Sequence[int] | None = None,
        heads: Sequence[int] | None = None,
    ) -> dict[Side, Weights]:
        """The weights of these layers and heads, or of all. Layer -1 is the last."""
        offered = {
            "tokens": source,
            "positions": range(len(source)),
            "segments": segments,
            "targets": target,
            "target_positions": range(len(target)),
            "text_lengths": [len(target or source)] * len(target or source),
            "heads": range(self._extent.heads) if heads is None else heads,
        }
        names = {
            side: [f"{side}_{layer % count}" for layer in layers or range(count)]
            for side, count in self._extent.layers.items()
        }
        wanted = list(dict.fromkeys(name for each in names.values() for name in each))
        arrays = {name: np.array(values, np.int32) for name, values in offered.items()}
        found = dict(zip(wanted, self._session().pick(wanted, arrays), strict=True))
        return {side: np.stack([found[name] for name in each]) for side, each in names.items()}

    def _session(self) -> Session:
        with self._loading:
            if self._loaded is None:
                self._loaded = Session(self._folder / ATTENTION, self._threads, seldom=True)
            return self._loaded
