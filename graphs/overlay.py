"""A graph with some nodes and edges laid over it, without a copy of the graph."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from attendant.core.errors import GraphError, quote
from attendant.core.warnings import Warnings
from attendant.graphs.arrays import TEXT, Adjacency, Cells, Indices
from attendant.graphs.assemble import distinct_nodes, filled
from attendant.graphs.columns import match_columns
from attendant.graphs.edges import connect
from attendant.graphs.graph import Flow, Graph, turned
from attendant.graphs.nodes import Nodes
from attendant.graphs.options import EdgeReading, GraphOptions
from attendant.graphs.roles import end_columns
from attendant.graphs.tables import Tables


@dataclass(frozen=True, eq=False)
class Overlay:
    """The added nodes are numbered after the base's."""

    base: Graph
    added: Nodes | None = None
    added_edges: Adjacency | None = None

    def __len__(self) -> int:
        return len(self.base.nodes) + len(self.added or ())

    def edges_to(self, nodes: Indices) -> Adjacency:
        """The rows of `nodes`, which ascend."""
        old = nodes[: np.searchsorted(nodes, len(self.base.nodes))]
        rows = self.base.edges if len(old) == len(self.base.nodes) else self.base.edges[old]
        if self.added_edges is None:
            return rows
        starts = np.pad(rows.indptr, (0, len(nodes) - len(old)), "edge")
        widened = csr_array((rows.data, rows.indices, starts), (len(nodes), len(self)))
        return widened + self.added_edges[nodes]

    def flowing(self, flow: Flow) -> "Overlay":
        """With its edges as messages pass along them."""
        base, added = self.base, self.added_edges
        if flow == "source_to_target":
            return self
        added = None if added is None else turned(added, base.directed, flow)
        return Overlay(replace(base, edges=base.edges_for(flow)), self.added, added)

    def ids(self, nodes: Indices) -> list[str]:
        old = nodes < len(self.base.nodes)
        ids = np.empty(len(nodes), object)
        ids[old] = self.base.nodes.ids.take(nodes[old]).to_pylist()
        if self.added is not None:
            ids[~old] = self.added.ids.take(nodes[~old] - len(self.base.nodes)).to_pylist()
        return list(ids)

    def find(self, ids: Sequence[str], param: str) -> Indices:
        found = self.base.nodes.locate(ids)
        if self.added:
            among_added = self.added.locate(ids)
            found = np.where(among_added < 0, found, among_added + len(self.base.nodes))
        if (found < 0).any():
            raise GraphError(
                f"{param} names the node {quote(ids[int(found.argmin())])}, which the graph lacks",
                param=param,
                code="missing_node",
            )
        return found


def lay_over(
    base: Graph, tables: Tables, warnings: Warnings, reading: EdgeReading | None = None
) -> Overlay:
    """An added edge that the graph already has adds to its weight."""
    options = GraphOptions(directed=base.directed, weight_column=_weight_column(base, tables))
    added = Nodes(pa.array([], TEXT), pa.table({}))
    if tables.nodes is not None:
        if tables.positional or not tables.whole_graph:
            raise GraphError("each added node needs an id", param="add.nodes", code="missing_id")
        added = distinct_nodes(tables.nodes, "id", options, warnings)
    if (taken := base.nodes.locate(added.ids.to_pylist()) >= 0).any():
        raise GraphError(
            f"the graph already has the node {quote(added.id_of(taken.argmax()))}; "
            "give an added node an id of its own",
            param="add.nodes",
            code="duplicate_node",
        )
    overlay, ends = Overlay(base, added), end_columns(tables.edges, options)
    named: list[Cells] = [filled(tables.edges, end, end) for end in ends]
    sources, targets = (overlay.find(ids.to_pylist(), "add.edges") for ids in named)
    edges, *_ = connect(
        tables.edges, ends, (sources, targets), len(overlay), options.read_as(reading), warnings
    )
    return Overlay(base, added if len(added) else None, edges)


def _weight_column(base: Graph, tables: Tables) -> str | None:
    """The graph's own, where the added edges have it. Otherwise they may say `weight`."""
    if (stored := base.weight_column) is None:
        return None
    (found,) = match_columns(tables.edges.names, [stored])
    return found or (stored if stored.lower() == "none" else None)
