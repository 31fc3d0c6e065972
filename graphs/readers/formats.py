"""The formats, each with how its content begins. A file's name plays no part."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from attendant.graphs.readers import (
    gexf,
    gml,
    graphml,
    matrix_market,
    node_link,
    npz,
    parquet,
)
from attendant.graphs.readers.source import Source
from attendant.graphs.readers.xml import root_tag
from attendant.graphs.tables import Table, Tables


@dataclass(frozen=True)
class Format:
    pattern: str
    read: Callable[[Source], Table | Tables]


@dataclass(frozen=True)
class BinaryFormat(Format):
    size: Callable[[Source], int]
    """In bytes, once unpacked."""


def _read_xml(source: Source) -> Tables:
    if (read := XML_ROOTS.get(root_tag(source))) is None:
        raise source.no_graph("; it is other XML, or HTML")
    return read(source)


def _refuse(source: Source) -> Tables:
    raise source.no_graph()


XML_ROOTS = {"graphml": graphml.read_graphml, "gexf": gexf.read_gexf}
BINARY_FORMATS = (
    BinaryFormat(r"PAR1[\x00-\x08\x15\x19]", parquet.read_parquet, parquet.unpacked_size),
    BinaryFormat(r"PK(\x03\x04|\x05\x06)", npz.read_npz, npz.unpacked_size),
)
TEXT_FORMATS = (
    Format(r"(?i)\A%%MatrixMarket", matrix_market.read_matrix_market),
    # Text that would otherwise pass for a table: a page, PDF, PostScript, RTF, Graphviz, Pajek.
    Format(
        r"(?i)\A(<(!doctype )?html|%PDF-|%!PS|\{\\rtf|\*vertices\s++\d"
        r'|(strict\s++)?(di)?graph\s*+(\w++|"[^"\n]*+")?\s*+\{)',
        _refuse,
    ),
    Format(r"\A<(\?xml|!|(\w+:)?(graphml|gexf)[\s>])", _read_xml),
    Format(r'\A(\{\s*("|\}|\Z)|\[\s*[\[{\]])', node_link.read_node_link),
    Format(gml.OPENING, gml.read_gml),
)


def format_of(source: Source) -> Format | None:
    """None for a table in text."""
    texts = (known for known in TEXT_FORMATS if re.search(known.pattern, source.start))
    return _binary_format(source) or next(texts, None)


def unpacked_size(source: Source) -> int:
    known = _binary_format(source)
    return known.size(source) if known else source.path.stat().st_size


def _binary_format(source: Source) -> BinaryFormat | None:
    found = (known for known in BINARY_FORMATS if re.match(known.pattern.encode(), source.head))
    return next(found, None)
