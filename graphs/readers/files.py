"""Read a graph from one file, or from tables of nodes and edges.

The format is detected from the content, except SIF, which looks like any edge list. What matches
no format is delimited text.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from attendant.core.errors import GraphError, quote
from attendant.core.warnings import Warnings
from attendant.graphs.assemble import assemble
from attendant.graphs.graph import Graph
from attendant.graphs.options import ReadOptions, SizeLimits
from attendant.graphs.readers import (
    apoc,
    gexf,
    gml,
    graphml,
    matrix_market,
    molecules,
    node_link,
    npz,
    pajek,
    parquet,
    sif,
    xlsx,
)
from attendant.graphs.readers.adjacency_matrix import read_adjacency_matrix
from attendant.graphs.readers.delimited import read_delimited
from attendant.graphs.readers.headers import has_edge_header, name_edge_columns, name_node_columns
from attendant.graphs.readers.source import GraphFile
from attendant.graphs.readers.xml import root_tag
from attendant.graphs.schema import type_of_file
from attendant.graphs.tables import Table, Tables

EDGE_SHEETS = ("edges", "links", "relationships", "connections")

Contents = Table | Tables | list[Table]


@dataclass(frozen=True)
class FileFormat:
    """A regular expression for how a format's files begin, and the function that reads them."""

    pattern: str
    read: Callable[[GraphFile], Contents]


@dataclass(frozen=True)
class BinaryFormat(FileFormat):
    size: Callable[[GraphFile], int]
    """Returns the uncompressed size in bytes, so that a limit is checked before reading."""


def _read_xml(source: GraphFile) -> Tables:
    if (read := XML_ROOTS.get(root_tag(source))) is None:
        raise source.no_graph("; it is other XML, or HTML")
    return read(source)


def _read_zip(source: GraphFile) -> Contents:
    return xlsx.read_xlsx(source) if xlsx.is_workbook(source) else npz.read_npz(source)


def _refuse(source: GraphFile) -> Tables:
    raise source.no_graph()


_PICTURE_OR_PDF = re.compile(
    rb"%PDF-|\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0\0\0\0|\0...ftyp",
    re.S,
)
"""These are refused before they are decoded, which would advise to set an encoding."""
XML_ROOTS = {"graphml": graphml.read_graphml, "gexf": gexf.read_gexf}
BINARY_FORMATS = (
    BinaryFormat(r"PAR1[\x00-\x08\x15\x19]", parquet.read_parquet, parquet.unpacked_size),
    BinaryFormat(r"PK(\x03\x04|\x05\x06)", _read_zip, npz.unpacked_size),
)
TEXT_FORMATS = (
    FileFormat(r"(?i)\A%%MatrixMarket", matrix_market.read_matrix_market),
    # Text that would otherwise pass for a table: a page, PostScript, RTF, Graphviz.
    FileFormat(
        r"(?i)\A(<(!doctype )?html|%!PS|\{\\rtf"
        r'|(strict\s++)?(di)?graph\s*+(\w++|"[^"\n]*+")?\s*+\{)',
        _refuse,
    ),
    FileFormat(r"\A<(\?xml|!|(\w+:)?(graphml|gexf)[\s>])", _read_xml),
    FileFormat(pajek.OPENING, pajek.read_pajek),
    FileFormat(apoc.JSON_LINES, apoc.read_json_lines),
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
    """The files of one graph by role, decompressed but not parsed."""

    sources: Mapping[str, Sequence[GraphFile]]
    size: int
    """Their total in bytes."""

    @property
    def cost(self) -> int:
        """The size of a table that takes as long to read."""
        is_slow = self._first.options.smiles_column or b"smiles" in self._first.head.lower()
        return self.size * (molecules.COST if is_slow else 1)

    def read(self) -> tuple[Graph, Warnings]:
        first, (nodes, edges) = self._first, self._read_all()
        options, limits, warnings = first.options, first.limits, first.warnings
        match nodes + edges:
            case [Table() as table] if column := molecules.smiles_column(table, options):
                graph = molecules.read_molecules(table, column, options, limits, warnings)
                return graph, warnings
        if not edges:
            raise _wrong_roles()
        return assemble(self._tables(nodes, edges), options, limits, warnings), warnings

    def tables(self) -> tuple[Tables, Warnings]:
        """Read tables that add to a stored graph. They may be nodes alone."""
        return self._tables(*self._read_all()), self._first.warnings

    @property
    def _first(self) -> GraphFile:
        return next(source for sources in self.sources.values() for source in sources)

    def _read_all(self) -> tuple[list[Table | Tables], list[Table | Tables]]:
        found: dict[str, list[Table | Tables]] = {"nodes": [], "edges": []}
        is_alone = sum(map(len, self.sources.values())) == 1
        for role, sources in self.sources.items():
            for source in sources:
                parts = _read(source, narrowest=1 if role == "nodes" else 2)
                if isinstance(whole := parts[0], Tables) and (role == "nodes" or not is_alone):
                    if (
                        role == "nodes"
                        or whole.positional
                        or [t.names for t in whole.nodes] != [["id"]]
                    ):
                        raise source.fault("holds a whole graph; send it alone, as file", role)
                    name = type_of_file(source.file_name)  # Its nodes have no columns to lose.
                    parts = [replace(table, type_name=name) for table in whole.edges]
                for part in parts:
                    is_sheet = role == "file" and is_alone and len(parts) > 1
                    is_nodes = role == "nodes" or (is_sheet and not _is_edge_sheet(part))
                    found["nodes" if is_nodes else "edges"].append(part)
        return found["nodes"], found["edges"]

    def _tables(self, nodes: list[Table | Tables], edges: list[Table | Tables]) -> Tables:
        if edges and isinstance(edges[0], Tables):
            return edges[0]
        options, warnings = self._first.options, self._first.warnings
        node_tables, edge_tables = (
            [part for part in parts if isinstance(part, Table)] for parts in (nodes, edges)
        )
        if len(edge_tables) == 1 and not node_tables and (whole := apoc.from_table(edge_tables[0])):
            return whole
        if len(edge_tables) == 1 and (matrix := read_adjacency_matrix(edge_tables[0], options)):
            if not node_tables:
                return matrix
            edge_tables = list(matrix.edges)
        only = node_tables[0] if len(node_tables) == 1 else None
        edge_tables = [name_edge_columns(each, only, options, warnings) for each in edge_tables]
        first = next(iter(edge_tables), None)
        return Tables(
            [name_node_columns(t, first, options, warnings) for t in node_tables], edge_tables
        )


def unpack(
    files: Mapping[str, Sequence[File]], options: ReadOptions, limits: SizeLimits, scratch: Path
) -> UnpackedFiles:
    """Decompress files, keyed `file`, `nodes` or `edges`, into `scratch`. Keep it until `read`."""
    if not any(files.values()) or (files.get("file") and files.get("edges")):
        raise _wrong_roles()
    sources: dict[str, list[GraphFile]] = {}
    size, warnings = 0, Warnings()
    for role, file in ((key, each) for key in files for each in files[key]):
        rows_are = "nodes" if role == "nodes" else "edges"
        source = GraphFile(
            file.path, quote(file.name), scratch, options, limits, warnings, rows_are, file.name
        ).unpacked(size)
        sources.setdefault(role, []).append(source)
        binary = _binary_format(source)
        size += binary.size(source) if binary else source.path.stat().st_size
        limits.check(size=size)
    return UnpackedFiles(sources, size)


def _wrong_roles() -> GraphError:
    return GraphError(
        "send a whole graph or an edge list as file, or tables as nodes and edges", param="file"
    )


def _is_edge_sheet(sheet: Table | Tables) -> bool:
    assert isinstance(sheet, Table)
    return sheet.type_name.lower() in EDGE_SHEETS or has_edge_header(sheet)


def _read(source: GraphFile, narrowest: int) -> Sequence[Table | Tables]:
    """Read one file: a whole graph, a table, or a workbook's tables."""
    if _PICTURE_OR_PDF.match(source.head):
        raise source.no_graph()
    texts = (known for known in TEXT_FORMATS if re.search(known.pattern, source.start))
    if re.search(sif.FILE_NAME, source.file_name):
        found: Contents = sif.read_sif(source)
    elif known := _binary_format(source) or next(texts, None):
        found = known.read(source)
    else:
        found = read_delimited(source, narrowest)
    if isinstance(found, Table):
        found = replace(found, type_name=type_of_file(source.file_name))
    return found if isinstance(found, list) else [found]
