"""The part of a graph around one node, small enough to draw."""

import numpy as np

from attendant.graphs.arrays import Indices
from attendant.graphs.overlay import Overlay


def nearest_nodes(graph: Overlay, centre: int | None, most: int) -> Indices:
    """Return up to `most` nodes, breadth first from `centre`, along edges in either direction.

    The default centre is the node of highest degree, and then a graph that fits is returned whole.
    """
    rings = [np.array([np.diff(graph.base.edges.indptr).argmax() if centre is None else centre])]
    is_taken = np.zeros(len(graph), bool)
    is_taken[rings[0]] = True
    room = most
    while len(last := rings[-1]) and (room := room - len(last)):
        around = graph.edges_to(last, "both").indices
        rings.append(np.unique(around[~is_taken[around]])[:room])
        is_taken[rings[-1]] = True
    if centre is None and len(graph) <= most:
        rings.append(np.flatnonzero(~is_taken))
    return np.concatenate(rings)


def edges_among(graph: Overlay, nodes: Indices) -> Indices:
    """Return the edges between `nodes` as [edges, 2] indices into it, nearest first."""
    order = np.argsort(nodes)
    targets, sources = graph.edges_to(nodes[order])[np.argsort(order)][:, nodes].nonzero()
    ends: Indices = np.stack([sources, targets], axis=1)
    ends = ends if graph.base.directed else ends[sources <= targets]
    return ends[np.argsort(ends.min(axis=1), kind="stable")]
