"""A graph, as every reader gives it and every model takes it."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pyarrow.compute as pc
from scipy.sparse import csr_array

from attendant.core.errors import GraphError, quote
from attendant.graphs.arrays import Adjacency, Cells, Indices, positions_of, whole
from attendant.graphs.nodes import Nodes
from attendant.graphs.terms import as_text

Flow = Literal["source_to_target", "target_to_source", "both", "none"]
"""Which way messages pass along the edges of a directed graph. `none` holds for any graph."""


@dataclass(frozen=True, eq=False)
class Graph:
    nodes: Nodes
    edges: Adjacency
    """An undirected edge is there in both directions."""
    directed: bool
    graph_column: str | None = None
    """Set where this is really many graphs, side by side."""
    weight_column: str | None = None
    """As the user named it. Edges that are added later are read by it too."""
    unused_edge_columns: tuple[str, ...] = ()

    @property
    def edge_count(self) -> int:
        if self.directed:
            return int(self.edges.nnz)
        return int(self.edges.nnz + np.count_nonzero(self.edges.diagonal())) // 2

    @cached_property
    def ranks(self) -> Indices:
        """Each node's place in the order of ids."""
        return np.argsort(self.nodes.order)

    @cached_property
    def fingerprint(self) -> str:
        """The same for all graphs with these ids and edges, in whatever order."""
        edges = _reordered(self.edges, self.nodes.order)
        digest = hashlib.sha256(ascii(self.nodes.ids.take(self.nodes.order).to_pylist()).encode())
        for array in (edges.indptr, edges.indices):
            digest.update(array.astype("<i8"))
        return digest.hexdigest()

    def edges_for(self, flow: Flow) -> Adjacency:
        """The edges as messages pass along them. A stored graph is turned only once."""
        if flow not in self._turned:
            self._turned[flow] = turned(self.edges, self.directed, flow)
        return self._turned[flow]

    @cached_property
    def _turned(self) -> dict[Flow, Adjacency]:
        return {}

    def take(self, nodes: Indices) -> Self:
        return replace(self, nodes=self.nodes.take(nodes), edges=_reordered(self.edges, nodes))

    def members(self) -> tuple[Cells, Indices]:
        """The names of the graphs in order of appearance, and the graph of each node."""
        assert self.graph_column is not None
        cells = as_text(whole(self.nodes.table[self.graph_column]))
        names = cells.drop_null().unique()
        owners = positions_of(pc.index_in(cells, names))
        if (owners < 0).any():
            raise GraphError(
                f"the node {quote(self.nodes.id_of(owners.argmin()))} has nothing in the column "
                f"{quote(self.graph_column)}, so it belongs to no graph",
                param="graph_column",
            )
        return names, owners


def turned(edges: Adjacency, directed: bool, flow: Flow) -> Adjacency:
    if flow == "none":
        return csr_array(edges.shape, dtype=np.float32)
    if flow == "source_to_target" or not directed:
        return edges
    back = edges.T.tocsr()
    return back if flow == "target_to_source" else edges + back


def _reordered(edges: Adjacency, nodes: Indices) -> Adjacency:
    reordered = edges[nodes][:, nodes]
    reordered.sort_indices()
    return reordered
