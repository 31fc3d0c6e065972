"""Order a graph in time, so that nothing later than a node informs its prediction."""

from dataclasses import replace

import numpy as np

from attendant.core.errors import GraphError, quote, quote_all
from attendant.core.validation import Frozen
from attendant.core.warnings import Warnings
from attendant.graphs.arrays import Doubles, Floats, Indices
from attendant.graphs.attributes import Attributes, EdgeTable
from attendant.graphs.cells import parse_numbers
from attendant.graphs.columns import columns_ending_in, find_column, match_columns
from attendant.graphs.dates import day_order, parse_dates, unix_time_unit
from attendant.graphs.graph import Graph, adjacency_of
from attendant.graphs.nouns import names_ids
from attendant.graphs.overlay import Overlay

FEW_PAST_EDGES = 0.1


class TimeColumn(Frozen):
    name: str
    is_date: bool
    day_first: bool | None = None
    per_second: int | None = None
    """For Unix times, their units in a second."""

    @property
    def is_absolute(self) -> bool:
        return self.is_date or self.per_second is not None


class TimeOrder(Frozen):
    """The columns that date a graph's nodes and edges. Of several, a row's latest counts."""

    node_type: str | None
    """The type whose nodes are predicted."""
    nodes: tuple[TimeColumn, ...]
    """Without one, such a node's time is that of its last edge."""
    other_nodes: tuple[TimeColumn, ...]
    """Those of other types. A type without one counts as always there."""
    edges: tuple[TimeColumn, ...]


def find_time_order(graph: Graph, wanted: str, node_type: str | None) -> TimeOrder:
    """Find the column that `split_time` names, and those of the other tables.

    A table is dated by its column of that name, or else by all of its dates and Unix times.
    """
    nodes, named = graph.nodes, columns_ending_in(graph.column_names, wanted)
    if not named or match_columns(graph.column_names, [wanted]) != [None]:
        named.insert(0, find_column(graph.column_names, wanted, "split_time"))
    own = [n for n in named if n in nodes.names and node_type in (None, nodes.type_of_column(n))]
    given = [_time_column(nodes, name) for name in own]
    given += [_time_column(t, name) for t in graph.edge_tables for name in named if name in t.names]
    if not given:
        fault = f"split_time should be a column of {quote(node_type)}, or of the edges"
        raise GraphError(fault, param="split_time")

    def columns_of(rows: Attributes, names: list[str]) -> list[TimeColumn]:
        chosen = [name for name in names if name in named]
        chosen = chosen or [n for n in names if given[0].is_absolute and _holds_times(rows, n)]
        found = (_time_column(rows, name) for name in chosen)
        return [column for column in found if column.is_absolute == given[0].is_absolute]

    others = [
        column
        for name in (nodes.type_names if node_type else ())
        if name != node_type
        for column in columns_of(nodes, [n for n in nodes.names if nodes.type_of_column(n) == name])
    ]
    edges = [column for table in graph.edge_tables for column in columns_of(table, table.names)]
    return TimeOrder(
        node_type=node_type,
        nodes=tuple(given[: len(own)]),
        other_nodes=tuple(others),
        edges=tuple(edges),
    )


def warn_of_times(graph: Graph, order: TimeOrder, warnings: Warnings) -> None:
    """Report where `causal_graph` cannot hide the future, and where it hides nearly everything."""
    dated = {column.name for column in order.edges}
    if undated := [t.name for t in graph.edge_tables if t.names and dated.isdisjoint(t.names)]:
        warnings.add(
            "undated_edges",
            f"no column dates {quote_all(undated)}, so each counts as there once both its ends "
            "are; if one does, give it the name in split_time, or the scores may be too good",
        )
    types, tables = graph.nodes.of_type(order.node_type), graph.edge_rows()
    if not order.nodes and any((types[t.sources] & types[t.targets]).any() for t in tables):
        warnings.add(
            "undated_nodes",
            "the nodes have no time of their own, so each sees its own edges, but not what its "
            "neighbours did; to use that too, name a column of the nodes in split_time",
        )
    times = _with_undated_last(node_times(graph, order))
    is_seen = [
        d <= np.maximum(times[t.sources], times[t.targets]) for t, d in edge_times(graph, order)
    ]
    if graph.edge_count and np.concatenate(is_seen).mean() < FEW_PAST_EDGES:
        warnings.add(
            "later_edges",
            "most edges are later than their nodes, so they are not used; set split_time to the "
            "column that says when each label was decided",
        )


def node_times(graph: Graph, order: TimeOrder) -> Doubles:
    """Return each node's time. It is NaN where a column is empty, and -inf if there is none."""
    times = _listed_times(graph, order)
    if order.nodes:
        return times
    last = np.full(len(times), -np.inf)
    for table in graph.edge_tables:
        dates = _own_times(table, order)
        for ends in (table.sources, table.targets):
            np.fmax.at(last, ends, dates)
    return np.where(graph.nodes.of_type(order.node_type), last, times)


def edge_times(graph: Graph, order: TimeOrder) -> list[tuple[EdgeTable, Doubles]]:
    """Date each edge: by its column, or else by the later of its ends' own times."""
    of_nodes = _with_undated_last(_listed_times(graph, order))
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

    A node whose time is that of its last edge sends nothing, since whether its message arrived
    would tell of its future.
    """
    times = _with_undated_last(node_times(graph, order))
    sends = ~graph.nodes.of_type(order.node_type) | bool(order.nodes)
    parts: list[tuple[Indices, Indices, Floats]] = []
    tables = []
    for table, dates in edge_times(graph, order):
        shown = {}
        for key, own, other in (
            ("sources", table.sources, table.targets),
            ("targets", table.targets, table.sources),
        ):
            is_known = dates <= times[own]
            passes = is_known & sends[other] & (times[other] <= times[own])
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
        per_second = unix_time_unit(parse_numbers(rows.table[name], rows.decimal_comma)[0])
        column = TimeColumn(name=name, is_date=False, per_second=per_second)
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


def _holds_times(rows: Attributes, name: str) -> bool:
    if (kind := rows.column(name).type) != "number":
        return kind == "date"
    numbers = parse_numbers(rows.table[name], rows.decimal_comma)[0]
    return not names_ids(name) and unix_time_unit(numbers) is not None


def _listed_times(graph: Graph, order: TimeOrder) -> Doubles:
    nodes = graph.nodes
    times, is_dated = np.full(len(nodes), np.nan), np.zeros(len(nodes), bool)
    for column in (*order.nodes, *order.other_nodes):
        times = np.fmax(times, _times(nodes, column))
        is_dated |= nodes.of_type(nodes.type_of_column(column.name))
    return np.where(is_dated, times, -np.inf)


def _with_undated_last(times: Doubles) -> Doubles:
    return np.where(np.isnan(times), np.inf, times)


def _own_times(table: EdgeTable, order: TimeOrder) -> Doubles:
    times = np.full(len(table), np.nan)
    for column in order.edges:
        if match_columns(table.names, [column.name]) != [None]:
            times = np.fmax(times, _times(table, column))
    return times


def _times(rows: Attributes, column: TimeColumn) -> Doubles:
    cells = rows.table[find_column(rows.names, column.name, "split_time")]
    if column.is_date:
        times, wrong = parse_dates(cells, column.day_first)
    else:
        times, wrong = parse_numbers(cells, rows.decimal_comma)
        times = times / (column.per_second or 1)
    if wrong.any():
        row = int(wrong.argmax())
        raise GraphError(
            f"{rows.describe(row)} has {quote(cells[row].as_py())} in the column "
            f"{quote(column.name)}, which should hold dates or numbers",
            param="split_time",
            code="invalid_feature",
        )
    return times
