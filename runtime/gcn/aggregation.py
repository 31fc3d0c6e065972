"""The aggregation step of message passing, with the native kernel or a portable ONNX graph."""

import ctypes
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.ctypeslib import ndpointer
from numpy.typing import NDArray

from attendant.graphs.arrays import Adjacency, Floats, Indices
from attendant.runtime.backends.kernels import library_path
from attendant.runtime.backends.session import Session
from attendant.runtime.gcn.bundle import MAX, SUM

GATHER_BYTES = 2**19
"""The most messages gathered at a time, so that they are still in the CPU cache when summed."""


class Aggregator(Protocol):
    def order(self, degrees: Indices) -> Indices:
        """Return the order in which rows of these degrees are aggregated fastest."""

    def __call__(self, edges: Adjacency, rows: Indices, messages: Floats) -> Floats:
        """Return the sum or maximum of each row's weighted messages, or 0 if it has none."""


def load_aggregator(folder: Path, *, maximum: bool) -> Aggregator:
    if kernels := library_path():
        return NativeAggregator(kernels, maximum)
    return PortableAggregator(folder / (MAX if maximum else SUM))


class _Edges(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("starts", "senders", "weights")),
        *((name, ctypes.c_int64) for name in ("rows", "count")),
    )


class NativeAggregator:
    def __init__(self, kernels: str, maximum: bool) -> None:
        self._maximum = maximum
        self._aggregate = ctypes.CDLL(kernels).aggregate
        size, table = ctypes.c_int64, ndpointer(np.float32, 2, flags="C")
        edges, rows = ctypes.POINTER(_Edges), ndpointer(np.int32, 1, flags="C")
        self._aggregate.argtypes = [edges, rows, size, table, size, size, ctypes.c_bool, table]
        self._aggregate.restype = ctypes.c_bool

    def order(self, degrees: Indices) -> Indices:
        return np.arange(len(degrees), dtype=np.int32)

    def __call__(self, edges: Adjacency, rows: Indices, messages: Floats) -> Floats:
        if (edges.indices.dtype, edges.data.dtype) != (np.int32, np.float32):
            edges, rows = edges[rows], np.arange(len(rows))  # Or each block would convert all.
        starts, senders, rows = (
            np.ascontiguousarray(each, np.int32) for each in (edges.indptr, edges.indices, rows)
        )
        weights, messages = (np.ascontiguousarray(x, np.float32) for x in (edges.data, messages))
        addresses = (each.ctypes.data for each in (starts, senders, weights))
        matrix = _Edges(*addresses, len(starts) - 1, min(len(senders), len(weights)))
        received = np.empty((len(rows), messages.shape[1]), np.float32)
        if not self._aggregate(
            matrix, rows, len(rows), messages, *messages.shape, self._maximum, received
        ):
            raise IndexError("an edge names a node that has no message")
        return received


class PortableAggregator:
    """Runs in ONNX Runtime. Consecutive rows of equal degree form a batch without padding."""

    def __init__(self, graph: Path) -> None:
        self._session = Session(graph, 1)

    def order(self, degrees: Indices) -> Indices:
        return np.argsort(degrees.clip(max=65535).astype(np.uint16), kind="stable")

    def __call__(self, edges: Adjacency, rows: Indices, messages: Floats) -> Floats:
        received = np.zeros((len(rows), messages.shape[1]), np.float32)
        for batch, inputs in _batches(edges[rows], messages.shape[1]):
            received[batch, None] = self._session.run(messages=messages, **inputs)[0]
        return received

    def attend(self, edges: Adjacency, rows: Indices, messages: Floats, scores: Floats) -> Floats:
        """Average each row's messages by attention, if the graph is a bundle's `ATTEND`.

        `scores` has each node's score for each head as a sender, and then as a receiver.
        """
        scores = scores.reshape(len(scores), 2, -1)
        by_head = messages.reshape(len(messages), scores.shape[2], -1)
        received = np.zeros((len(rows), messages.shape[1]), np.float32)
        for batch, inputs in _batches(edges[rows], messages.shape[1]):
            inputs |= {"messages": by_head, "scores": scores, "own": scores[rows[batch], 1:]}
            received[batch] = self._session.run(**inputs)[0]
        return received


def _batches(edges: Adjacency, width: int) -> Iterator[tuple[slice, dict[str, NDArray[Any]]]]:
    """Yield runs of rows that have one degree, with their senders and weights [rows, degree]."""
    starts = edges.indptr
    degrees, senders = np.diff(starts), edges.indices.astype(np.int32, copy=False)
    for first, end in pairwise([0, *(np.flatnonzero(np.diff(degrees)) + 1).tolist(), len(degrees)]):
        if not (degree := int(degrees[first])):
            continue
        step = max(GATHER_BYTES // (4 * width * degree), 1)
        for start in range(first, end, step):
            stop = min(start + step, end)
            span = slice(starts[start], starts[stop])
            arrays = {"senders": senders[span], "weights": edges.data[span]}
            yield (
                slice(start, stop),
                {key: each.reshape(-1, degree) for key, each in arrays.items()},
            )
