"""Save a graph to a folder, and open it again by memory-mapping its files."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel
from scipy.sparse import coo_array, csr_array

from attendant.core.errors import NewerFormatError
from attendant.core.versions import STORED_GRAPH, check_version
from attendant.graphs.arrays import unchunked
from attendant.graphs.attributes import EdgeTable, Nodes
from attendant.graphs.graph import Graph
from attendant.graphs.options import GivenType
from attendant.graphs.schema import GraphSchema

HEADER = "graph.json"
ORDER = "order.npy"
CSR_ARRAYS = ("data", "indices", "indptr")
COO_ARRAYS = ("data", "row", "col")
"""For an addition, whose files must not grow with the number of nodes before it."""
ROW_ARRAYS = ("sources", "targets", "weights")


class _EdgeTableHeader(BaseModel):
    name: str
    decimal_comma: bool
    types: dict[str, GivenType]


class _Header(BaseModel):
    format_version: int = STORED_GRAPH.current
    directed: bool
    graph_column: str | None
    decimal_comma: bool
    column_types: dict[str, GivenType] = {}
    weight_column: str | None = None
    graph_schema: GraphSchema = GraphSchema()
    edge_tables: list[_EdgeTableHeader] = []
    molecules: bool = False
    earlier_nodes: int = 0
    """If this is an addition to another graph, the number of nodes there."""


def save_graph(graph: Graph, folder: Path) -> None:
    nodes, earlier = graph.nodes, graph.edges.shape[0] - len(graph.nodes)
    _save_table(folder / "ids.arrow", pa.table({"id": nodes.ids}))
    _save_table(folder / "columns.arrow", nodes.table)
    np.save(folder / ORDER, nodes.order)
    edges = graph.edges.tocoo() if earlier else graph.edges
    for name in COO_ARRAYS if earlier else CSR_ARRAYS:
        np.save(folder / f"edges_{name}.npy", getattr(edges, name))
    for number, table in enumerate(graph.edge_tables):
        _save_table(folder / f"table_{number}.arrow", table.table)
        for name in ROW_ARRAYS:
            np.save(folder / f"table_{number}_{name}.npy", getattr(table, name))
    header = _Header(
        directed=graph.directed,
        graph_column=graph.graph_column,
        decimal_comma=nodes.decimal_comma,
        column_types=dict(nodes.types),
        weight_column=graph.weight_column,
        graph_schema=graph.schema,
        edge_tables=[_EdgeTableHeader.model_validate(vars(table)) for table in graph.edge_tables],
        molecules=graph.molecules,
        earlier_nodes=earlier,
    )
    (folder / HEADER).write_text(header.model_dump_json(), encoding="utf-8")


def open_graph(folder: Path) -> Graph:
    document = (folder / HEADER).read_bytes()
    check_version(STORED_GRAPH, document, "the stored graph", NewerFormatError)
    header = _Header.model_validate_json(document)

    def mapped(name: str) -> Any:
        return np.load(folder / f"{name}.npy", mmap_mode="r")

    nodes = Nodes(
        ids=unchunked(_open_table(folder / "ids.arrow")["id"]),
        table=_open_table(folder / "columns.arrow"),
        decimal_comma=header.decimal_comma,
        types=header.column_types,
        type_names=header.graph_schema.type_names,
    )
    if (folder / ORDER).exists():  # Version 1 has none, and sorts its ids when it needs to.
        vars(nodes)["order"] = mapped("order")
    shape = (header.earlier_nodes + len(nodes),) * 2
    if header.earlier_nodes:
        weights, *ends = (mapped(f"edges_{name}") for name in COO_ARRAYS)
        edges = coo_array((weights, tuple(ends)), shape).tocsr()
    else:
        edges = csr_array(tuple(mapped(f"edges_{name}") for name in CSR_ARRAYS), shape)
        edges.has_canonical_format = True
    tables = tuple(
        EdgeTable(
            table=_open_table(folder / f"table_{number}.arrow"),
            **{name: mapped(f"table_{number}_{name}") for name in ROW_ARRAYS},
            **dict(table),
        )
        for number, table in enumerate(header.edge_tables)
    )
    return Graph(
        nodes,
        edges,
        header.directed,
        header.graph_column,
        header.weight_column,
        tables,
        header.graph_schema,
        header.molecules,
    )


def _save_table(file: Path, table: pa.Table) -> None:
    with pa.ipc.new_file(str(file), table.schema) as writer:
        writer.write_table(table)


def _open_table(file: Path) -> pa.Table:
    return pa.ipc.open_file(pa.memory_map(str(file))).read_all()
