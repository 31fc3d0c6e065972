"""CSV, TSV and edge lists. Every cell stays text, and a header is still the first row."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from attendant.core.errors import first_line, quote
from attendant.graphs.arrays import TEXT, Cells, mask_of, whole
from attendant.graphs.readers.layout import COMMENT, Layout, find_layout
from attendant.graphs.readers.quotes import mend_quotes
from attendant.graphs.readers.source import Source
from attendant.graphs.tables import Table

BLOCK_BYTES = 16 * 2**20
"""Also the longest row."""
_NO_REMARK = r"^\s*[^\s#%\p{Z}]"
_NETWORKX_DATA = r"\s+\{.*\}$"
_NETWORKX_WEIGHT = r"\s+\{.*'weight': (?:np\.\w+\()?([^,})]+).*\}\s*$"


def read_delimited(source: Source, narrowest: int) -> Table:
    path = source.utf8
    layout = find_layout(source, path, narrowest)
    source.limits.check(columns=layout.width)
    with path.open("a", encoding="utf-8") as stream:
        stream.write("\n")  # Arrow takes a lone line without its end for an empty file.
    columns = (
        _spaced(source, path, layout)
        if layout.delimiter is None
        else _separated(source, path, layout)
    )
    path.unlink()
    cells = pa.table(columns, names=[str(position) for position in range(len(columns))])
    table = Table(
        cells,
        source.name,
        numbers=np.arange(len(cells)) + layout.skipped + 1,
        named=False,
        decimal_comma=layout.decimal_comma,
        directed=_declared_direction(layout.preamble),
    )
    used = np.zeros(len(table), bool)
    for column in columns:
        if (used := used | mask_of(column.is_valid())).all():
            break
    if (remarks := mask_of(pc.match_substring_regex(columns[0], r"^[#%]+ \S"))).any():
        source.warnings.add(
            "skipped_comment", f"{table.where(remarks.argmax())} was taken for a comment"
        )
    if not (used := used & ~remarks).any():
        raise source.fault("holds no rows")
    return table.keep(used)


def _separated(source: Source, path: Path, layout: Layout) -> list[Cells]:
    assert layout.delimiter is not None
    mend_quotes(source, path, layout)
    columns = _parse(source, path, layout.skipped, layout.delimiter, layout.width, '"')
    for position, column in enumerate(columns):
        trimmed = pc.utf8_trim_whitespace(column)
        empty = pc.equal(trimmed, "")
        columns[position] = whole(
            pc.if_else(empty, None, trimmed) if pc.any(empty).as_py() else trimmed
        )
    return columns


def _spaced(source: Source, path: Path, layout: Layout) -> list[Cells]:
    (lines,) = _parse(source, path, layout.skipped, "\x1f", 1, False)
    lines = pc.utf8_trim_whitespace(whole(lines))
    if pc.any(pc.ends_with(lines, "}")).as_py():
        lines = pc.replace_substring_regex(lines, _NETWORKX_WEIGHT, r" \1")
        lines = pc.replace_substring_regex(lines, _NETWORKX_DATA, " 1")
    blank = pc.match_substring_regex(lines, rf"{COMMENT}|^$")
    cells = pc.ascii_split_whitespace(pc.if_else(blank, None, lines))
    widths = pc.list_value_length(cells)
    if (ragged := mask_of(pc.not_equal(widths, layout.width))).any():
        row = int(ragged.argmax())
        raise source.fault(
            _ragged(row + layout.skipped + 1, widths[row].as_py(), layout.width, str(lines[row])),
            "delimiter",
        )
    return [pc.list_element(cells, position) for position in range(layout.width)]


def _parse(
    source: Source, path: Path, skipped: int, delimiter: str, width: int, quotes: str | bool
) -> list[Cells]:
    faults = []

    def on_ragged(row: csv.InvalidRow) -> str:
        if re.match(rf"{COMMENT}|[\s{re.escape(delimiter)}]*+$", row.text):
            return "skip"
        faults.append(_ragged(row.number, row.actual_columns, width, row.text))
        return "error"

    names = [str(position) for position in range(width)]
    try:
        reader = csv.open_csv(
            pa.OSFile(str(path)),
            csv.ReadOptions(
                use_threads=False, block_size=BLOCK_BYTES, skip_rows=skipped, column_names=names
            ),
            csv.ParseOptions(
                delimiter=delimiter,
                quote_char=quotes,
                newlines_in_values=bool(quotes),
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, TEXT)),
        )
        batches, rows = [], -1  # One may be a header.
        for batch in reader:
            rows += pc.match_substring_regex(batch[0], _NO_REMARK).true_count
            source.check_rows(rows)
            batches.append(batch)
    except pa.ArrowInvalid as error:
        raise source.fault(
            faults[0] if faults else f"is no table: {first_line(error)}", "delimiter"
        ) from None
    return list(pa.Table.from_batches(batches, reader.schema).columns)


def _ragged(row: int, found: int, width: int, text: str) -> str:
    return (
        f"has {found} cells in row {row} ({quote(text)}) and {width} in its first; "
        "correct the row, or set delimiter"
    )


def _declared_direction(preamble: str) -> bool | None:
    """SNAP and KONECT say it in a comment. SNAP's template says "directed" even where it is not."""
    comments = " ".join(
        line for line in preamble.lower().splitlines() if line.startswith(("#", "%"))
    )
    if re.search(r"\b(un|non-?|not )directed\b|^% sym\b", comments):
        return False
    return True if re.search(r"\bdirected\b|^% asym\b", comments) else None
