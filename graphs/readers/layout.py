"""Work out from a table's first lines how it is written."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from attendant.graphs.readers.decimals import COMMA_DECIMAL, has_decimal_comma
from attendant.graphs.readers.source import Source
from attendant.graphs.readers.titles import TITLE_LINES, first_row, is_header

DELIMITERS = "\t;,|"
"""In a tie, the first wins."""
SAMPLE_LINES = 200
SAMPLE_CHARACTERS = 4 * 2**20
COMMENT = r"^\s*[#%]+(\s|$)"
"""Not `#python`, which is a node in a network of hashtags."""

Rows = list[list[str]]


@dataclass(frozen=True)
class Layout:
    delimiter: str | None
    """None for runs of white space."""
    width: int
    skipped: int
    """Lines above the table: comments, a title, empty ones."""
    preamble: str
    decimal_comma: bool
    padded_quotes: bool


def find_layout(source: Source, path: Path, narrowest: int) -> Layout:
    with path.open(encoding="utf-8") as stream:
        lines = stream.readlines(SAMPLE_CHARACTERS)
    blank = re.compile(rf"{COMMENT}|[\s,;]*+$|\"?sep=.\"?$")
    numbered = ((number, line) for number, line in enumerate(lines) if not blank.match(line))
    sample = dict(islice(numbered, SAMPLE_LINES))
    if not sample:
        raise source.fault("holds no rows")
    body = list(sample.values())
    delimiter: str | None = source.options.delimiter or _delimiter(source, body, narrowest)
    if delimiter == " " and not any('"' in line for line in body):
        delimiter = None
    rows = {number: _records([line], delimiter)[0] for number, line in sample.items()}
    start = first_row(source, rows, _usual_width(_records(body, delimiter))[0])
    padded = re.compile(rf'{re.escape(delimiter or " ")} ++"')
    return Layout(
        delimiter,
        len(rows[start]),
        start,
        "".join(lines[:start]),
        has_decimal_comma(source, list(rows.values()), delimiter),
        padded_quotes=delimiter not in (" ", None) and any(map(padded.search, body)),
    )


def _records(lines: list[str], delimiter: str | None) -> Rows:
    if delimiter is None:
        return [
            [*line.partition(" {")[0].split(), "1"] if _has_data(line) else line.split()
            for line in lines
        ]
    try:
        return list(csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " "))
    except csv.Error:  # A cell longer than the module takes.
        return [re.sub(r'"[^"]*"', "", line).split(delimiter) for line in lines]


def _has_data(line: str) -> bool:
    """NetworkX ends each line of an edge list with a dictionary."""
    return (
        line.rstrip().endswith("}") and len(line.partition(" {")[0].split()) == 2 and " {" in line
    )


def _usual_width(rows: Rows) -> tuple[int, float]:
    width, count = max(Counter(map(len, rows)).items(), key=lambda item: item[::-1])
    return width, count / len(rows)


def _delimiter(source: Source, lines: list[str], narrowest: int) -> str:
    """A space stands for any white space."""
    if all(map(_has_data, lines)):
        return " "
    split = {mark: _records(lines, mark) for mark in DELIMITERS}
    shares = {
        mark: share
        for mark, rows in split.items()
        for width, share in [_usual_width(rows)]
        if width > 1
    }
    words = _records(lines, None)
    width, share = _usual_width(words)
    if not shares:
        return " " if width > 1 and (narrowest > 1 or share == 1) else "\t"
    named = [
        mark
        for mark in shares
        if any(len(row) > 1 and is_header(row) for row in split[mark][:TITLE_LINES])
    ]
    best = max(named or shares, key=shares.__getitem__)
    if named:
        return best
    if best == "\t":
        return " " if share > shares[best] else best
    spaces_fit = width > 1 and share == 1 and not any(f"{best} " in line for line in lines)
    if (
        spaces_fit
        and width > 2
        and best == ","
        and all(COMMA_DECIMAL.fullmatch(word) for row in words for word in row if "," in word)
    ):
        return " "
    rivals = [mark for mark in shares if mark != best and shares[mark] == 1] + [" "] * spaces_fit
    if rivals:
        source.warnings.add(
            "assumed_delimiter",
            f"{source.name} was cut at {best!r}, though {rivals[0]!r} fits too; "
            "set delimiter if that is wrong",
        )
    return best
