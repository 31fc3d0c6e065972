"""Tell the lines above a table, such as a title and a date, from its first row."""

import re

from attendant.graphs.readers.source import Source
from attendant.graphs.roles import ID_KEYS, known_column, known_ends

TITLE_LINES = 10
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")
_GAP = re.compile(r"(?i)n/?a|nan|null|none|[-?]|")
_DATE = re.compile(
    r"(?i)(\d\d?\.? )?((jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]{0,6}\.? (\d\d?,? )?)?"
    r"(19|20)\d\d\b|\d\d?[-/.]\d\d?[-/.]\d"
)

Row = list[str]


def is_header(row: Row) -> bool:
    return bool(known_ends(row) or known_column(row, ID_KEYS[:2]))


def first_row(source: Source, rows: dict[int, Row], width: int) -> int:
    """The number of the table's first line, from 0. `rows` are by line, without empty ones."""
    top = list(rows.items())[:TITLE_LINES]
    sure = (number for number, row in top if len(row) >= width and known_ends(row))
    full = (number for number, row in top if not _is_title(row, width))
    named = next((number for number, row in top if len(row) >= width), top[0][0])
    if (start := next(sure, None)) is None:
        start = named if is_header(rows[named]) else next(full, top[0][0])
        if source.options.header is not False:
            start = _below_captions({n: row for n, row in rows.items() if n >= start}, width)
    if titles := [
        number + 1 for number, row in top if number < start and row[0][:1] not in ("#", "%")
    ]:
        source.warnings.add(
            "skipped_title",
            f"{source.name} was read from line {start + 1}; line {titles[0]} was taken for a title",
        )
    return start


def _is_title(row: Row, width: int) -> bool:
    if row[0][:1] in ("#", "%") and len(row) != width:
        return True
    alone = width > 1 and sum(bool(cell.strip()) for cell in row) == 1
    return alone and (len(row) == 1 or " " in row[0].strip())


def _below_captions(lines: dict[int, Row], width: int) -> int:
    """A title of several cells looks like a row, so the row below has to look like a header."""
    numbers = list(lines)
    rows = [[cell.strip() for cell in row] for row in lines.values()]
    for place, row in enumerate(rows[1:TITLE_LINES], 1):
        above, below = rows[:place], [each for each in rows[place + 1 :] if len(each) == width]
        if is_header(above[-1]) or not above[-1][0]:
            break
        if len(row) != width or not below or not _is_all_words(row):
            continue
        values = {cell for each in below for cell in each if not _NUMBER.fullmatch(cell)} - {""}
        if any(values.intersection(each) for each in (*above, row)):
            break
        numeric = [_is_numeric(column) for column in zip(*below, strict=True)]
        has_id = bool(known_column(row[:1], ID_KEYS[:2]))
        is_apart = numbers[place] > numbers[place - 1] + 1
        signs = [_signs_of_title(each, row) for each in above]
        if any(numeric):
            is_below = has_id or numeric[:2] == [True, True] or is_apart or all(signs)
        else:
            is_below = all(len(each) + has_id + is_apart >= 2 and each for each in signs)
        if is_below:
            return numbers[place]
    return numbers[0]


def _signs_of_title(row: Row, header: Row) -> set[str]:
    cells = list(filter(None, row))
    signs = {
        "narrower": len(cells) < len(list(filter(None, header))),
        "dated": any(map(_DATE.match, cells)),
        "captioned": row[0].endswith(":"),
    }
    found = {name for name, holds in signs.items() if holds}
    # Headers and ids have spaces too, so these count only beside another sign.
    is_phrase = any(" " in cell for cell in cells) and (signs["narrower"] or is_header(header))
    return found | {"phrase"} if is_phrase else found


def _is_all_words(row: Row) -> bool:
    """The first cell may be empty, above row numbers."""
    cells = row if row[0] else row[1:]
    return not any(_NUMBER.fullmatch(cell) or _GAP.fullmatch(cell) for cell in cells)


def _is_numeric(column: tuple[str, ...]) -> bool:
    cells = [cell for cell in column if not _GAP.fullmatch(cell)]
    return bool(cells) and all(map(_NUMBER.fullmatch, cells))
