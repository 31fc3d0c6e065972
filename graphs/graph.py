"""The `Graph` that every reader returns and every model takes: node columns and sparse edges."""

import hashlib
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from attendant.core.errors import GraphError, quote
from attendant.graphs.arrays import TEXT, Adjacency, Cells, Indices, positions_of, unchunked
from attendant.graphs.cells import as_text
from attendant.graphs.columns import Column, describe_column, find_columns
from attendant.graphs.options import GivenType

FEW_IDS = 500
"""Up to here, a binary search for each id beats one pass over all ids."""

Flow = Literal["source_to_target", "target_to_source", "both", "none"]
"""Which way messages pass along directed edges. With `none`, no messages pass in any graph."""


@dataclass(frozen=True, eq=False)
class Nodes:
    """A graph's nodes: their ids, and their other columns as the user wrote them."""

    ids: Cells
    table: pa.Table
    decimal_comma: bool = False
    types: Mapping[str, GivenType] = field(default_factory=dict)
    """The column types that the user set. Those of the other columns are inferred."""

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def names(self) -> list[str]:
        return list(self.table.column_names)

    @cached_property
    def columns(self) -> list[Column]:
        return [self.column(name) for name in self.names]

    def column(self, name: str) -> Column:
        return describe_column(name, self.table[name], self.decimal_comma, self.types.get(name))

    def with_types(self, types: Mapping[str, GivenType] | None) -> Self:
        """Set some columns' types. Raises if one is absent, or its cells do not fit the type."""
        if not types:
            return self
        names = find_columns(self.names, list(types), "column_types")
        nodes = replace(self, types={**self.types, **dict(zip(names, types.values(), strict=True))})
        for name in names:
            nodes.column(name)
        return nodes

    @cached_property
    def order(self) -> Indices:
        """The node indices sorted by id, an order that does not depend on the file's."""
        return np.asarray(pc.sort_indices(self.ids)).astype(np.int64)

    def take(self, rows: Indices) -> Self:
        table = self.table.take(rows) if self.names else self.table
        return replace(self, ids=self.ids.take(rows), table=table)

    def locate(self, ids: Sequence[str]) -> Indices:
        """Return the index of each id, or -1 for an unknown one."""
        if len(ids) > FEW_IDS or len(self) < FEW_IDS:
            return positions_of(pc.index_in(pa.array(ids, TEXT), self.ids))
        return np.array([self._search(wanted) for wanted in ids], np.int64)

    def id_of(self, node: int | np.integer) -> str:
        return str(self.ids[int(node)].as_py())

    def _search(self, wanted: str) -> int:
        place = min(bisect_left(self.order, wanted, key=self.id_of), len(self) - 1)
        return int(self.order[place]) if self.id_of(self.order[place]) == wanted else -1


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
    unused_edge_columns: tuple[str, ...] = ()

    @property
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
        return replace(self, nodes=self.nodes.take(nodes), edges=_reordered(self.edges, nodes))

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


def _reordered(edges: Adjacency, nodes: Indices) -> Adjacency:
    reordered = edges[nodes][:, nodes]
    reordered.sort_indices()
    return reordered
