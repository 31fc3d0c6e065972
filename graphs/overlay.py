"""Add nodes and edges to a graph for one request, without copying the graph."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from attendant.core.errors import GraphError, quote
from attendant.core.warnings import Warnings
from attendant.graphs.arrays import TEXT, Adjacency, Cells, Indices
from attendant.graphs.assemble import build_adjacency, distinct_nodes, required_column
from attendant.graphs.columns import match_columns
from attendant.graphs.graph import Flow, Graph, Nodes, orient_edges
from attendant.graphs.options import EdgeReading, GraphOptions
from attendant.graphs.tables import Tables, endpoint_columns


@dataclass(frozen=True, eq=False)
class Overlay:
    """A base graph with optional added nodes and edges. Added nodes are numbered after its own."""

    base: Graph
    added: Nodes | None = None
    added_edges: Adjacency | None = None

    def __len__(self) -> int:
        return len(self.base.nodes) + len(self.added or ())

    def edges_to(self, nodes: Indices) -> Adjacency:
        """Return the adjacency rows (incoming edges) of `nodes`, which must be sorted."""
        old = nodes[: np.searchsorted(nodes, len(self.base.nodes))]
        rows = self.base.edges if len(old) == len(self.base.nodes) else self.base.edges[old]
        if self.added_edges is None:
            return rows
        starts = np.pad(rows.indptr, (0, len(nodes) - len(old)), "edge")
        widened = csr_array((rows.data, rows.indices, starts), (len(nodes), len(self)))
        return widened + self.added_edges[nodes]

    def oriented(self, flow: Flow) -> "Overlay":
        """Return this graph with its edges pointing the way that messages pass under `flow`."""
        base, added = self.base, self.added_edges
        if flow == "source_to_target":
            return self
        added = None if added is None else orient_edges(added, base.directed, flow)
        return Overlay(replace(base, edges=base.edges_for(flow)), self.added, added)

    def ids(self, nodes: Indices) -> list[str]:
        old = nodes < len(self.base.nodes)
        ids = np.empty(len(nodes), object)
        ids[old] = self.base.nodes.ids.take(nodes[old]).to_pylist()
        if self.added is not None:
            ids[~old] = self.added.ids.take(nodes[~old] - len(self.base.nodes)).to_pylist()
        return list(ids)

    def all_ids(self) -> Cells:
        ids = self.base.nodes.ids
        return ids if self.added is None else pa.concat_arrays([ids, self.added.ids])

    def find(self, ids: Sequence[str], param: str) -> Indices:
        """Return the index of each id. An unknown id is an error in the request field `param`."""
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


def make_overlay(
    base: Graph, tables: Tables, warnings: Warnings, reading: EdgeReading | None = None
) -> Overlay:
    """Add the tables' nodes and edges to `base`. An edge that it already has gains weight."""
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
    overlay, ends = Overlay(base, added), endpoint_columns(tables.edges, options)
    named: list[Cells] = [required_column(tables.edges, end, end) for end in ends]
    sources, targets = (overlay.find(ids.to_pylist(), "add.edges") for ids in named)
    edges, *_ = build_adjacency(
        tables.edges, ends, (sources, targets), len(overlay), options.read_as(reading), warnings
    )
    return Overlay(base, added if len(added) else None, edges)


def _weight_column(base: Graph, tables: Tables) -> str | None:
    """Return the base graph's weight column if the added edges have it too."""
    if (stored := base.weight_column) is None:
        return None
    (found,) = match_columns(tables.edges.names, [stored])
    return found or (stored if stored.lower() == "none" else None)
