"""Excel workbooks, read by openpyxl. Each sheet is then read as CSV, with its title lines."""

import csv
import warnings
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from attendant.core.errors import first_line, quote
from attendant.graphs.nouns import names_ids
from attendant.graphs.readers.delimited import read_delimited
from attendant.graphs.readers.headers import first_row
from attendant.graphs.readers.source import GraphFile
from attendant.graphs.schema import as_type_name, type_of_file
from attendant.graphs.tables import ID_KEYS, Table, known_column

_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    SyntaxError,
    TypeError,
    ValueError,
)


def is_workbook(source: GraphFile) -> bool:
    with zipfile.ZipFile(source.path) as archive:
        return "xl/workbook.xml" in archive.namelist()


def read_xlsx(source: GraphFile) -> list[Table]:
    """Read each visible sheet that has a table. A formula gives the value that Excel last saved."""
    import openpyxl  # Takes a tenth of a second, which no other format should pay.

    try:
        with source.path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            visible = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
            files = {sheet.title: file for sheet in visible if (file := _as_csv(sheet, source))}
    except _DAMAGE as error:
        raise source.fault(f"is a damaged workbook: {first_line(error)}") from None
    if not files:
        raise source.fault("holds no rows")
    written = {"delimiter": ",", "encoding": "utf-8", "decimal": source.options.decimal or "."}
    options = source.options.model_copy(update=written)
    tables = []
    for title, file in files.items():
        sheet = replace(source, path=file, name=f"{quote(title)} in {source.name}", options=options)
        name = as_type_name(title) if len(files) > 1 else type_of_file(source.file_name)
        tables.append(replace(read_delimited(sheet, narrowest=1), type_name=name))
    notes = [table for table in tables if _is_note(table)]
    if len(notes) == len(tables):
        return tables
    for table in notes:
        source.warnings.add("skipped_sheet", f"{table.name} was left out, as it holds no table")
    tables = [table for table in tables if table not in notes]
    return tables if tables[1:] else [replace(tables[0], type_name=type_of_file(source.file_name))]


def _is_note(sheet: Table) -> bool:
    """Whether a sheet has one column, and that is not headed as ids are."""
    header = first_row(sheet)
    return len(header) == 1 and not (names_ids(header[0]) or known_column(header, ID_KEYS))


def _as_csv(sheet: Any, source: GraphFile) -> Path | None:
    """Write the part of a sheet that has values, or return None if there is none."""
    sheet.reset_dimensions()  # Writers state a size that is too small, or the whole grid.
    rows: list[dict[int, str]] = []
    for row in sheet.iter_rows(values_only=True):
        rows.append({at: _text(value) for at, value in enumerate(row) if value is not None})
    if not (used := sorted({place for row in rows for place in row})):
        return None
    source.limits.check(size=len(rows) * len(used), columns=len(used))
    with NamedTemporaryFile(
        "w", encoding="utf-8", dir=source.scratch, delete=False, newline=""
    ) as stream:
        csv.writer(stream).writerows([row.get(at) for at in used] for row in rows)
    return Path(stream.name)


def _text(value: object) -> str:
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return f"{value:.0f}" if is_whole else str(value)
