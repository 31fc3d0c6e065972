"""The `Graph` that every reader returns and every model takes: node columns and sparse edges."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import coo_array, csr_array, triu

from attendant.core.errors import GraphError, quote
from attendant.graphs.arrays import Adjacency, Cells, Floats, Indices, positions_of, unchunked
from attendant.graphs.attributes import EdgeTable, Nodes
from attendant.graphs.cells import as_text
from attendant.graphs.columns import find_columns
from attendant.graphs.options import GivenType
from attendant.graphs.schema import PLAIN_EDGES, GraphSchema

Flow = Literal["source_to_target", "target_to_source", "both", "none"]
"""Which way messages pass along directed edges. With `none`, no messages pass in any graph."""


@dataclass(frozen=True, eq=False)
class Graph:
    nodes: Nodes
    edges: Adjacency
    """An undirected edge is stored in both directions."""
    directed: bool
    graph_column: str | None = None
    """If this is a batch of many disjoint graphs, the column that names each node's graph."""
    weight_column: str | None = None
    """The edge column that the user chose for weights. Edges added later are read by it too."""
    edge_tables: tuple[EdgeTable, ...] = ()
    """The edges row by row, with their columns, if the schema has edge types."""
    schema: GraphSchema = field(default_factory=GraphSchema)
    molecules: bool = False
    """Whether this is a batch of molecules, whose nodes are atoms."""

    @property
    def column_names(self) -> list[str]:
        """The columns of the nodes, and then those of the edges."""
        return [name for part in (self.nodes, *self.edge_tables) for name in part.names]

    def with_types(self, types: Mapping[str, GivenType] | None) -> Self:
        """Set some columns' types. Raises if one is absent, or its cells do not fit the type."""
        if not types:
            return self
        names = find_columns(self.column_names, list(types), "column_types")
        found = dict(zip(names, types.values(), strict=True))
        tables = tuple(table.with_types(found) for table in self.edge_tables)
        return replace(self, nodes=self.nodes.with_types(found), edge_tables=tables)

    @cached_property
    def edge_count(self) -> int:
        if self.directed:
            return int(self.edges.nnz)
        return int(self.edges.nnz + np.count_nonzero(self.edges.diagonal())) // 2

    @cached_property
    def ranks(self) -> Indices:
        """Each node's position when the nodes are sorted by id."""
        return np.argsort(self.nodes.order)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the ids and edges that does not depend on their order."""
        edges = _reordered(self.edges, self.nodes.order)
        digest = hashlib.sha256(ascii(self.nodes.ids.take(self.nodes.order).to_pylist()).encode())
        for array in (edges.indptr, edges.indices):
            digest.update(array.astype("<i8"))
        return digest.hexdigest()

    def edge_rows(self) -> tuple[EdgeTable, ...]:
        """Return the edge tables, or for a graph that has none, a list of the matrix's edges."""
        if self.edge_tables:
            return self.edge_tables
        edges = (self.edges if self.directed else triu(self.edges)).tocoo()
        arrays = {"sources": edges.col, "targets": edges.row, "weights": edges.data}
        return (EdgeTable(name=PLAIN_EDGES, table=pa.table({}), **arrays),)

    def edges_for(self, flow: Flow) -> Adjacency:
        """Return the edges oriented for `flow`. They are cached, as stored graphs are reused."""
        if flow not in self._oriented:
            self._oriented[flow] = orient_edges(self.edges, self.directed, flow)
        return self._oriented[flow]

    @cached_property
    def _oriented(self) -> dict[Flow, Adjacency]:
        return {}

    def take(self, nodes: Indices) -> Self:
        """Return the subgraph induced by `nodes`, in that order."""
        places, tables = np.full(len(self.nodes), -1, np.int32), []
        places[nodes] = np.arange(len(nodes))
        for table in self.edge_tables:
            table = replace(table, sources=places[table.sources], targets=places[table.targets])
            rows = np.lexsort((table.targets, table.sources))
            tables.append(table.take(rows[np.minimum(table.sources, table.targets)[rows] >= 0]))
        edges = _reordered(self.edges, nodes)
        return replace(self, nodes=self.nodes.take(nodes), edges=edges, edge_tables=tuple(tables))

    def graph_membership(self) -> tuple[Cells, Indices]:
        """Return the names of a batch's graphs, and each node's graph as an index into them."""
        assert self.graph_column is not None
        cells = as_text(unchunked(self.nodes.table[self.graph_column]))
        names = cells.drop_null().unique()
        owners = positions_of(pc.index_in(cells, names))
        if (owners < 0).any():
            raise GraphError(
                f"the node {quote(self.nodes.id_of(owners.argmin()))} has nothing in the column "
                f"{quote(self.graph_column)}, so it belongs to no graph",
                param="graph_column",
            )
        return names, owners


def orient_edges(edges: Adjacency, directed: bool, flow: Flow) -> Adjacency:
    if flow == "none":
        return csr_array(edges.shape, dtype=np.float32)
    if flow == "source_to_target" or not directed:
        return edges
    back = edges.T.tocsr()
    return back if flow == "target_to_source" else edges + back


def adjacency_of(sources: Indices, targets: Indices, weights: Floats, count: int) -> Adjacency:
    """Build the matrix of directed edges, summing the weights of repeated ones."""
    ends = (targets.astype(np.int32, copy=False), sources.astype(np.int32, copy=False))
    return coo_array((weights, ends), (count, count)).tocsr()


def _reordered(edges: Adjacency, nodes: Indices) -> Adjacency:
    reordered = edges[nodes][:, nodes]
    reordered.sort_indices()
    return reordered
