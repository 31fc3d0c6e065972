"""Check a table of nodes and a table of edges against each other, and make them a graph."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from attendant.core.errors import GraphError, quote
from attendant.core.warnings import Warnings
from attendant.graphs.arrays import TEXT, Cells, Indices, mask_of, positions_of, whole
from attendant.graphs.columns import find_column, match_columns
from attendant.graphs.edges import connect
from attendant.graphs.graph import Graph
from attendant.graphs.nodes import Nodes
from attendant.graphs.options import EdgeReading, GraphOptions, SizeLimits
from attendant.graphs.roles import ID_KEYS, end_columns, id_columns, known_column
from attendant.graphs.tables import Table, Tables
from attendant.graphs.terms import as_text

PROBED_EDGES = 1000
PROBED_COLUMNS = 50
TOTALS = ("total", "totals", "grand total", "sum", "summe", "gesamt")


def assemble(
    tables: Tables, options: GraphOptions, limits: SizeLimits, warnings: Warnings
) -> Graph:
    limits.check(nodes=len(tables.nodes or ()), edges=len(tables.edges))
    ends = ("source", "target") if tables.positional else end_columns(tables.edges, options)
    if tables.positional:
        assert tables.nodes is not None
        nodes = _without_ids(tables.nodes, "id")
        positions = _checked_positions(tables.edges, ends, len(nodes))
    else:
        nodes, positions = _join(tables, ends, options, warnings)
    if not len(nodes):
        raise GraphError("the graph has no nodes", code="empty_graph")
    limits.check(nodes=len(nodes))
    if tables.whole_graph and options.id_column is not None:
        nodes = _renamed(nodes, find_column(["id", *nodes.names], options.id_column, "id_column"))
    edges, directed, unused = connect(tables.edges, ends, positions, len(nodes), options, warnings)
    if (last := nodes.id_of(len(nodes) - 1)).casefold() in TOTALS and not edges[[-1]].nnz:
        warnings.add(
            "suspect_node",
            f"the last row, {quote(last)}, counts as a node; remove it if it is a sum",
        )
    weights = options.weight_column
    if weights is not None and weights.lower() != "none":
        weights = find_column(tables.edges.names, weights, "weight_column")
    graph = Graph(
        nodes.with_types(options.column_types), edges, directed, None, weights, tuple(unused)
    )
    return graph if options.graph_column is None else _divided(graph, options.graph_column)


def check_read_as(stored: Graph, reading: EdgeReading) -> None:
    """A stored graph has lost the direction, the count or the weights of its edges for good."""
    needed = []
    if reading.directed and not stored.directed:
        needed.append("directed=true")
    is_counted = (stored.weight_column or "").lower() == "none"
    if not (reading.weighted or is_counted or (stored.edges.data == 1).all()):
        needed.append("weight_column=none")
    if reading.weight_column and stored.weight_column is None:
        (dropped,) = match_columns(stored.unused_edge_columns, [reading.weight_column])
        needed += [f"weight_column={dropped}"] if dropped else []
    if needed:
        raise GraphError(
            "the graph was stored otherwise than the model takes its edges; store it again with "
            f"{' and '.join(needed)}, or send it with the request",
            param="graph",
            code="other_edge_reading",
        )


def filled(table: Table, column: str, meaning: str) -> Cells:
    """A column as text, which may have no gap."""
    cells = whole(as_text(table.cells[column]))
    if cells.null_count:
        row = int(mask_of(cells.is_null()).argmax())
        raise GraphError(
            f"{table.where(row)} has no {meaning} (the column {quote(column)} is empty there)",
            code="missing_id",
        )
    return cells


def distinct_nodes(table: Table, column: str, options: GraphOptions, warnings: Warnings) -> Nodes:
    ids = filled(table, column, "id")
    first = positions_of(pc.index_in(ids, ids))
    repeats = np.flatnonzero(first != np.arange(len(ids)))
    if not len(repeats):
        return _without_ids(table, column)
    differ = np.zeros(len(repeats), bool)
    for cells in table.cells.columns:
        later, earlier = (cells.take(rows).to_pylist() for rows in (repeats, first[repeats]))
        differ |= [repr(one) != repr(other) for one, other in zip(later, earlier, strict=True)]
    if differ.any() and options.on_duplicate == "error":
        row = repeats[differ.argmax()]
        raise GraphError(
            f"{table.where(row)} repeats the id {quote(ids[row])} of {table.where(first[row])} "
            "with different values; correct it, or set on_duplicate=first",
            param="on_duplicate",
            code="duplicate_node",
        )
    for code, count, fate in (
        ("repeated_nodes", (~differ).sum(), "identical node rows were merged"),
        ("conflicting_nodes", differ.sum(), "node rows that repeat an id were left out"),
    ):
        if count:
            warnings.add(code, f"{fate}: {count:,}")
    return _without_ids(table.keep(first == np.arange(len(ids))), column)


def _join(
    tables: Tables, ends: tuple[str, str], options: GraphOptions, warnings: Warnings
) -> tuple[Nodes, tuple[Indices, Indices]]:
    edges, count = tables.edges, len(tables.edges)
    both = [filled(edges, ends[0], "source"), filled(edges, ends[1], "target")]
    named = pa.concat_arrays(_in_one_notation(both, warnings) if tables.nodes is None else both)
    if tables.nodes is None:
        nodes = Nodes(pa.array([], TEXT), pa.table({}))
    else:
        column = "id" if tables.whole_graph else _id_column(tables.nodes, named, options)
        nodes = distinct_nodes(tables.nodes, column, options, warnings)
    found = positions_of(pc.index_in(named, nodes.ids))
    if (found < 0).any():
        # Row by row, so that new nodes are listed as the file first names them.
        lacking = np.flatnonzero((found < 0).reshape(2, -1).T)
        lacking = lacking // 2 + lacking % 2 * count
        if tables.nodes is not None and options.on_missing_node == "error":
            raise GraphError(
                f"{edges.where(lacking[0] % count)} names the node {quote(named[lacking[0]])}, "
                "which is not among the nodes' ids; correct it or id_column, "
                "or set on_missing_node=add",
                param="on_missing_node",
                code="missing_node",
            )
        new = named.take(lacking).dictionary_encode()
        found = found.copy()
        found[lacking] = len(nodes) + np.asarray(new.indices)
        nodes = _extended(nodes, new.dictionary)
        if tables.nodes is not None:
            warnings.add(
                "added_nodes", f"nodes that only edges name were added: {len(new.dictionary):,}"
            )
    return nodes, (found[:count], found[count:])


def _in_one_notation(ends: list[Cells], warnings: Warnings) -> list[Cells]:
    """pandas writes `7.0` in a column that once had a gap, and `7` in the column beside it."""

    def is_all(cells: Cells, pattern: str) -> bool:
        return all(pc.all(pc.match_substring_regex(c, pattern)).as_py() for c in (cells[:1], cells))

    for place, cells in enumerate(ends):
        if is_all(cells, r"^\d+\.0$") and is_all(ends[1 - place], r"^\d+$"):
            warnings.add("whole_ids", f"ids such as {quote(cells[0])} were read without their '.0'")
            return [pc.replace_substring(end, ".0", "") for end in ends]
    return ends


def _id_column(table: Table, named: Cells, options: GraphOptions) -> str:
    """Of the columns that may hold the ids, the one that holds most of what the edges name."""
    likely, probe = id_columns(table, options), named[:PROBED_EDGES]
    if options.id_column is not None or (len(likely) == 1 and known_column(likely, ID_KEYS[:2])):
        return likely[0]

    def held(name: str) -> int:
        cells = table.cells[name]
        if cells.type.num_fields:
            return 0
        return int(mask_of(pc.is_in(probe, whole(as_text(cells)))).sum())

    if held(best := max(likely, key=held)):
        return best
    others = (name for name in table.names[:PROBED_COLUMNS] if held(name) == len(probe) > 0)
    return next((name for name in others if len(table.cells[name].unique()) == len(table)), best)


def _without_ids(table: Table, column: str) -> Nodes:
    cells = table.cells.drop_columns([column]).combine_chunks()
    return Nodes(filled(table, column, "id"), cells, table.decimal_comma)


def _extended(nodes: Nodes, ids: Cells) -> Nodes:
    columns = {
        name: pa.concat_arrays([whole(cells), pa.nulls(len(ids), cells.type)])
        for name, cells in zip(nodes.names, nodes.table.columns, strict=True)
    }
    return replace(nodes, ids=pa.concat_arrays([nodes.ids, ids]), table=pa.table(columns))


def _checked_positions(edges: Table, ends: tuple[str, str], count: int) -> tuple[Indices, Indices]:
    sources, targets = (positions_of(edges.cells[end]) for end in ends)
    for positions in (sources, targets):
        if (outside := (positions < 0) | (positions >= count)).any():
            row = int(outside.argmax())
            raise GraphError(
                f"{edges.where(row)} names the node {positions[row]}, "
                f"but the {count:,} nodes are numbered from 0 to {count - 1}",
                code="missing_node",
            )
    return sources, targets


def _renamed(nodes: Nodes, column: str) -> Nodes:
    """The same nodes, known by another column than the one that the file's edges use."""
    if column == "id":
        return nodes
    renamed = _without_ids(Table(nodes.table, "the nodes", "node"), column)
    if len(renamed.ids.unique()) < len(renamed):
        raise GraphError(
            f"the column {quote(column)} repeats a value, so it cannot be the id", param="id_column"
        )
    return renamed


def _divided(graph: Graph, wanted: str) -> Graph:
    graph = replace(graph, graph_column=find_column(graph.nodes.names, wanted, "graph_column"))
    _, owners = graph.members()
    targets, sources = graph.edges.nonzero()
    if (crossing := owners[sources] != owners[targets]).any():
        ends = (quote(graph.nodes.id_of(end[crossing.argmax()])) for end in (sources, targets))
        raise GraphError(
            f"an edge joins the nodes {' and '.join(ends)}, which belong to different graphs",
            param="graph_column",
        )
    return graph
