"""Random graphs with known properties, as the arrays of an NPZ."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Arrays:
    x: NDArray[np.float32]
    edge_index: NDArray[np.int64]
    """Each undirected edge in both directions."""
    y: NDArray[np.int64]

    def npz(self, **more: NDArray[np.generic]) -> bytes:
        stream = io.BytesIO()
        arrays: dict[str, Any] = {"x": self.x, "edge_index": self.edge_index, "y": self.y}
        np.savez(
            stream,
            allow_pickle=False,
            **arrays | more,
        )
        return stream.getvalue()


def power_law(nodes: int, edges: int, width: int = 128, classes: int = 40, seed: int = 0) -> Arrays:
    """Degrees follow a power law of exponent 2.5. Half of the edges stay within a class."""
    rng = np.random.default_rng(seed)
    pull = np.arange(1, nodes + 1) ** (-1 / 1.5)
    sources, targets = np.searchsorted(
        pull.cumsum() / pull.sum(), rng.random((2, edges * 11 // 10))
    )
    alike = rng.random(len(sources)) < 0.5
    targets[alike] += (sources[alike] - targets[alike]) % classes
    names = rng.permutation(nodes)
    y = np.empty(nodes, np.int64)
    y[names] = np.arange(nodes) % classes
    pairs = _simple(names[sources], names[targets % nodes])
    pairs = pairs[:, rng.permutation(pairs.shape[1])[:edges]]
    return Arrays(_features(y, width, 0.15, rng), np.hstack([pairs, pairs[::-1]]), y)


def unlike_neighbours(nodes: int = 1500, classes: int = 4, seed: int = 0) -> Arrays:
    """Nine edges in ten join different classes, and say nothing else about them."""
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=nodes)
    sources, targets = rng.integers(nodes, size=(2, 5 * nodes))
    kept = (y[sources] != y[targets]) | (rng.random(len(sources)) < 0.33)
    pairs = _simple(sources[kept], targets[kept])
    return Arrays(_features(y, 16, 0.5, rng), np.hstack([pairs, pairs[::-1]]), y)


def rare_positives(nodes: int = 10_000, seed: int = 0) -> Arrays:
    """One node in a hundred is positive. Each has two edges to other positives among its eight."""
    rng = np.random.default_rng(seed)
    y = (rng.permutation(nodes) < nodes // 100).astype(np.int64)
    ring = rng.choice(np.flatnonzero(y), (2, nodes // 100))
    pairs = _simple(*np.hstack([rng.integers(nodes, size=(2, 3 * nodes)), ring]))
    return Arrays(_features(y, 16, 0.35, rng), np.hstack([pairs, pairs[::-1]]), y)


def _features(
    y: NDArray[np.int64], width: int, signal: float, rng: np.random.Generator
) -> NDArray[np.float32]:
    x = rng.standard_normal((len(y), width), np.float32)
    x += (signal * rng.standard_normal((y.max() + 1, width), np.float32))[y]
    return x


def _simple(sources: NDArray[np.int64], targets: NDArray[np.int64]) -> NDArray[np.int64]:
    """Drop self-loops and repeated edges."""
    keys = np.unique(
        (np.minimum(sources, targets) << 32 | np.maximum(sources, targets))[sources != targets]
    )
    return np.stack([keys >> 32, keys & 0xFFFFFFFF])
