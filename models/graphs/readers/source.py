"""A user's file, unpacked and turned into UTF-8 where a reader needs that."""

import codecs
import gzip
import json
import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Self

from attendant.models.errors import GraphError, first_line
from attendant.models.graphs.options import ReadOptions, SizeLimits
from attendant.models.notices import Notices

BLOCK_BYTES = 2**20
HEAD_BYTES = 4096
WINDOWS_ENCODING = "cp1252"


@dataclass(frozen=True)
class Source:
    path: Path
    name: str
    """What an error calls it."""
    scratch: Path
    options: ReadOptions
    limits: SizeLimits
    notices: Notices
    rows_are: str = "edges"
    """Or `nodes`, if the file is a table."""

    @cached_property
    def head(self) -> bytes:
        with self.path.open("rb") as stream:
            return stream.read(HEAD_BYTES)

    @cached_property
    def start(self) -> str:
        """The first text, good enough to tell the format by."""
        return self.head.decode(json.detect_encoding(self.head), "replace").lstrip()

    def fault(self, message: str, param: str | None = None) -> GraphError:
        return GraphError(f"{self.name} {message}", param=param, code="unreadable_file")

    def check_rows(self, count: int) -> None:
        self.limits.check(**{self.rows_are: count})

    def unpacked(self, already: int) -> Self:
        """Without gzip. `already` bytes of the upload's limit are taken by other files."""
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

    def utf8(self) -> Path:
        """A copy in UTF-8, with no byte order mark, and with lines that end in a line feed."""
        encoding = self.options.encoding or json.detect_encoding(self.head)
        try:
            return self._recoded(encoding)
        except UnicodeError:
            if self.options.encoding or encoding != "utf-8":
                raise self.fault(f"is not valid {encoding}; set encoding", "encoding") from None
        self.notices.add(
            "assumed_encoding",
            f"{self.name} is not in UTF-8, and was read as {WINDOWS_ENCODING}; "
            "set encoding if it is in another",
        )
        return replace(
            self, options=self.options.model_copy(update={"encoding": WINDOWS_ENCODING})
        ).utf8()

    def text(self) -> str:
        return self.utf8().read_text(encoding="utf-8")

    def _recoded(self, encoding: str) -> Path:
        with (
            self.path.open(encoding=encoding) as original,
            NamedTemporaryFile(dir=self.scratch, delete=False) as copy,
        ):
            while block := original.read(BLOCK_BYTES).encode():
                if b"\0" in block:
                    raise self.fault("is neither text nor a graph format that is read here")
                copy.write(block if copy.tell() else block.removeprefix(codecs.BOM_UTF8))
        return Path(copy.name)
