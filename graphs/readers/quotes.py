"""Quotes that Arrow would take otherwise than their writer meant."""

import re
from pathlib import Path

import pyarrow as pa

from attendant.graphs.readers.layout import Layout
from attendant.graphs.readers.source import Source

_INSIDE = rb'(?:[^"]++|"")*+'


def mend_quotes(source: Source, path: Path, layout: Layout) -> None:
    """Drop the spaces before a quoted cell, and refuse a stray quote that would swallow rows."""
    mark, start = re.escape(layout.delimiter or " ").encode(), len(layout.preamble.encode())
    if layout.padded_quotes:
        text = path.read_bytes()
        padded = re.compile(rb"(?<![^\n" + mark + rb']) *+("' + _INSIDE + rb'"?)')
        path.write_bytes(text[:start] + padded.sub(rb"\1", text[start:]))
    content = pa.memory_map(str(path)).read_buffer()
    quoted = re.compile(
        rb'"(?<![^\n' + mark + rb']")' + _INSIDE + rb'(" *?(?=[\n' + mark + rb"]))?"
    )
    for cell in quoted.finditer(content, start):
        if not cell[1] and b"\n" in bytes(cell[0]):
            line = bytes(content[: cell.start()]).count(b"\n") + 1
            raise source.fault(f"opens a quote on line {line} that no cell's end closes; remove it")
