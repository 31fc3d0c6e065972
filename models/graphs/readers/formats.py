"""The formats, each with how its content begins. A file's name plays no part."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from attendant.models.graphs.readers import (
    gexf,
    gml,
    graphml,
    matrix_market,
    node_link,
    npz,
    parquet,
)
from attendant.models.graphs.readers.source import Source
from attendant.models.graphs.tables import Table, Tables


def _file_size(source: Source) -> int:
    return source.path.stat().st_size


@dataclass(frozen=True)
class Format:
    pattern: str
    read: Callable[[Source], Table | Tables]
    size: Callable[[Source], int] = _file_size
    """In bytes, once unpacked."""


def _other_xml(source: Source) -> Tables:
    raise source.fault("is XML or HTML, but neither GraphML nor GEXF")


FORMATS = {
    "Parquet": Format(r"\APAR1[\x00-\x08\x15\x19]", parquet.read_parquet, parquet.unpacked_size),
    "NPZ": Format(r"\APK(\x03\x04|\x05\x06)", npz.read_npz, npz.unpacked_size),
    "Matrix Market": Format(r"(?i)\A%%MatrixMarket", matrix_market.read_matrix_market),
    "GEXF": Format(r"(?s)\A(?=<).*?<(\w+:)?gexf[\s>]", gexf.read_gexf),
    "GraphML": Format(r"(?s)\A(?=<)(.*?<(\w+:)?graphml[\s>]|.*?<!ENTITY)", graphml.read_graphml),
    "XML": Format(r"(?i)\A<(\?xml|!|html)", _other_xml),
    "JSON": Format(r'\A(\{\s*("|\}|\Z)|\[\s*[\[{\]])', node_link.read_node_link),
    "GML": Format(gml.OPENING, gml.read_gml),
}


def format_of(source: Source) -> Format | None:
    """None for a table in text."""
    return next(
        (known for known in FORMATS.values() if re.search(known.pattern, source.start)), None
    )


def unpacked_size(source: Source) -> int:
    known = format_of(source)
    return known.size(source) if known else _file_size(source)
