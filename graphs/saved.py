"""Save a graph to a folder, and open it again by memory-mapping its files."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from pydantic import BaseModel
from scipy.sparse import csr_array

from attendant.core.errors import NewerFormatError
from attendant.core.versions import STORED_GRAPH, check_version
from attendant.graphs.arrays import unchunked
from attendant.graphs.graph import Graph, Nodes
from attendant.graphs.options import GivenType

HEADER = "graph.json"
EDGE_ARRAYS = ("data", "indices", "indptr")


class _Header(BaseModel):
    format_version: int = STORED_GRAPH.current
    directed: bool
    graph_column: str | None
    decimal_comma: bool
    column_types: dict[str, GivenType] = {}
    weight_column: str | None = None
    unused_edge_columns: tuple[str, ...] = ()


def save_graph(graph: Graph, folder: Path) -> None:
    nodes = graph.nodes
    for name, table in (("ids", pa.table({"id": nodes.ids})), ("columns", nodes.table)):
        with pa.ipc.new_file(str(folder / f"{name}.arrow"), table.schema) as writer:
            writer.write_table(table)
    for name in EDGE_ARRAYS:
        np.save(folder / f"edges_{name}.npy", getattr(graph.edges, name))
    header = _Header(
        directed=graph.directed,
        graph_column=graph.graph_column,
        decimal_comma=nodes.decimal_comma,
        column_types=dict(nodes.types),
        weight_column=graph.weight_column,
        unused_edge_columns=graph.unused_edge_columns,
    )
    (folder / HEADER).write_text(header.model_dump_json(), encoding="utf-8")


def open_graph(folder: Path) -> Graph:
    document = (folder / HEADER).read_bytes()
    check_version(STORED_GRAPH, document, "the stored graph", NewerFormatError)
    header = _Header.model_validate_json(document)
    ids, table = (
        pa.ipc.open_file(pa.memory_map(str(folder / f"{name}.arrow"))).read_all()
        for name in ("ids", "columns")
    )
    arrays = tuple(np.load(folder / f"edges_{name}.npy", mmap_mode="r") for name in EDGE_ARRAYS)
    edges = csr_array(arrays, shape=(len(ids), len(ids)))
    edges.has_canonical_format = True
    nodes = Nodes(unchunked(ids["id"]), table, header.decimal_comma, header.column_types)
    return Graph(
        nodes,
        edges,
        header.directed,
        header.graph_column,
        header.weight_column,
        header.unused_edge_columns,
    )
