"""Opens stored graphs with what was appended to them, and appends more.

An append is a blob of its own, committed by creating the next numbered record, which only one
writer can. As in a log-structured merge tree, it absorbs the latest parts that are not much larger,
so a graph has few parts, and each row is rewritten only a few times.
"""

import threading
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from attendant.core.errors import ConflictError, DamagedError, GraphError, quote
from attendant.core.warnings import Warnings
from attendant.graphs.assemble import assemble_addition, with_columns_of
from attendant.graphs.features.encode import check_cells
from attendant.graphs.graph import Graph
from attendant.graphs.options import GraphOptions, SizeLimits
from attendant.graphs.overlay import Overlay, join_additions
from attendant.graphs.saved import open_graph, save_graph
from attendant.graphs.tables import Tables
from attendant.service.store.records import AppendedPart, AppendRecord, GraphRecord, new_id
from attendant.service.store.scratch import scratch_root
from attendant.service.store.store import Store

CACHED_GRAPHS = 8
ATTEMPTS = 50
MERGED_BELOW = 2
"""An append absorbs the part before it if that is less than this many times its size."""


@dataclass(frozen=True)
class StoredGraph:
    record: GraphRecord
    last: AppendRecord | None
    graph: Overlay

    @property
    def parts(self) -> list[AppendedPart]:
        return self.last.parts if self.last else []


class StoredGraphs:
    """Keeps the graphs that were used last open. Its methods block."""

    def __init__(self) -> None:
        self._open: OrderedDict[tuple[str, str], StoredGraph] = OrderedDict()
        self._lock, self._appending = threading.Lock(), threading.Lock()

    def open(self, store: Store, graph_id: str) -> StoredGraph:
        """Reads the records each time, in case another replica deleted or appended to the graph."""
        record, key = store.graph(graph_id), (store.tenant, graph_id)
        known = self._open.get(key)
        last = store.last_append(graph_id, known.last if known else None)
        while known is None or known.last != last:
            try:
                known = _reopened(store, record, last, known)
            except (FileNotFoundError, DamagedError):
                store.graph(graph_id)  # Raises if it was deleted as we opened it.
                if (later := store.last_append(graph_id)) == last:
                    raise DamagedError(f"the graph {quote(graph_id)}") from None
                last = later
        with self._lock:
            self._open[key] = known
            self._open.move_to_end(key)
            if len(self._open) > CACHED_GRAPHS:
                self._open.popitem(last=False)
        return known

    def close(self, store: Store, graph_id: str) -> None:
        """A deleted file keeps its disk space while it is mapped."""
        with self._lock:
            self._open.pop((store.tenant, graph_id), None)

    def append(
        self, store: Store, graph_id: str, tables: Tables, options: GraphOptions, limits: SizeLimits
    ) -> tuple[AppendRecord, Warnings]:
        """Add all of the tables' rows, or none. `options` come from `addition_options`."""
        with self._appending:  # Only other replicas are left to race with.
            for _ in range(ATTEMPTS):
                stored, warnings = self.open(store, graph_id), Warnings()
                addition = _addition(stored, tables, options, limits, warnings)
                if record := _commit(store, stored, addition, limits):
                    return record, warnings
        raise ConflictError("other appends kept coming first; try again", code="append_conflict")


def open_blob(store: Store, blob: str) -> Graph:
    with store.blob(blob) as folder:
        return open_graph(folder)


def _reopened(
    store: Store, record: GraphRecord, last: AppendRecord | None, known: StoredGraph | None
) -> StoredGraph:
    """Open those of the graph's blobs that are not open yet."""
    blobs = [record.id, *(part.blob for part in (last.parts if last else ()))]
    opened = {}
    if known is not None:
        names = [record.id, *(part.blob for part in known.parts)]
        opened = dict(zip(names, known.graph.parts, strict=True))
    base, *additions = (opened.get(blob) or open_blob(store, blob) for blob in blobs)
    return StoredGraph(record, last, Overlay(base, tuple(additions)))


def _addition(
    stored: StoredGraph,
    tables: Tables,
    options: GraphOptions,
    limits: SizeLimits,
    warnings: Warnings,
) -> Graph:
    graph, record = stored.graph, stored.record
    if graph.base.graph_column is not None:
        raise GraphError("a batch of many graphs takes no appends; store the new ones on their own")
    addition = assemble_addition(graph, tables, options, limits, warnings)
    if not (len(addition.nodes) or addition.edges.nnz):
        raise GraphError("there are no nodes or edges to append", code="empty_graph")
    addition = with_columns_of(graph.base, addition, warnings)
    types = {column.name: column.type for column in (*record.columns, *record.edge_columns)}
    for earlier in (graph.base.nodes, *graph.base.edge_tables):
        for rows in filter(len, (addition.nodes, *addition.edge_tables)):
            check_cells(rows, earlier, types)
    return addition


def _commit(
    store: Store, stored: StoredGraph, addition: Graph, limits: SizeLimits
) -> AppendRecord | None:
    """Write the addition and its record. Return None if another append came first."""
    edge_count = (stored.last or stored.record).edge_count + stored.graph.count_new_edges(addition)
    limits.check(edges=edge_count)
    kept, size = list(stored.parts), len(addition.nodes) + addition.edges.nnz
    while kept and kept[-1].size < MERGED_BELOW * size:
        size += kept.pop().size
    record = AppendRecord(
        tenant=store.tenant,
        number=stored.last.number + 1 if stored.last else 1,
        parts=[*kept, AppendedPart(blob=new_id("append"), size=size)],
        node_count=len(stored.graph) + len(addition.nodes),
        edge_count=edge_count,
    )
    with TemporaryDirectory(dir=scratch_root()) as scratch:
        (folder := Path(scratch, "part")).mkdir()
        save_graph(join_additions([*stored.graph.additions[len(kept) :], addition]), folder)
        if not store.add_append(stored.record.id, record, folder):
            return None
    for part in stored.parts[len(kept) :]:
        store.delete_blob(part.blob)
    return record
