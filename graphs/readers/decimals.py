"""Tell a table's decimal mark from its first cells."""

import re

from attendant.graphs.readers.source import Source

COMMA_DECIMAL = re.compile(r"[-+]?(\d+|[1-9]\d{0,2}(\.\d{3})+),\d+([eE][-+]?\d+)?")
_POINT_DECIMAL = re.compile(r"[-+]?(\d*|[1-9]\d{0,2}(,\d{3})+)\.\d+([eE][-+]?\d+)?")
_DRESSING = dict.fromkeys(map(ord, "$€£¥%()−'’ \t\xa0\u202f"))
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def has_decimal_comma(source: Source, rows: list[list[str]], delimiter: str | None) -> bool:
    """Where the cells do not tell, semicolons do: they are used when the comma is taken."""
    if source.options.decimal:
        return source.options.decimal == ","
    cells = {cell.translate(_DRESSING) for row in rows for cell in row[:1000]}
    unclear = set(filter(_EITHER.fullmatch, cells))
    comma, point = (
        any(map(mark.fullmatch, cells - unclear)) for mark in (COMMA_DECIMAL, _POINT_DECIMAL)
    )
    if comma or point:
        return comma and not point
    commas = {cell for cell in unclear if "," in cell}
    decimal_comma = delimiter == ";" and bool(commas or not unclear)
    if commas or (unclear and delimiter == ";"):
        source.warnings.add(
            "assumed_decimal",
            f"{source.name} has numbers such as {min(commas or unclear)}, and was read with a "
            f"decimal {'comma' if decimal_comma else 'point'}; set decimal if it has the other",
        )
    return decimal_comma
