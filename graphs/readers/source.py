"""The file that a reader is given: decompressed, and converted to UTF-8 on demand."""

import gzip
import re
import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Self

from attendant.core.errors import GraphError, first_line
from attendant.core.text import WESTERN, assumed, encoding_of, is_unicode, legacy_declared
from attendant.core.warnings import Warnings
from attendant.graphs.options import ReadOptions, SizeLimits

BLOCK_BYTES = 2**20
HEAD_BYTES = 4096
START_CHARACTERS = 2**16
FORMAT_NAMES = (
    "CSV, TSV, xlsx, an edge list, Parquet, GraphML, GEXF, GML, JSON, Pajek, SIF, Matrix Market "
    "or NPZ"
)
_XML_DECLARATION = re.compile(rb"<\?xml\s[^>]*encoding\s*=\s*['\"]([\w.-]+)")


@dataclass(frozen=True)
class GraphFile:
    """One of the user's files, with the options and limits for reading it."""

    path: Path
    name: str
    """The file's name in error messages."""
    scratch: Path
    options: ReadOptions
    limits: SizeLimits
    warnings: Warnings
    rows_are: str = "edges"
    """Which limit the rows of a table count against: `edges` or `nodes`."""
    file_name: str = ""

    @cached_property
    def head(self) -> bytes:
        with self.path.open("rb") as stream:
            return stream.read(HEAD_BYTES)

    @cached_property
    def start(self) -> str:
        """The beginning of the text, without leading white space, to detect the format by."""
        with self.utf8.open(encoding="utf-8") as stream:
            while (block := stream.read(HEAD_BYTES)).isspace():
                pass
            return (block + stream.read(START_CHARACTERS)).lstrip()

    def fault(self, message: str, param: str | None = None) -> GraphError:
        return GraphError(f"{self.name} {message}", param=param, code="unreadable_file")

    def no_graph(self, advice: str = "") -> GraphError:
        return self.fault(f"is not a graph in a format that is read here: {FORMAT_NAMES}{advice}")

    def check_rows(self, count: int) -> None:
        self.limits.check(**{self.rows_are: count})

    def unpacked(self, already: int) -> Self:
        """Decompress a gzip file. Other files have used `already` bytes of the upload limit."""
        if not self.head.startswith(b"\x1f\x8b"):
            return self
        try:
            with (
                gzip.open(self.path) as packed,
                NamedTemporaryFile(dir=self.scratch, delete=False) as plain,
            ):
                while block := packed.read(BLOCK_BYTES):
                    self.limits.check(size=already + plain.tell() + len(block))
                    plain.write(block)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise self.fault(f"is a damaged gzip file: {first_line(error)}") from None
        return replace(self, path=Path(plain.name))

    @cached_property
    def utf8(self) -> Path:
        """A copy in UTF-8, with no byte order mark, and with lines that end in a line feed."""
        declaration = _XML_DECLARATION.match(self.head)
        declared = legacy_declared(declaration[1]) if declaration else ()
        given = self.options.encoding
        encoding = encoding_of(b"" if given else self.path.read_bytes(), given, declared or WESTERN)
        is_known = bool(given or declared) or is_unicode(encoding)
        try:
            with (
                self.path.open(encoding=encoding) as original,
                NamedTemporaryFile(
                    "w", encoding="utf-8", dir=self.scratch, delete=False, newline=""
                ) as copy,
            ):
                block = original.read(BLOCK_BYTES).removeprefix("\ufeff")
                while block:
                    if "\0" in block:
                        raise self.no_graph()
                    if not is_known and not block.isascii():
                        self.warnings.append(assumed(self.name, encoding, block))
                        is_known = True
                    copy.write(block)
                    block = original.read(BLOCK_BYTES)
        except UnicodeError:
            if given:
                raise self.fault(f"is not valid {encoding}; set encoding", "encoding") from None
            raise self.no_graph("; if it is text, set encoding") from None
        return Path(copy.name)

    def text(self) -> str:
        return self.utf8.read_text(encoding="utf-8")
