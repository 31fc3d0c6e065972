"""The graphs that copy within a cache and between two, on whichever device holds them.

They see a cache as a flat list of slots, each one head's key or value for one token. With `cache`
and `new_cache` bound to the same memory, `ScatterND` writes in place.
"""

import numpy as np
from numpy.typing import DTypeLike

from attendant.export.lowering.graph import Graph, ints


def cache_input(graph: Graph, head_size: int, dtype: DTypeLike = np.float32) -> str:
    return graph.input("cache", dtype, ["slots", head_size])


def slots_input(graph: Graph) -> str:
    return graph.op("Unsqueeze", graph.input("to_slots", np.int64, ["written"]), ints(-1))


def write_cache_copy(graph: Graph, head_size: int, dtype: DTypeLike = np.float32) -> None:
    cache = cache_input(graph, head_size, dtype)
    _write_copy(graph, cache, cache, dtype)


def write_cache_transfer(graph: Graph, head_size: int, dtype: DTypeLike = np.float32) -> None:
    origin = graph.input("origin", dtype, ["origin_slots", head_size])
    _write_copy(graph, origin, cache_input(graph, head_size, dtype), dtype)


def _write_copy(graph: Graph, origin: str, cache: str, dtype: DTypeLike) -> None:
    vectors = graph.op("Gather", origin, graph.input("from_slots", np.int64, ["written"]))
    graph.output("new_cache", dtype, graph.op("ScatterND", cache, slots_input(graph), vectors))
