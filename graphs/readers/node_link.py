"""Node-link JSON, as NetworkX, d3 and this server's own API write it."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from attendant.core.errors import GraphError, first_line, quote
from attendant.graphs.arrays import TEXT, Indices
from attendant.graphs.cells import as_text
from attendant.graphs.nouns import names_ids
from attendant.graphs.options import GraphOptions, SizeLimits
from attendant.graphs.readers.records import TableBuilder
from attendant.graphs.readers.source import GraphFile
from attendant.graphs.schema import GraphSchema, as_type_name, match_type
from attendant.graphs.tables import EXACT_ID_KEYS, Table, Tables, known_column, known_endpoints

LISTS = {"nodes", "edges", "links"}
MAX_GROUPS = 500


def read_node_link(source: GraphFile) -> Tables:
    def unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
        if len(fields := dict(pairs)) < len(pairs):
            keys = [key for key, _ in pairs]
            repeated = next(
                key for key, first in zip(keys, [*fields, None], strict=False) if key != first
            )
            raise source.fault(f"repeats the key {quote(repeated)} in one object")
        return fields

    try:
        document = json.loads(source.text(), object_pairs_hook=unique)
        if not isinstance(document, dict) or not LISTS & document.keys():
            raise source.fault('is JSON, but no graph: it needs "nodes" and "edges" or "links"')
        if "adjacency" in document or {"edges", "links"} <= document.keys():
            raise source.fault('should list its edges once, under "edges" or "links"')
        unread = [
            key
            for key, value in document.items()
            if key not in LISTS and isinstance(value, list) and value
        ]
        if unread and len(document.keys() & LISTS) < 2:
            raise source.fault(
                f'has the list {quote(unread[0])}; name its lists "nodes" and "edges"'
            )
        directed = document.get("directed")
        if not isinstance(directed, bool | None):
            raise source.fault('should have true or false for "directed"')
        edges = document.get("edges", document.get("links"))
        return node_link_tables(
            document.get("nodes"), edges, directed, source.name, source.options, source.limits
        )
    except RecursionError:
        raise source.fault("is nested too deeply") from None
    except ValueError as error:
        raise source.fault(f"is not valid JSON: {first_line(error)}") from None


def node_link_tables(
    nodes: object,
    edges: object,
    directed: bool | None,
    name: str,
    options: GraphOptions,
    limits: SizeLimits,
) -> Tables:
    """Make tables from parsed JSON lists of nodes and edges. `name` is for error messages."""
    if type_names := _type_names(options) or (not options.reading and _stated_types(nodes, edges)):
        return _typed_tables(nodes or [], edges or [], type_names, directed, name, options, limits)
    edge_table = _edge_table([] if edges is None else edges, directed, name, limits, options)
    if nodes is None:
        return Tables([], [edge_table])
    table = _node_table(nodes, name, limits)
    if table.cells["id"].null_count < len(table) or not len(table):
        return Tables([table], [edge_table], whole_graph=True)
    return _without_ids(table, edge_table, edges, options)


def _type_names(options: GraphOptions) -> list[str]:
    """Return the node and edge types that the lists may mix: a schema's, or the options'."""
    schema = options.reading.graph_schema if options.reading else GraphSchema()
    if schema.node_types or len(schema.edge_types) > 1:
        return [*schema.type_names, *(kind.name for kind in schema.edge_types)]
    given = {each for each in (options.source_type, options.target_type) if isinstance(each, str)}
    return sorted(given) if len(given) > 1 else []


def _stated_types(nodes: Any, edges: Any) -> list[str]:
    """Return the types that a new graph's entries state. `type` alone may be just a column."""
    if not (
        isinstance(nodes, list) and isinstance(edges, list) and edges and isinstance(edges[0], dict)
    ):
        return []
    if "edge_type" not in edges[0] and known_endpoints(list(edges[0])):
        return []
    types = [node.get("type") if isinstance(node, dict) else None for node in nodes]
    if (
        not all(isinstance(name, str) and name == as_type_name(name) for name in types)
        or len(set(types)) < 2
    ):
        return []
    stated = (edge.get("edge_type") for edge in edges if isinstance(edge, dict))
    return sorted({name for name in (*types, *stated) if isinstance(name, str)})[:MAX_GROUPS]


def _typed_tables(
    nodes: object,
    edges: object,
    type_names: list[str],
    directed: bool | None,
    name: str,
    options: GraphOptions,
    limits: SizeLimits,
) -> Tables:
    """Make a table of each group of entries that state one type, or else have the same fields."""
    node_tables = []
    for type_name, numbers, group in _groups(nodes, "type", type_names, f"the nodes of {name}"):
        table = _node_table(group, name, limits)
        if table.cells["id"].null_count == len(table) and len(table.names) > 1:
            table = replace(table, cells=table.cells.drop_columns(["id"]))
        node_tables.append(replace(table, type_name=type_name, numbers=numbers))
    edge_tables = [
        replace(
            _edge_table(group, directed, name, limits, options), type_name=kind, numbers=numbers
        )
        for kind, numbers, group in _groups(edges, "edge_type", type_names, f"the edges of {name}")
    ]
    return Tables(node_tables, edge_tables)


def _groups(
    entries: object, key: str, type_names: list[str], subject: str
) -> Iterator[tuple[str, Indices, list[object]]]:
    """Yield each group's stated type if it has one, its entries' numbers, and the entries."""
    if not isinstance(entries, list):
        raise GraphError(f"{subject} should be a list")
    match = cache(partial(match_type, type_names))
    groups: dict[tuple[str, frozenset[str]], dict[int, object]] = {}
    for number, entry in enumerate(entries, 1):
        fields = entry if isinstance(entry, dict) else {}
        if stated := isinstance(fields.get(key), str) and match(fields[key]):
            entry = {name: value for name, value in fields.items() if name != key}
        elif key == "edge_type" and key in fields:
            raise GraphError(
                f"{subject} have the edge_type {quote(fields[key])}, which the graph lacks"
            )
        groups.setdefault((stated or "", frozenset(() if stated else fields)), {})[number] = entry
        if len(groups) > MAX_GROUPS:
            raise GraphError(f"{subject} differ too much in their fields; give each its {key}")
    for (stated, _), group in groups.items():
        yield stated, np.array(list(group)), list(group.values())


def _node_table(nodes: object, name: str, limits: SizeLimits) -> Table:
    if not isinstance(nodes, list):
        raise GraphError(f"the nodes of {name} should be a list")
    records = TableBuilder(name, "node", limits)
    for number, node in enumerate(nodes, 1):
        record = node if isinstance(node, dict) else {"id": node}
        if isinstance(record.get("id"), dict):
            raise GraphError(f"node {number} of {name} has an object for its id; use text")
        records.add(record)
    return records.table()


def _edge_table(
    edges: object, directed: bool | None, name: str, limits: SizeLimits, options: GraphOptions
) -> Table:
    if not isinstance(edges, list):
        raise GraphError(f"the edges of {name} should be a list")
    records = TableBuilder(name, "edge", limits)
    for number, edge in enumerate(edges, 1):
        if isinstance(edge, list) and len(edge) in (2, 3):
            edge = dict(zip(("source", "target", "weight"), edge, strict=False))
        if not isinstance(edge, dict):
            raise GraphError(
                f'edge {number} of {name} should be ["a", "b"] or {{"source": "a", "target": "b"}}'
            )
        records.add(edge)
    table = records.table(directed)
    named_otherwise = table.cells.drop_columns(["source", "target"])
    names = named_otherwise.column_names
    kinds = options.reading.graph_schema.edge_types if options.reading else ()
    is_known = known_endpoints(names) or any(set(kind.ends) <= set(names) for kind in kinds)
    has_ends = is_known or sum(map(names_ids, names)) > 1 or options.source_column
    if table.cells["source"].null_count == len(table) > 0 and has_ends:
        return replace(table, cells=named_otherwise)
    return table


def _without_ids(nodes: Table, edges: Table, listed: object, options: GraphOptions) -> Tables:
    """Handle nodes without `id`: edges then give positions, as in d3, or another column has ids."""
    cells = nodes.cells.drop_columns(["id"])
    first = listed[0] if isinstance(listed, list) and listed else [0]
    end = first.get("source") if isinstance(first, dict) else first[0]
    chosen = options.id_column or options.source_column or options.target_column
    if type(end) is not int or chosen or known_column(cells.column_names, EXACT_ID_KEYS):
        if not cells.num_columns:
            raise GraphError(f"the nodes of {nodes.name} have no id", code="missing_id")
        return Tables([replace(nodes, cells=cells)], [edges])
    ids = pa.array(range(len(nodes))).cast(TEXT)
    if "name" in cells.column_names and len(as_text(cells["name"]).drop_null().unique()) == len(
        nodes
    ):
        ids, cells = as_text(cells["name"]), cells.drop_columns(["name"])
    positions = edges.cells
    try:
        for place, end in enumerate(("source", "target")):
            positions = positions.set_column(place, end, positions[end].cast(pa.int64()))
    except pa.ArrowInvalid:
        raise GraphError(
            f"the nodes of {nodes.name} have no id, so each edge needs two positions"
        ) from None
    nodes = replace(
        nodes,
        cells=pa.table({"id": ids} | dict(zip(cells.column_names, cells.columns, strict=True))),
    )
    return Tables([nodes], [replace(edges, cells=positions)], whole_graph=True, positional=True)
