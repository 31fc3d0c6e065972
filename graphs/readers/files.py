"""Read a graph from one file, or from a node table and an edge table.

The format is detected from the content, never the name. What matches none is delimited text.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from attendant.core.errors import GraphError, quote
from attendant.core.warnings import Warnings
from attendant.graphs.assemble import assemble
from attendant.graphs.graph import Graph
from attendant.graphs.options import ReadOptions, SizeLimits
from attendant.graphs.readers import gexf, gml, graphml, matrix_market, node_link, npz, parquet
from attendant.graphs.readers.delimited import read_delimited
from attendant.graphs.readers.headers import name_edge_columns, name_node_columns
from attendant.graphs.readers.source import GraphFile
from attendant.graphs.readers.xml import root_tag
from attendant.graphs.tables import Table, Tables


@dataclass(frozen=True)
class FileFormat:
    """A regular expression for how a format's files begin, and the function that reads them."""

    pattern: str
    read: Callable[[GraphFile], Table | Tables]


@dataclass(frozen=True)
class BinaryFormat(FileFormat):
    size: Callable[[GraphFile], int]
    """Returns the uncompressed size in bytes, so that a limit is checked before reading."""


def _read_xml(source: GraphFile) -> Tables:
    if (read := XML_ROOTS.get(root_tag(source))) is None:
        raise source.no_graph("; it is other XML, or HTML")
    return read(source)


def _refuse(source: GraphFile) -> Tables:
    raise source.no_graph()


XML_ROOTS = {"graphml": graphml.read_graphml, "gexf": gexf.read_gexf}
BINARY_FORMATS = (
    BinaryFormat(r"PAR1[\x00-\x08\x15\x19]", parquet.read_parquet, parquet.unpacked_size),
    BinaryFormat(r"PK(\x03\x04|\x05\x06)", npz.read_npz, npz.unpacked_size),
)
TEXT_FORMATS = (
    FileFormat(r"(?i)\A%%MatrixMarket", matrix_market.read_matrix_market),
    # Text that would otherwise pass for a table: a page, PDF, PostScript, RTF, Graphviz, Pajek.
    FileFormat(
        r"(?i)\A(<(!doctype )?html|%PDF-|%!PS|\{\\rtf|\*vertices\s++\d"
        r'|(strict\s++)?(di)?graph\s*+(\w++|"[^"\n]*+")?\s*+\{)',
        _refuse,
    ),
    FileFormat(r"\A<(\?xml|!|(\w+:)?(graphml|gexf)[\s>])", _read_xml),
    FileFormat(r'\A(\{\s*("|\}|\Z)|\[\s*[\[{\]])', node_link.read_node_link),
    FileFormat(gml.OPENING, gml.read_gml),
)


def _binary_format(source: GraphFile) -> BinaryFormat | None:
    found = (known for known in BINARY_FORMATS if re.match(known.pattern.encode(), source.head))
    return next(found, None)


@dataclass(frozen=True)
class File:
    path: Path
    name: str


@dataclass(frozen=True)
class UnpackedFiles:
    """The files of one graph, decompressed but not parsed. `size` is their total in bytes."""

    sources: Mapping[str, GraphFile]
    size: int

    def read(self) -> tuple[Graph, Warnings]:
        edges = self.sources.get("file") or self.sources["edges"]
        tables = _tables(edges, self.sources.get("nodes"))
        return assemble(tables, edges.options, edges.limits, edges.warnings), edges.warnings


def unpack(
    files: Mapping[str, File], options: ReadOptions, limits: SizeLimits, scratch: Path
) -> UnpackedFiles:
    """Decompress files, keyed `file`, `nodes` or `edges`, into `scratch`. Keep it until `read`."""
    if ("file" in files) == ("edges" in files):
        raise GraphError(
            "send a whole graph or an edge list as file, or two tables as nodes and edges",
            param="file",
        )
    sources, size, warnings = {}, 0, Warnings()
    for role, file in files.items():
        rows_are = "nodes" if role == "nodes" else "edges"
        source = GraphFile(
            file.path, quote(file.name), scratch, options, limits, warnings, rows_are
        )
        sources[role] = source = source.unpacked(size)
        binary = _binary_format(source)
        size += binary.size(source) if binary else source.path.stat().st_size
        limits.check(size=size)
    return UnpackedFiles(sources, size)


def _tables(edge_source: GraphFile, node_source: GraphFile | None) -> Tables:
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


def _read(source: GraphFile, narrowest: int) -> Table | Tables:
    texts = (known for known in TEXT_FORMATS if re.search(known.pattern, source.start))
    known = _binary_format(source) or next(texts, None)
    return known.read(source) if known else read_delimited(source, narrowest)
