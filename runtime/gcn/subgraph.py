"""The k-hop subgraph that a GCN's output for some nodes depends on, and its edge normalisation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from attendant.graphs.arrays import Adjacency, Floats, Indices
from attendant.graphs.overlay import Overlay
from attendant.runtime.gcn.config import GcnConfig


@dataclass(frozen=True, eq=False)
class Subgraph:
    """The nodes within k hops of some target nodes, renumbered by their position in `nodes`."""

    nodes: Indices
    """The nodes' indices in the whole graph, sorted."""
    hops: Indices
    """Each node's distance from the nearest target. The targets have 0."""
    edges: Adjacency
    """The edges, self-loops included. Nodes at the last hop only send, so their rows are empty."""
    degrees: Floats
    """Each node's weighted in-degree in the whole graph, so that a subgraph normalises alike."""

    def gcn_norm(self, config: GcnConfig) -> Adjacency:
        """Return the a_vu of a layer's formula, h'_v = AGGREGATE_u(a_vu h_u) W + h_v W_self + b.

        With edge weights w and degrees d, a_vu is w / sqrt(d_u d_v) for `symmetric`, w / d_v for
        `mean`, and otherwise w. Attention multiplies that by its own coefficients. The layer is
        `GCNLayer` in `models/gcn/model.py`.
        """
        edges, values = self.edges, self.edges.data
        if config.aggregation in ("symmetric", "mean"):
            power = np.float32(-0.5 if config.aggregation == "symmetric" else -1)
            scales = np.where(self.degrees > 0, self.degrees, np.float32(np.inf)) ** power
            values = values * np.repeat(scales, np.diff(edges.indptr))
            if config.aggregation == "symmetric":
                values *= scales.take(edges.indices)
        return csr_array((values, edges.indices, edges.indptr), edges.shape)

    def without_edge(self, source: int, target: int, directed: bool) -> Self:
        edges, degrees = self.edges.copy(), self.degrees.copy()
        weight = edges[target, source]
        for start, end in [(source, target)] if directed else [(source, target), (target, source)]:
            row = slice(*edges.indptr[end : end + 2])
            edges.data[row][edges.indices[row] == start] = 0
            degrees[end] -= weight
        edges.eliminate_zeros()
        return replace(self, edges=edges, degrees=degrees)


def k_hop_subgraph(graph: Overlay, config: GcnConfig, targets: Indices | None = None) -> Subgraph:
    """Extract the nodes within `config.depth` hops of the targets, or all if there are none."""
    edges_to = partial(graph.edges_to, flow=config.flow)
    if targets is None:
        return full_graph(edges_to(np.arange(len(graph))), config)
    frontiers = [np.unique(targets)]
    for _ in range(config.depth):
        senders = np.unique(edges_to(frontiers[-1]).indices)
        frontiers.append(senders[~np.isin(senders, np.concatenate(frontiers), assume_unique=True)])
    order = np.argsort(found := np.concatenate(frontiers))
    nodes, hops = (
        found[order],
        np.repeat(np.arange(len(frontiers)), list(map(len, frontiers)))[order],
    )
    rows = _add_self_loops(edges_to(nodes), nodes, config)
    inner = hops < config.depth
    kept = rows[inner]
    starts = np.r_[0, (np.diff(rows.indptr) * inner).cumsum()].astype(np.int32)
    senders = np.searchsorted(nodes, kept.indices).astype(np.int32)
    return Subgraph(
        nodes, hops, csr_array((kept.data, senders, starts), (len(nodes),) * 2), rows.sum(1)
    )


def full_graph(edges: Adjacency, config: GcnConfig) -> Subgraph:
    """Make a `Subgraph` in which every node is a target."""
    nodes = np.arange(edges.shape[0])
    edges = _add_self_loops(edges, nodes, config)
    return Subgraph(
        nodes, np.zeros(len(nodes), np.int8), edges, edges @ np.ones(len(nodes), edges.dtype)
    )


def disjoint_union(subgraphs: Sequence[Subgraph]) -> Subgraph:
    """Batch subgraphs into one, with a block-diagonal adjacency matrix."""
    if len(subgraphs) == 1:
        return subgraphs[0]
    sizes = np.cumsum([0, *(len(subgraph.nodes) for subgraph in subgraphs)])
    senders = [
        subgraph.edges.indices + np.int32(size)
        for subgraph, size in zip(subgraphs, sizes, strict=False)
    ]
    starts = np.concatenate(
        [[0], *(np.diff(subgraph.edges.indptr) for subgraph in subgraphs)]
    ).cumsum(dtype=np.int32)
    values = np.concatenate([subgraph.edges.data for subgraph in subgraphs])
    return Subgraph(
        np.arange(sizes[-1]),
        np.concatenate([subgraph.hops for subgraph in subgraphs]),
        csr_array((values, np.concatenate(senders), starts), (sizes[-1],) * 2),
        np.concatenate([subgraph.degrees for subgraph in subgraphs]),
    )


def _add_self_loops(rows: Adjacency, nodes: Indices, config: GcnConfig) -> Adjacency:
    """Add the missing self-loops to the rows of `nodes`, and drop weights, as the config says."""
    if not config.edge_weights:
        rows = csr_array((np.ones_like(rows.data), rows.indices, rows.indptr), rows.shape)
    if not config.self_loops:
        return rows
    places = np.arange(len(nodes), dtype=np.int32)
    own = rows.diagonal() if rows.shape[0] == rows.shape[1] else rows[places, nodes]
    lacking = (own == 0).astype(np.float32)
    starts = np.arange(len(nodes) + 1, dtype=np.int32)
    return rows + csr_array((lacking, nodes.astype(np.int32), starts), rows.shape)


def mean_pool_matrix(graph_of_node: Indices, graphs: int) -> Adjacency:
    """Return the [graphs, nodes] matrix that averages the states of each graph's nodes."""
    shares = (1 / np.bincount(graph_of_node, minlength=graphs)[graph_of_node]).astype(np.float32)
    places = (graph_of_node.astype(np.int32), np.arange(len(graph_of_node), dtype=np.int32))
    return csr_array((shares, places), (graphs, len(graph_of_node)))
