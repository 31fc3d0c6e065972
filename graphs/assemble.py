"""Turn a reader's tables into a `Graph`, or into an addition to one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
from scipy.sparse import csr_array

from attendant.core.errors import GraphError, quote, quote_all
from attendant.core.warnings import Warnings
from attendant.graphs.arrays import Indices, positions_of
from attendant.graphs.attributes import Attributes, Nodes, concat_edge_tables
from attendant.graphs.columns import find_column, match_columns
from attendant.graphs.edges import list_edges
from attendant.graphs.graph import Graph
from attendant.graphs.join import join_tables, without_ids
from attendant.graphs.options import EdgeReading, GraphOptions, SizeLimits
from attendant.graphs.overlay import Overlay
from attendant.graphs.schema import PLAIN_EDGES, EdgeType, GraphSchema, NodeType
from attendant.graphs.schema_inference import TypedTables, assign_types, options_for
from attendant.graphs.tables import Table, Tables

TOTALS = ("total", "totals", "grand total", "sum", "summe", "gesamt")

Options = TypeVar("Options", bound=GraphOptions)


def assemble(
    tables: Tables, options: GraphOptions, limits: SizeLimits, warnings: Warnings
) -> Graph:
    limits.check(nodes=sum(map(len, tables.nodes)), edges=sum(map(len, tables.edges)))
    if tables.positional:
        (node_table,), (edge_table,) = tables.nodes, tables.edges
        known = options.reading.graph_schema.edge_types if options.reading else ()
        kind = EdgeType(name=known[0].name if known else PLAIN_EDGES, ends=("source", "target"))
        typed, nodes = TypedTables([], [(edge_table, kind)]), without_ids(node_table, "id")
        positions = [_checked_positions(edge_table, kind.ends, len(nodes))]
    else:
        typed = assign_types(tables, options, warnings)
        nodes, positions = join_tables(typed, None, options, warnings)
    if not len(nodes):
        raise GraphError("the graph has no nodes", code="empty_graph")
    limits.check(nodes=len(nodes), columns=len(nodes.names))
    if tables.whole_graph and options.id_column is not None and not nodes.type_names:
        nodes = _with_id_column(
            nodes, find_column(["id", *nodes.names], options.id_column, "id_column")
        )
    graph = _with_edges(nodes, len(nodes), typed, positions, options, warnings)
    if (last := nodes.id_of(len(nodes) - 1)).casefold() in TOTALS and not graph.edges[[-1]].nnz:
        warnings.add(
            "suspect_node",
            f"the last row, {quote(last)}, counts as a node; remove it if it is a sum",
        )
    graph = graph.with_types(options.column_types)
    return (
        graph if options.graph_column is None else _with_graph_column(graph, options.graph_column)
    )


def addition_options(base: Graph, options: Options, reading: EdgeReading | None = None) -> Options:
    """Return options with which tables are read as `base` was, and as a model's `reading` says."""
    for name in ("directed", "graph_column", "column_types", "source_type", "target_type"):
        if getattr(options, name) not in (None, getattr(base, name, None)):
            raise GraphError(
                f"{name} was settled when the graph was stored; leave it out", param=name
            )
    own = EdgeReading(
        directed=base.directed,
        weighted=reading is None or reading.weighted,
        single_loops=reading is not None and reading.single_loops,
        weight_column=base.weight_column or (reading.weight_column if reading else None),
        graph_schema=base.schema,
    )
    return options.model_copy(update={"directed": base.directed}).read_as(own)


def assemble_addition(
    graph: Overlay, tables: Tables, options: GraphOptions, limits: SizeLimits, warnings: Warnings
) -> Graph:
    """Make what the tables add to `graph`, given `addition_options`. Repeats gain weight."""
    if tables.positional:
        raise GraphError("each added node needs an id", param="nodes", code="missing_id")
    typed = assign_types(tables, options, warnings)
    nodes, positions = join_tables(typed, graph, options, warnings)
    limits.check(nodes=len(graph) + len(nodes), columns=len(nodes.names))
    addition = _with_edges(nodes, len(graph) + len(nodes), typed, positions, options, warnings)
    present = {name for name in nodes.type_names if nodes.of_type(name).any()}
    of_others = [
        name
        for name in graph.base.nodes.names
        if graph.base.nodes.type_of_column(name) not in (None, *present)
    ]
    return replace(addition, nodes=nodes.with_columns(of_others), schema=graph.base.schema)


def with_columns_of(base: Graph, addition: Graph, warnings: Warnings) -> Graph:
    """Give appended nodes all of the graph's columns, and report those that differ."""
    kinds = {table.name: table.names for table in base.edge_tables}
    pairs: list[tuple[list[str], Attributes]] = [(base.nodes.names, addition.nodes)] * bool(
        len(addition.nodes)
    )
    pairs += [(kinds.get(t.name, []), t) for t in addition.edge_tables if len(t)]
    for names, part in pairs:
        found = match_columns(part.names, names)
        if lacking := [name for name, own in zip(names, found, strict=True) if own is None]:
            warnings.add(
                "missing_columns", f"what was appended has nothing in {quote_all(lacking)}"
            )
        if new := [name for name in part.names if name not in found]:
            raise GraphError(
                f"the graph has no column {quote(new[0])}; leave it out, or rename it to one of "
                f"{quote_all(base.column_names)}",
                code="missing_column",
            )
    tables = addition.edge_tables if base.edge_tables else ()
    return replace(
        addition, nodes=addition.nodes.with_columns(base.nodes.names), edge_tables=tables
    )


def check_edge_reading(stored: Graph, reading: EdgeReading) -> None:
    """Refuse a stored graph that was stored without the direction or weights that a model needs."""
    needed = []
    if reading.directed and not stored.directed:
        needed.append("directed=true")
    is_counted = (stored.weight_column or "").lower() == "none"
    if not (reading.weighted or is_counted or (stored.edges.data == 1).all()):
        needed.append("weight_column=none")
    if reading.weight_column and stored.weight_column is None:
        others = [name for kind in stored.schema.edge_types for name in kind.columns]
        (dropped,) = match_columns(others, [reading.weight_column])
        needed += [f"weight_column={dropped}"] if dropped else []
    if needed:
        raise GraphError(
            "the graph was stored otherwise than the model takes its edges; store it again with "
            f"{' and '.join(needed)}, or send it with the request",
            param="graph",
            code="other_edge_reading",
        )


def _with_edges(
    nodes: Nodes,
    count: int,
    typed: TypedTables,
    positions: Sequence[tuple[Indices, Indices]],
    options: GraphOptions,
    warnings: Warnings,
) -> Graph:
    """Make a graph of `nodes`, with the edges between `count` nodes that the tables list."""
    tables = [table for table, _ in typed.edges]
    listed = [
        list_edges(table, kind, ends, options_for(table, tables, options), warnings)
        for (table, kind), ends in zip(typed.edges, positions, strict=True)
    ]
    directed = options.directed
    if directed is None:
        directed = any(each.directed for each in listed)
    first, *rest = [each.adjacency(count, directed, warnings) for each in listed] or [
        csr_array((count, count), dtype=np.float32)
    ]
    weights = options.weight_column
    if weights is not None and weights.lower() != "none":
        weights = next(filter(None, (each.weight_column for each in listed)), None)
    graph = Graph(nodes, sum(rest, first), directed, weight_column=weights)
    kinds = {each.kind.name: each.kind for each in reversed(listed)}
    is_wanted = options.reading is not None and options.reading.graph_schema.edge_types
    if not (is_wanted or typed.node_types or len(kinds) > 1 or any(e.rows.names for e in listed)):
        return graph
    schema = GraphSchema(
        node_types=tuple(_with_own_columns(kind, nodes) for kind in typed.node_types),
        edge_types=tuple(kinds[name] for name in sorted(kinds)),
    )
    rows = sorted((each.rows for each in listed), key=lambda table: table.name)
    return replace(graph, edge_tables=concat_edge_tables(rows), schema=schema)


def _with_own_columns(kind: NodeType, nodes: Nodes) -> NodeType:
    own = (name for name in nodes.names if nodes.type_of_column(name) == kind.name)
    return kind.model_copy(update={"columns": tuple(name[len(kind.name) + 1 :] for name in own)})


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


def _with_id_column(nodes: Nodes, column: str) -> Nodes:
    """Replace the nodes' ids by the values of another column."""
    if column == "id":
        return nodes
    renamed = without_ids(Table(nodes.table, "the nodes", "node"), column)
    if len(renamed.ids.unique()) < len(renamed):
        raise GraphError(
            f"the column {quote(column)} repeats a value, so it cannot be the id", param="id_column"
        )
    return renamed


def _with_graph_column(graph: Graph, wanted: str) -> Graph:
    """Mark the graph as a batch of many, after checking that no edge joins two of them."""
    graph = replace(graph, graph_column=find_column(graph.nodes.names, wanted, "graph_column"))
    _, owners = graph.graph_membership()
    targets, sources = graph.edges.nonzero()
    if (crossing := owners[sources] != owners[targets]).any():
        ends = (quote(graph.nodes.id_of(end[crossing.argmax()])) for end in (sources, targets))
        raise GraphError(
            f"an edge joins the nodes {' and '.join(ends)}, which belong to different graphs",
            param="graph_column",
        )
    return graph
