"""Read a graph from one file, or from a table of nodes and a table of edges."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from attendant.core.errors import GraphError, quote
from attendant.core.warnings import Warnings
from attendant.graphs.assemble import assemble
from attendant.graphs.graph import Graph
from attendant.graphs.options import ReadOptions, SizeLimits
from attendant.graphs.readers.delimited import read_delimited
from attendant.graphs.readers.formats import format_of, unpacked_size
from attendant.graphs.readers.headers import name_edge_columns, name_node_columns
from attendant.graphs.readers.source import Source
from attendant.graphs.tables import Table, Tables

ROLES = ("file", "nodes", "edges")


@dataclass(frozen=True)
class File:
    path: Path
    name: str


@dataclass(frozen=True)
class Unpacked:
    """The files of one graph, not yet parsed."""

    sources: Mapping[str, Source]
    size: int

    def read(self) -> tuple[Graph, Warnings]:
        edges = self.sources.get("file") or self.sources["edges"]
        tables = _tables(edges, self.sources.get("nodes"))
        return assemble(tables, edges.options, edges.limits, edges.warnings), edges.warnings


def unpack(
    files: Mapping[str, File], options: ReadOptions, limits: SizeLimits, scratch: Path
) -> Unpacked:
    """`files` are by role. What is written to `scratch` has to stay until they are read."""
    if ("file" in files) == ("edges" in files):
        raise GraphError(
            "send a whole graph or an edge list as file, or two tables as nodes and edges",
            param="file",
        )
    sources, size, warnings = {}, 0, Warnings()
    for role, file in files.items():
        rows_are = "nodes" if role == "nodes" else "edges"
        source = Source(file.path, quote(file.name), scratch, options, limits, warnings, rows_are)
        sources[role] = source.unpacked(size)
        size += unpacked_size(sources[role])
        limits.check(size=size)
    return Unpacked(sources, size)


def _tables(edge_source: Source, node_source: Source | None) -> Tables:
    edges = _read(edge_source, narrowest=2)
    nodes = _read(node_source, narrowest=1) if node_source else None
    if isinstance(nodes, Tables):
        assert node_source is not None
        raise node_source.fault("holds a whole graph; send it alone, as file", "nodes")
    if isinstance(edges, Tables):
        if nodes is not None:
            raise edge_source.fault("holds a whole graph; send it alone, as file", "edges")
        return edges
    options, warnings = edge_source.options, edge_source.warnings
    edges = name_edge_columns(edges, nodes, options, warnings)
    if nodes is not None:
        nodes = name_node_columns(nodes, edges, options, warnings)
    return Tables(nodes, edges)


def _read(source: Source, narrowest: int) -> Table | Tables:
    known = format_of(source)
    return known.read(source) if known else read_delimited(source, narrowest)
