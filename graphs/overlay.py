"""A graph with nodes and edges laid over it, appended or for one request, and never copied."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from attendant.core.errors import GraphError, quote, quote_all
from attendant.graphs.arrays import TEXT, Adjacency, Cells, Indices, Mask
from attendant.graphs.attributes import EdgeTable, Nodes, concat_edge_tables, concat_nodes
from attendant.graphs.graph import Flow, Graph, adjacency_of
from attendant.graphs.schema import split_ids, typed_ids


@dataclass(frozen=True, eq=False)
class Overlay:
    base: Graph
    additions: tuple[Graph, ...] = ()
    """Each has only new nodes, numbered after all earlier ones. Its edges may join any of them."""

    def __len__(self) -> int:
        return sum(len(part.nodes) for part in self.parts)

    @property
    def parts(self) -> tuple[Graph, ...]:
        return self.base, *self.additions

    @property
    def edge_tables(self) -> list[EdgeTable]:
        return [table for part in self.parts for table in part.edge_tables]

    def count_new_edges(self, addition: Graph) -> int:
        """Count the edges of an addition that this graph lacks. An undirected one counts once."""
        targets, sources = addition.edges.nonzero()
        is_new = self.base.directed | (sources <= targets)
        for part in self.parts:
            if (old := np.maximum(sources, targets) < part.edges.shape[0]).any():
                is_new[old] &= part.edges[targets[old], sources[old]] == 0
        return int(is_new.sum())

    def plus(self, addition: Graph) -> "Overlay":
        return Overlay(self.base, (*self.additions, addition))

    def merged(self) -> Graph:
        """Return one graph that has everything. With additions, that is a copy."""
        if not self.additions:
            return self.base
        return replace(
            self.base,
            nodes=concat_nodes([part.nodes for part in self.parts]),
            edges=self.edges_to(np.arange(len(self))),
            edge_tables=concat_edge_tables(self.edge_tables),
        )

    def edges_to(self, nodes: Indices, flow: Flow = "source_to_target") -> Adjacency:
        """Return the adjacency rows (incoming edges) of `nodes`, which must be sorted."""
        total = None
        for part in self.parts:
            edges = part.edges_for(flow)
            own = nodes[: np.searchsorted(nodes, edges.shape[0])]
            rows = edges if len(own) == edges.shape[0] else edges[own]
            if self.additions:
                starts = np.pad(rows.indptr, (0, len(nodes) - len(own)), "edge")
                rows = csr_array((rows.data, rows.indices, starts), (len(nodes), len(self)))
            total = rows if total is None else total + rows
        return total

    def node_parts(self) -> Iterator[tuple[int, Nodes]]:
        """Yield the nodes of each part that has some, with the index of the first."""
        firsts = accumulate((len(part.nodes) for part in self.parts), initial=0)
        return ((first, p.nodes) for first, p in zip(firsts, self.parts, strict=False) if p.nodes)

    def ids(self, nodes: Indices | None = None) -> Cells:
        """Return the ids of `nodes`, by default of all. In a typed graph they are `TYPE:ID`."""
        parts = [part.ids for _, part in self.node_parts()]
        if nodes is None:
            return parts[0] if len(parts) == 1 else pa.concat_arrays(parts)
        places, taken = [], []
        for first, part in self.node_parts():
            places.append(np.flatnonzero((first <= nodes) & (nodes < first + len(part))))
            taken.append(part.ids.take(nodes[places[-1]] - first))
        return pa.concat_arrays(taken).take(np.argsort(np.concatenate(places)))

    def names(self, nodes: Indices | None = None) -> tuple[Cells, Cells | None]:
        """Return the ids of `nodes` as the user wrote them, and their types if there are any."""
        ids = self.ids(nodes)
        return split_ids(ids)[::-1] if self.base.schema.node_types else (ids, None)

    def of_type(self, name: str | None) -> Mask:
        return np.concatenate([part.of_type(name) for _, part in self.node_parts()])

    def locate(self, ids: Cells) -> Indices:
        """Return the index of each id, or -1 for an unknown one."""
        found = np.full(len(ids), -1)
        for first, part in self.node_parts():
            own = part.locate(ids)
            found = np.where(own < 0, found, own + first)
        return found

    def find(self, ids: Sequence[str], param: str, types: Sequence[str] = ()) -> Indices:
        """Return the index of each id that the request field `param` gives.

        In a typed graph an id is `TYPE:ID`, or else exactly one of `types` (by default all) has it.
        """
        cells, types = pa.array(ids, TEXT), types or self.base.schema.type_names
        found = self.locate(cells)
        if types:
            own = np.array([self.locate(typed_ids(name, cells)) for name in types])
            if (is_shared := (own >= 0).sum(0) > 1).any():
                place = int(is_shared.argmax())
                holders = [name for name, at in zip(types, own[:, place], strict=True) if at >= 0]
                example = f"{holders[0]}:{ids[place]}"
                raise GraphError(
                    f"{param} names the node {quote(ids[place])}, which each of "
                    f"{quote_all(holders)} has; give its type, as in {quote(example)}",
                    param=param,
                    code="ambiguous_type",
                )
            found = np.where(own.max(0) < 0, found, own.max(0))
        if (found < 0).any():
            among = f" among {quote_all(types)}" if types else ""
            raise GraphError(
                f"{param} names the node {quote(ids[int(found.argmin())])}, "
                f"which the graph lacks{among}",
                param=param,
                code="missing_node",
            )
        return found

    def fingerprint(self, added: int) -> str:
        """A hash of the base graph and the ids of the first `added` nodes after it."""
        if not added:
            return self.base.fingerprint
        ids = self.ids(np.arange(len(self.base.nodes), len(self))[:added]).to_pylist()
        return hashlib.sha256(ascii([self.base.fingerprint, ids]).encode()).hexdigest()

    @cached_property
    def views(self) -> dict[object, "Overlay"]:
        """A cache for graphs that are derived from this one, and last as long as it does."""
        return {}


def join_additions(additions: Sequence[Graph]) -> Graph:
    """Make one addition of several consecutive ones."""
    entries = [each.edges.tocoo() for each in additions]
    sources, targets, weights = (
        np.concatenate([getattr(each, name) for each in entries]) for name in ("col", "row", "data")
    )
    return replace(
        additions[0],
        nodes=concat_nodes([each.nodes for each in additions]),
        edges=adjacency_of(sources, targets, weights, entries[-1].shape[0]),
        edge_tables=concat_edge_tables([t for each in additions for t in each.edge_tables]),
    )
