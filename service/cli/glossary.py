"""Reads a glossary file: a JSON object, or a table of terms and their translations."""

import csv
import io
import json
import sys
from collections.abc import Iterable
from pathlib import Path

from attendant.core.errors import InvalidRequestError, quote
from attendant.core.text import decode_local, legacy_of
from attendant.service.tasks.documents.document import MalformedDocumentError

_COLUMNS = (("source", "term", "original"), ("target", "translation"))
"""The names that a header may give the two columns. A table need not have a header."""
HEADER_WITHIN = 10

Row = tuple[str, list[str]]


def read_glossary(path: Path, *languages: str | None) -> dict[str, str]:
    legacy = legacy_of(*languages)
    text = decode_local(path.read_bytes(), str(path), InvalidRequestError, legacy=legacy)
    try:
        return _terms(_from_json(text) if text.lstrip().startswith("{") else _from_table(text))
    except MalformedDocumentError as error:
        raise InvalidRequestError(f"{path}, {error}") from None


def _from_json(text: str) -> list[Row]:
    try:
        pairs = json.loads(text, object_pairs_hook=list)
    except json.JSONDecodeError as error:
        raise MalformedDocumentError(f"line {error.lineno}", error.msg) from None
    return [(quote(k), [k, v] if isinstance(v, str) else [k]) for k, v in pairs]


def _from_table(text: str) -> list[Row]:
    """Use the separator that reveals a header, or else the one that gives most rows two cells."""
    # `csv.Sniffer` finds no separator in a table with a title, or in a short one with commas.
    tables = [_rows(text, separator) for separator in "\t;,|"]
    for rows in tables:
        for index, (_, cells) in enumerate(rows[:HEADER_WITHIN]):
            if columns := _named_columns(cells):
                below = rows[index + 1 :]
                return [(at, [c[i] for i in columns if c[i:] and c[i]]) for at, c in below]
    tables = [[(at, list(filter(None, cells))) for at, cells in rows] for rows in tables]
    rows = max(tables, key=lambda rows: sum(len(cells) == 2 for _, cells in rows))
    if len(rows) > 1 and len(rows[0][1]) == 1:
        print(f"warning: the glossary's {rows.pop(0)[0]} is taken for a title", file=sys.stderr)
    return rows


def _named_columns(cells: list[str]) -> list[int]:
    names = [cell.lower().partition(" ")[0] for cell in cells]
    found = [[at for at, name in enumerate(names) if name in known] for known in _COLUMNS]
    return [first for first, *_ in found] if all(found) else []


def _rows(text: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        rows = [(f"line {reader.line_num}", [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise MalformedDocumentError(f"line {reader.line_num}", str(error)) from None
    return [row for row in rows if any(row[1])]


def _terms(rows: Iterable[Row]) -> dict[str, str]:
    terms: dict[str, str] = {}
    for place, cells in rows:
        if len(cells) != 2:
            raise MalformedDocumentError(place, "there should be a term and its translation")
        if terms.setdefault(cells[0], cells[1]) != cells[1]:
            raise MalformedDocumentError(place, f"{quote(cells[0])} has another translation above")
    return terms
