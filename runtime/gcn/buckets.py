"""Degree bucketing: a graph's edges as a few dense blocks, which a GPU aggregates at once."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from attendant.graphs.arrays import Adjacency, Floats, Indices


@dataclass(frozen=True)
class Bucket:
    """Nodes whose edges are padded to one degree. `senders` and `weights` are [nodes, degree]."""

    nodes: Indices
    places: slice
    """The rows that its nodes have in a table that is in the order of the buckets."""
    senders: Indices
    weights: Floats


@dataclass(frozen=True)
class DegreeBuckets:
    buckets: list[Bucket]
    places: Indices
    """Each node's row in the order of the buckets. Row 0 is for all nodes without edges."""

    @classmethod
    def of(cls, edges: Adjacency, most_edges: int, *, maximum: bool) -> Self:
        """Pad each degree to a power of two. Only a lone hub's bucket exceeds `most_edges`.

        Padding repeats a node's last edge. That leaves a `maximum` as it is, and for a sum or a
        softmax it gets the weight 0.
        """
        degrees = np.diff(edges.indptr)
        powers = np.where(degrees > 0, np.frexp(degrees - 1)[1], -1)
        buckets, places, end = [], np.zeros(len(degrees), np.int32), 1
        for power in np.unique(powers[powers >= 0]).tolist():
            alike, columns = np.flatnonzero(powers == power).astype(np.int32), np.arange(2**power)
            step = max(most_edges // len(columns), 1)
            for nodes in np.split(alike, range(step, len(alike), step)):
                last = degrees[nodes, None] - 1
                chosen = edges.indptr[nodes, None] + np.minimum(columns, last)
                weights = edges.data[chosen].astype(np.float32, copy=False)
                if not maximum:
                    weights[columns > last] = 0
                start, end = end, end + len(nodes)
                places[nodes] = np.arange(start, end)
                senders = edges.indices[chosen].astype(np.int32, copy=False)
                buckets.append(Bucket(nodes, slice(start, end), senders, weights))
        return cls(buckets, places)
