"""Node-link JSON, as NetworkX, d3 and this server's own API write it."""

import json
from dataclasses import replace

import pyarrow as pa

from attendant.core.errors import GraphError, first_line, quote
from attendant.graphs.arrays import TEXT
from attendant.graphs.cells import as_text
from attendant.graphs.options import GraphOptions, SizeLimits
from attendant.graphs.readers.records import TableBuilder
from attendant.graphs.readers.source import GraphFile
from attendant.graphs.tables import EXACT_ID_KEYS, Table, Tables, known_column, known_endpoints

LISTS = {"nodes", "edges", "links"}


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
    edge_table = _edge_table([] if edges is None else edges, directed, name, limits)
    if nodes is None:
        return Tables(None, edge_table)
    table = _node_table(nodes, name, limits)
    if table.cells["id"].null_count < len(table) or not len(table):
        return Tables(table, edge_table, whole_graph=True)
    return _without_ids(table, edge_table, edges, options)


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


def _edge_table(edges: object, directed: bool | None, name: str, limits: SizeLimits) -> Table:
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
    if table.cells["source"].null_count == len(table) > 0 and known_endpoints(
        named_otherwise.column_names
    ):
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
        return Tables(replace(nodes, cells=cells), edges)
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
    return Tables(nodes, replace(edges, cells=positions), whole_graph=True, positional=True)
