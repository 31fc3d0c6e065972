"""Neighbour sampling, as in GraphSAGE: a few of each node's edges stand for all of them."""

import numpy as np
from scipy.sparse import csr_array

from attendant.graphs.arrays import Adjacency, Indices, ranges


def sample_edges(
    edges: Adjacency, nodes: Indices, fanout: int | None, rng: np.random.Generator
) -> Adjacency:
    """Return the adjacency rows of `nodes`, with at most `fanout` entries each, or all for None.

    A row's entries are evenly spaced from a random start, so none is drawn twice, and their weights
    are scaled up so that a sum over them is unbiased. Only those entries of `edges` are read.
    """
    firsts = edges.indptr[nodes].astype(np.int64)
    degrees = edges.indptr[nodes + 1] - firsts
    counts = degrees if fanout is None else degrees.clip(max=fanout)
    strides = np.repeat(degrees / counts.clip(1), counts)
    steps = ranges(np.zeros_like(counts), counts) + np.repeat(
        rng.random(len(nodes), np.float32), counts
    )
    places = np.repeat(firsts, counts) + (steps * strides).astype(np.int64)
    weights = edges.data[places] * strides.astype(np.float32)
    starts = np.r_[0, counts.cumsum()].astype(np.int32)
    return csr_array((weights, edges.indices[places], starts), (len(nodes), edges.shape[1]))


def renumber(rows: Adjacency, nodes: Indices) -> tuple[Adjacency, Indices]:
    """Narrow the rows of `nodes` to the senders in them. Return those too, with `nodes` first."""
    senders, places = np.unique(np.concatenate([nodes, rows.indices]), return_inverse=True)
    numbers = np.full(len(senders), -1, np.int32)
    numbers[places[: len(nodes)]] = np.arange(len(nodes))
    others = np.flatnonzero(numbers < 0)
    numbers[others] = np.arange(len(nodes), len(senders))
    narrowed = (rows.data, numbers[places[len(nodes) :]], rows.indptr)
    return csr_array(narrowed, (len(nodes), len(senders))), np.concatenate([nodes, senders[others]])
