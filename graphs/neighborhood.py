"""The part of a graph around one node, small enough to draw."""

import numpy as np

from attendant.graphs.arrays import Indices
from attendant.graphs.graph import Graph


def nearest_nodes(graph: Graph, centre: int | None, most: int) -> Indices:
    """Return up to `most` nodes, breadth first from `centre`, along edges in either direction.

    The default centre is the node of highest degree, and then a graph that fits is returned whole.
    """
    edges, count = graph.edges, len(graph.nodes)
    rings = [np.array([np.diff(edges.indptr).argmax() if centre is None else centre])]
    is_taken = np.zeros(count, bool)
    is_taken[rings[0]] = True
    ways, room = [edges, edges.T.tocsr()] if graph.directed else [edges], most
    while len(last := rings[-1]) and (room := room - len(last)):
        around = np.concatenate([way[last].indices for way in ways])
        rings.append(np.unique(around[~is_taken[around]])[:room])
        is_taken[rings[-1]] = True
    if centre is None and count <= most:
        rings.append(np.flatnonzero(~is_taken))
    return np.concatenate(rings)


def edges_among(graph: Graph, nodes: Indices) -> Indices:
    """Return the edges between `nodes` as [edges, 2] indices into it, nearest first."""
    targets, sources = graph.edges[nodes][:, nodes].nonzero()
    ends: Indices = np.stack([sources, targets], axis=1)
    ends = ends if graph.directed else ends[sources <= targets]
    return ends[np.argsort(ends.min(axis=1), kind="stable")]
