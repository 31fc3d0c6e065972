"""Neo4j's exports through APOC: one CSV, or JSON lines. Labels become types of node."""

import json
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from attendant.core.errors import GraphError, first_line
from attendant.graphs.arrays import TEXT, Cells, mask_of, unchunked
from attendant.graphs.readers.headers import first_row
from attendant.graphs.readers.records import TableBuilder
from attendant.graphs.readers.source import GraphFile
from attendant.graphs.readers.xml import attribute_name
from attendant.graphs.schema import as_type_name
from attendant.graphs.tables import Table, Tables

JSON_LINES = r'\A\{\s*"type"\s*:\s*"(node|relationship)"'
RESERVED = ("id", "source", "target")
MAX_TYPES = 200


def from_table(table: Table) -> Tables | None:
    """Read `apoc.export.csv`'s table, if it is one: the nodes' columns, and then the edges'."""
    header = table.names if table.named else first_row(table)
    if header[:2] != ["_id", "_labels"] or "_start" not in header[:-2]:
        return None
    start = header.index("_start")
    table = table if table.named else table.keep(np.arange(len(table)) > 0)
    own = {0: "id", 1: "_type", start: "source", start + 1: "target", start + 2: "_type"}
    names = [own.get(at) or attribute_name(name, RESERVED) for at, name in enumerate(header)]
    is_node = mask_of(table.cells.column(0).is_valid())
    nodes, edges = (
        replace(
            part, cells=part.cells.select(at).rename_columns([names[i] for i in at]), named=True
        )
        for part, at in (
            (table.keep(is_node), range(start)),
            (table.keep(~is_node), range(start, len(names))),
        )
    )
    return _by_type(nodes, edges)


def read_json_lines(source: GraphFile) -> Tables:
    nodes, edges = (TableBuilder(source.name, unit, source.limits) for unit in ("node", "edge"))
    with source.utf8.open(encoding="utf-8") as stream:
        for number, line in enumerate(stream, 1):
            if line.isspace():
                continue
            try:
                entry = json.loads(line)
                given = entry.get("properties") or {}
                record = {attribute_name(name, RESERVED): given[name] for name in given}
                if entry["type"] == "node":
                    nodes.add(
                        record | {"id": entry["id"], "_type": ":".join(entry.get("labels", ()))}
                    )
                else:
                    ends = {"source": entry["start"]["id"], "target": entry["end"]["id"]}
                    edges.add(record | ends | {"_type": entry["label"]})
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
                fault = f"has no node or relationship on line {number}: {first_line(error)}"
                raise source.fault(fault) from None
    return _by_type(nodes.table(), edges.table())


def _by_type(nodes: Table, edges: Table) -> Tables:
    """Split the tables by their column `_type`. Neo4j's ids are one space for all labels."""
    node_tables = [replace(part, id_spaces={"id": "neo4j"}) for part in _split(nodes, "nodes")]
    spaces = dict.fromkeys(("source", "target"), "neo4j")
    edge_tables = [
        replace(part, id_spaces=spaces, directed=True) for part in _split(edges, "edges")
    ]
    return Tables(node_tables, edge_tables, whole_graph=True)


def _split(table: Table, default: str) -> Iterator[Table]:
    if not len(table):
        return
    labels: Cells = unchunked(table.cells["_type"]).cast(TEXT).fill_null(default)
    # A node with several labels has the type of its first.
    types = pc.list_element(pc.split_pattern(pc.utf8_ltrim(labels, ":"), ":"), 0)
    if len(distinct := types.unique()) > MAX_TYPES:
        raise GraphError(f"{table.name} has more than {MAX_TYPES} types of {default}")
    for name in distinct:
        part = table.keep(mask_of(pc.equal(types, name)))
        filled = [
            column
            for column in part.names
            if column in RESERVED
            or (column != "_type" and part.cells[column].null_count < len(part))
        ]
        yield replace(part, cells=part.cells.select(filled), type_name=as_type_name(str(name)))
