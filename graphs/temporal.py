"""Order a graph in time, so that nothing later than a node informs its prediction."""

from dataclasses import replace

import numpy as np

from attendant.core.errors import GraphError, quote
from attendant.core.validation import Frozen
from attendant.graphs.arrays import Doubles, Floats, Indices
from attendant.graphs.attributes import Attributes, EdgeTable
from attendant.graphs.cells import parse_numbers
from attendant.graphs.columns import columns_ending_in, find_column, match_columns
from attendant.graphs.dates import day_order, parse_dates
from attendant.graphs.graph import Graph, adjacency_of
from attendant.graphs.overlay import Overlay


class TimeColumn(Frozen):
    name: str
    is_date: bool
    day_first: bool | None = None


class TimeOrder(Frozen):
    """The columns that date a graph's nodes and edges."""

    node_type: str | None
    """The type whose nodes are predicted. Nodes of other types count as always there."""
    nodes: TimeColumn | None
    """Without it, a node's time is that of its last edge."""
    edges: tuple[TimeColumn, ...]


def find_time_order(graph: Graph, wanted: str, node_type: str | None) -> TimeOrder:
    """Find the column that `split_time` names. Edges may have theirs under any one date column."""
    named = columns_ending_in(graph.column_names, wanted)
    if not named or match_columns(graph.column_names, [wanted]) != [None]:
        named.insert(0, find_column(graph.column_names, wanted, "split_time"))
    own = [
        name
        for name in named
        if name in graph.nodes.names and node_type in (None, graph.nodes.type_of_column(name))
    ]
    edges = []
    for table in graph.edge_tables:
        dates = [column.name for column in table.columns if column.type == "date"]
        names = [name for name in named if name in table.names] or dates * (len(dates) == 1)
        edges += [_time_column(table, name) for name in names[:1]]
    if not own and not any(column.name in named for column in edges):
        fault = f"split_time should be a column of {quote(node_type)}, or of the edges"
        raise GraphError(fault, param="split_time")
    nodes = _time_column(graph.nodes, own[0]) if own else None
    is_date = nodes.is_date if nodes else next(c.is_date for c in edges if c.name in named)
    alike = tuple(column for column in edges if column.is_date == is_date)
    return TimeOrder(node_type=node_type, nodes=nodes, edges=alike)


def node_times(graph: Graph, order: TimeOrder) -> Doubles:
    """Return each node's time. It is NaN where the column is empty, and -inf for other types."""
    times = np.full(len(graph.nodes), -np.inf)
    if order.nodes is not None:
        times = _times(graph.nodes, order.nodes)
    for table in () if order.nodes else graph.edge_tables:
        for ends in (table.sources, table.targets):
            np.fmax.at(times, ends, _own_times(table, order))
    return np.where(graph.nodes.of_type(order.node_type), times, -np.inf)


def edge_times(graph: Graph, order: TimeOrder) -> list[tuple[EdgeTable, Doubles]]:
    """Date each edge: by its column, or else by the later of its ends' own times."""
    of_nodes = np.full(len(graph.nodes), -np.inf)
    if order.nodes is not None:
        of_nodes = np.nan_to_num(node_times(graph, order), nan=np.inf, neginf=-np.inf)
    dated = []
    for table in graph.edge_rows():
        own, later = (
            _own_times(table, order),
            np.maximum(of_nodes[table.sources], of_nodes[table.targets]),
        )
        dated.append((table, np.where(np.isnan(own), later, own)))
    return dated


def causal_graph(graph: Graph, order: TimeOrder) -> Graph:
    """Hide each edge from an end that is earlier, and let no message pass back in time.

    A node without a time counts as the latest of all.
    """
    times = np.nan_to_num(node_times(graph, order), nan=np.inf, neginf=-np.inf)
    parts: list[tuple[Indices, Indices, Floats]] = []
    tables = []
    for table, dates in edge_times(graph, order):
        shown = {}
        for key, own, other in (
            ("sources", table.sources, table.targets),
            ("targets", table.targets, table.sources),
        ):
            is_known = dates <= times[own]
            passes = is_known & (times[other] <= times[own])
            parts.append((other[passes], own[passes], table.weights[passes]))
            shown[key] = np.where(is_known, own, ~own).astype(np.int32)
        tables.append(replace(table, sources=shown["sources"], targets=shown["targets"]))
    sources, targets, weights = map(np.concatenate, zip(*parts, strict=True))
    edges = adjacency_of(sources, targets, weights, len(times))
    edges.eliminate_zeros()
    return replace(graph, edges=edges, edge_tables=tuple(tables) if graph.edge_tables else ())


def causal_view(graph: Overlay, order: TimeOrder) -> Overlay:
    """`causal_graph` for inference. It takes a pass over the whole graph, so it is cached."""
    if order not in graph.views:
        graph.views[order] = Overlay(causal_graph(graph.merged(), order))
    return graph.views[order]


def _time_column(rows: Attributes, name: str) -> TimeColumn:
    if rows.column(name).type != "date":
        column = TimeColumn(name=name, is_date=False)
    else:
        day_first, doubtful = day_order(rows.table[name])
        if doubtful is not None:
            raise GraphError(
                f"the dates in {quote(name)} do not show whether the day or the month comes "
                "first; write them as 2021-03-31",
                param="split_time",
                code="ambiguous_dates",
            )
        column = TimeColumn(name=name, is_date=True, day_first=day_first)
    _times(rows, column)
    return column


def _own_times(table: EdgeTable, order: TimeOrder) -> Doubles:
    for column in order.edges:
        if match_columns(table.names, [column.name]) != [None]:
            return _times(table, column)
    return np.full(len(table), np.nan)


def _times(rows: Attributes, column: TimeColumn) -> Doubles:
    cells = rows.table[find_column(rows.names, column.name, "split_time")]
    if column.is_date:
        times, wrong = parse_dates(cells, column.day_first)
    else:
        times, wrong = parse_numbers(cells, rows.decimal_comma)
    if wrong.any():
        row = int(wrong.argmax())
        raise GraphError(
            f"{rows.describe(row)} has {quote(cells[row].as_py())} in the column "
            f"{quote(column.name)}, which should hold dates or numbers",
            param="split_time",
            code="invalid_feature",
        )
    return times
