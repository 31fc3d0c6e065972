"""Work out from a table's first lines how it is written."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import dropwhile, islice
from pathlib import Path

from attendant.models.graphs.readers.source import Source
from attendant.models.graphs.roles import ID_KEYS, known_column, known_ends

DELIMITERS = "\t;,|"
SAMPLE_LINES = 200
SAMPLE_CHARACTERS = 4 * 2**20
COMMENT = r"^\s*[#%]+(\s|$)"
"""Not `#python`, which is a node in a network of hashtags."""
NETWORKX_DATA = r"\s+\{.*\}\s*$"
_COMMA_DECIMAL = re.compile(r"[-+]?(\d+|[1-9]\d{0,2}(\.\d{3})+),\d+([eE][-+]?\d+)?")
_POINT_DECIMAL = re.compile(r"[-+]?(\d*|[1-9]\d{0,2}(,\d{3})+)\.\d+([eE][-+]?\d+)?")
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class Layout:
    delimiter: str | None
    """None for runs of white space."""
    width: int
    skipped: int
    """Lines above the table: comments, a title, empty ones."""
    preamble: str
    decimal_comma: bool


def find_layout(source: Source, path: Path, narrowest: int) -> Layout:
    with path.open(encoding="utf-8") as stream:
        lines = stream.readlines(SAMPLE_CHARACTERS)
    blank = re.compile(rf"{COMMENT}|^[\s,;]*$|^\"?sep=.\"?$")
    numbered = ((number, line) for number, line in enumerate(lines) if not blank.search(line))
    sample = dict(islice(numbered, SAMPLE_LINES))
    if not sample:
        raise source.fault("holds no rows")
    body = list(sample.values())
    delimiter: str | None = source.options.delimiter or _delimiter(body, narrowest)
    if delimiter == " " and not any('"' in line for line in body):
        delimiter = None
    rows = {number: _split(line, delimiter) for number, line in sample.items()}
    width = _usual_width(_records(body, delimiter))[0]
    start = _start(source, rows, width)
    return Layout(
        delimiter,
        len(rows[start]),
        start,
        "".join(lines[:start]),
        _decimal_comma(source, list(rows.values()), delimiter),
    )


def _split(line: str, delimiter: str | None) -> list[str]:
    return next(iter(_records([line], delimiter)), [])


def _records(lines: list[str], delimiter: str | None) -> list[list[str]]:
    if delimiter is None:
        return [re.sub(NETWORKX_DATA, " 1", line).split() for line in lines]
    try:
        return list(csv.reader(lines, delimiter=delimiter))
    except csv.Error:  # A cell longer than the module takes.
        return [re.sub(r'"[^"]*"', "", line).split(delimiter) for line in lines]


def _usual_width(rows: list[list[str]]) -> tuple[int, float]:
    width, count = max(Counter(map(len, rows)).items(), key=lambda item: item[::-1])
    return width, count / len(rows)


def _delimiter(lines: list[str], narrowest: int) -> str:
    if all(re.fullmatch(rf"\S+ \S+{NETWORKX_DATA}", line) for line in lines):
        return " "
    widths = {mark: _usual_width(_records(lines, mark)) for mark in DELIMITERS}
    ranked = [
        (_names_columns(lines, mark), share, mark != ",", width, mark)
        for mark, (width, share) in widths.items()
        if width > 1
    ]
    width, share = _usual_width(_records(lines, None))
    if ranked:
        named, agreeing, *_, mark = max(ranked, key=lambda rank: rank[:-1])
        return " " if mark == "\t" and not named and share > agreeing else mark
    spaced = width > 1 and (narrowest > 1 or share == 1)
    return " " if spaced else "\t"


def _names_columns(lines: list[str], delimiter: str) -> bool:
    return any(len(row) > 1 and _is_header(row) for row in _records(lines[:10], delimiter))


def _is_header(row: list[str]) -> bool:
    return bool(known_ends(row) or known_column(row, ID_KEYS[:2]))


def _start(source: Source, rows: dict[int, list[str]], width: int) -> int:
    """The first line that belongs to the table."""
    top = list(rows.items())[:10]
    start = next((number for number, row in top if len(row) >= width and _is_header(row)), None)
    if start is None or source.options.header is False:
        table = dropwhile(lambda item: _is_title(item[1], width), top)
        start = next(table, top[0])[0]
    if titles := [number + 1 for number, row in top if number < start and row[0][:1] not in "#%"]:
        source.notices.add(
            "skipped_title",
            f"{source.name} was read from line {start + 1}; line {titles[0]} is a title",
        )
    return start


def _is_title(row: list[str], width: int) -> bool:
    if row[0][:1] in ("#", "%") and len(row) != width:
        return True
    return (
        width > 1
        and sum(bool(cell.strip()) for cell in row) == 1
        and (len(row) == 1 or " " in row[0].strip())
    )


def _decimal_comma(source: Source, rows: list[list[str]], delimiter: str | None) -> bool:
    if source.options.decimal:
        return source.options.decimal == ","
    cells = {cell.strip() for row in rows for cell in row[:1000]}
    unclear = set(filter(_EITHER.fullmatch, cells))
    comma, point = (
        any(map(mark.fullmatch, cells - unclear)) for mark in (_COMMA_DECIMAL, _POINT_DECIMAL)
    )
    if comma or point:
        return comma and not point
    if example := min((cell for cell in unclear if "," in cell), default=None):
        meaning = "a decimal mark" if delimiter == ";" else "separating thousands"
        source.notices.add(
            "assumed_decimal",
            f"the comma in {example} of {source.name} was read as {meaning}; "
            "set decimal if it is not",
        )
        return delimiter == ";"
    return False
