"""The part of a graph that a network's output for some nodes depends on, and how messages flow."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from attendant.graphs.arrays import Adjacency, Floats, Indices
from attendant.graphs.overlay import Overlay
from attendant.runtime.gcn.config import GcnConfig


@dataclass(frozen=True, eq=False)
class Subgraph:
    """A receptive field. Within it, nodes are known by their place in `nodes`."""

    nodes: Indices
    """Their numbers in the graph, ascending."""
    hops: Indices
    """From each to the nearest node that was asked for."""
    edges: Adjacency
    """With the network's self-loops. The outermost nodes only send, so their rows are empty."""
    degrees: Floats
    """The weight of all edges that end at each node, in the whole graph."""

    def weights(self, config: GcnConfig) -> Adjacency:
        """What each message is multiplied by: w / sqrt(d_source d_target), w / d_target, or w."""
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


def field_of(graph: Overlay, config: GcnConfig, targets: Indices | None = None) -> Subgraph:
    """Without targets, the whole graph."""
    graph = graph.flowing(config.flow)
    if targets is None:
        return whole_field(graph.edges_to(np.arange(len(graph))), config)
    rings = [np.unique(targets)]
    for _ in range(config.depth):
        senders = np.unique(graph.edges_to(rings[-1]).indices)
        rings.append(senders[~np.isin(senders, np.concatenate(rings), assume_unique=True)])
    order = np.argsort(found := np.concatenate(rings))
    nodes, hops = found[order], np.repeat(np.arange(len(rings)), list(map(len, rings)))[order]
    rows = _as_seen(graph.edges_to(nodes), nodes, config)
    inner = hops < config.depth
    kept = rows[inner]
    starts = np.r_[0, (np.diff(rows.indptr) * inner).cumsum()].astype(np.int32)
    senders = np.searchsorted(nodes, kept.indices).astype(np.int32)
    return Subgraph(
        nodes, hops, csr_array((kept.data, senders, starts), (len(nodes),) * 2), rows.sum(1)
    )


def whole_field(edges: Adjacency, config: GcnConfig) -> Subgraph:
    nodes = np.arange(edges.shape[0])
    edges = _as_seen(edges, nodes, config)
    return Subgraph(nodes, np.zeros(len(nodes), np.int8), edges, edges.sum(1))


def side_by_side(fields: Sequence[Subgraph]) -> Subgraph:
    """One disjoint graph. Its `nodes` simply count."""
    if len(fields) == 1:
        return fields[0]
    sizes = np.cumsum([0, *(len(field.nodes) for field in fields)])
    senders = [
        field.edges.indices + np.int32(size) for field, size in zip(fields, sizes, strict=False)
    ]
    starts = np.concatenate([[0], *(np.diff(field.edges.indptr) for field in fields)]).cumsum(
        dtype=np.int32
    )
    values = np.concatenate([field.edges.data for field in fields])
    return Subgraph(
        np.arange(sizes[-1]),
        np.concatenate([field.hops for field in fields]),
        csr_array((values, np.concatenate(senders), starts), (sizes[-1],) * 2),
        np.concatenate([field.degrees for field in fields]),
    )


def _as_seen(rows: Adjacency, nodes: Indices, config: GcnConfig) -> Adjacency:
    """The rows of `nodes`, with the weights and the loops that the network works with."""
    if not config.edge_weights:
        rows = csr_array((np.ones_like(rows.data), rows.indices, rows.indptr), rows.shape)
    if not config.self_loops:
        return rows
    places = np.arange(len(nodes), dtype=np.int32)
    lacking = (rows[places, nodes] == 0).astype(np.float32)
    starts = np.arange(len(nodes) + 1, dtype=np.int32)
    return rows + csr_array((lacking, nodes.astype(np.int32), starts), rows.shape)


def pooling(owners: Indices, graphs: int) -> Adjacency:
    """[graphs, nodes]: the weights that give each graph the mean of its nodes."""
    shares = (1 / np.bincount(owners, minlength=graphs)[owners]).astype(np.float32)
    places = (owners.astype(np.int32), np.arange(len(owners), dtype=np.int32))
    return csr_array((shares, places), (graphs, len(owners)))
