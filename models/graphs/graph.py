"""A graph, as every reader gives it and every model takes it."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow.compute as pc

from attendant.models.errors import GraphError, quote
from attendant.models.graphs.arrays import Adjacency, Cells, Indices, positions_of, whole
from attendant.models.graphs.nodes import Nodes
from attendant.models.graphs.terms import as_text


@dataclass(frozen=True, eq=False)
class Graph:
    nodes: Nodes
    edges: Adjacency
    """An undirected edge is there in both directions."""
    directed: bool
    graph_column: str | None = None
    """Set where this is really many graphs, side by side."""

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


def _reordered(edges: Adjacency, nodes: Indices) -> Adjacency:
    reordered = edges[nodes][:, nodes]
    reordered.sort_indices()
    return reordered
