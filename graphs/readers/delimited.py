"""Read CSV, TSV and edge lists: sniff the layout from the first lines, then parse with Arrow.

Every cell stays text, and a header stays the first row, for `headers.py` to decide on.
"""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from attendant.core.errors import first_line, quote
from attendant.graphs.arrays import TEXT, Cells, mask_of, unchunked
from attendant.graphs.readers.source import GraphFile
from attendant.graphs.tables import EXACT_ID_KEYS, Table, known_column, known_endpoints

TITLE_LINES = 10
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")
_MISSING = re.compile(r"(?i)n/?a|nan|null|none|[-?]|")
_DATE = re.compile(
    r"(?i)(\d\d?\.? )?((jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]{0,6}\.? (\d\d?,? )?)?"
    r"(19|20)\d\d\b|\d\d?[-/.]\d\d?[-/.]\d"
)


_COMMA_DECIMAL = re.compile(r"[-+]?(\d+|[1-9]\d{0,2}(\.\d{3})+),\d+([eE][-+]?\d+)?")
_POINT_DECIMAL = re.compile(r"[-+]?(\d*|[1-9]\d{0,2}(,\d{3})+)\.\d+([eE][-+]?\d+)?")
_NUMBER_SYMBOLS = dict.fromkeys(map(ord, "$€£¥%()−'’ \t\xa0\u202f"))
_AMBIGUOUS_DECIMAL = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


DELIMITERS = "\t;,|"
"""The delimiters that are tried. In a tie, the earlier wins."""
SAMPLE_LINES = 200
SAMPLE_CHARACTERS = 4 * 2**20
COMMENT = r"^\s*[#%]+(\s|$)"
"""A comment needs a space after its mark: `#python` is a node in a network of hashtags."""


BLOCK_BYTES = 16 * 2**20
"""How much Arrow parses at a time, which is also the longest row that it accepts."""
_DATA_ROW = r"^\s*[^\s#%\p{Z}]"
_NETWORKX_DATA = r"\s+\{.*\}$"
_NETWORKX_WEIGHT = r"\s+\{.*'weight': (?:np\.\w+\()?([^,})]+).*\}\s*$"

_QUOTED_TEXT = rb'(?:[^"]++|"")*+'


Row = list[str]


@dataclass(frozen=True)
class _Layout:
    delimiter: str | None
    """None for runs of white space."""
    width: int
    skipped: int
    """The number of lines above the table: comments, titles and empty lines."""
    preamble: str
    decimal_comma: bool
    padded_quotes: bool


def read_delimited(source: GraphFile, narrowest: int) -> Table:
    """Read a table that should have at least `narrowest` columns."""
    path = source.utf8
    layout = _sniff_layout(source, path, narrowest)
    source.limits.check(columns=layout.width)
    with path.open("a", encoding="utf-8") as stream:
        stream.write("\n")  # Arrow takes a lone line without its end for an empty file.
    columns = (
        _read_whitespace_separated(source, path, layout)
        if layout.delimiter is None
        else _read_separated(source, path, layout)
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
        id_spaces={"0": "left", "1": "right"} if re.match(r"% ?bip\b", layout.preamble) else {},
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


def _read_separated(source: GraphFile, path: Path, layout: _Layout) -> list[Cells]:
    assert layout.delimiter is not None
    _check_quotes(source, path, layout)
    columns = _parse(source, path, layout.skipped, layout.delimiter, layout.width, '"')
    for position, column in enumerate(columns):
        trimmed = pc.utf8_trim_whitespace(column)
        empty = pc.equal(trimmed, "")
        columns[position] = unchunked(
            pc.if_else(empty, None, trimmed) if pc.any(empty).as_py() else trimmed
        )
    return columns


def _read_whitespace_separated(source: GraphFile, path: Path, layout: _Layout) -> list[Cells]:
    (lines,) = _parse(source, path, layout.skipped, "\x1f", 1, False)
    lines = pc.utf8_trim_whitespace(unchunked(lines))
    if pc.any(pc.ends_with(lines, "}")).as_py():
        lines = pc.replace_substring_regex(lines, _NETWORKX_WEIGHT, r" \1")
        lines = pc.replace_substring_regex(lines, _NETWORKX_DATA, " 1")
    blank = pc.match_substring_regex(lines, rf"{COMMENT}|^$")
    cells = pc.ascii_split_whitespace(pc.if_else(blank, None, lines))
    widths = pc.list_value_length(cells)
    if (ragged := mask_of(pc.not_equal(widths, layout.width))).any():
        row = int(ragged.argmax())
        raise source.fault(
            _ragged_row(
                row + layout.skipped + 1, widths[row].as_py(), layout.width, str(lines[row])
            ),
            "delimiter",
        )
    return [pc.list_element(cells, position) for position in range(layout.width)]


def _parse(
    source: GraphFile, path: Path, skipped: int, delimiter: str, width: int, quotes: str | bool
) -> list[Cells]:
    faults = []

    def on_ragged(row: arrow_csv.InvalidRow) -> str:
        if re.match(rf"{COMMENT}|[\s{re.escape(delimiter)}]*+$", row.text):
            return "skip"
        faults.append(_ragged_row(row.number, row.actual_columns, width, row.text))
        return "error"

    names = [str(position) for position in range(width)]
    try:
        reader = arrow_csv.open_csv(
            pa.OSFile(str(path)),
            arrow_csv.ReadOptions(
                use_threads=False, block_size=BLOCK_BYTES, skip_rows=skipped, column_names=names
            ),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                quote_char=quotes,
                newlines_in_values=bool(quotes),
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            arrow_csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, TEXT)),
        )
        batches, rows = [], -1  # One may be a header.
        for batch in reader:
            rows += pc.match_substring_regex(batch[0], _DATA_ROW).true_count
            source.check_rows(rows)
            batches.append(batch)
    except pa.ArrowInvalid as error:
        raise source.fault(
            faults[0] if faults else f"is no table: {first_line(error)}", "delimiter"
        ) from None
    return list(pa.Table.from_batches(batches, reader.schema).columns)


def _ragged_row(row: int, found: int, width: int, text: str) -> str:
    return (
        f"has {found} cells in row {row} ({quote(text)}) and {width} in its first; "
        "correct the row, or set delimiter"
    )


def _check_quotes(source: GraphFile, path: Path, layout: _Layout) -> None:
    """Remove spaces before a quoted cell, and refuse a stray quote that would swallow rows."""
    mark, start = re.escape(layout.delimiter or " ").encode(), len(layout.preamble.encode())
    if layout.padded_quotes:
        text = path.read_bytes()
        padded = re.compile(rb"(?<![^\n" + mark + rb']) *+("' + _QUOTED_TEXT + rb'"?)')
        path.write_bytes(text[:start] + padded.sub(rb"\1", text[start:]))
    content = pa.memory_map(str(path)).read_buffer()
    quoted = re.compile(
        rb'"(?<![^\n' + mark + rb']")' + _QUOTED_TEXT + rb'(" *?(?=[\n' + mark + rb"]))?"
    )
    for cell in quoted.finditer(content, start):
        if not cell[1] and b"\n" in bytes(cell[0]):
            line = bytes(content[: cell.start()]).count(b"\n") + 1
            raise source.fault(f"opens a quote on line {line} that no cell's end closes; remove it")


def _declared_direction(preamble: str) -> bool | None:
    """Read SNAP's or KONECT's comment. "Undirected" wins: SNAP's template always says directed."""
    comments = " ".join(
        line for line in preamble.lower().splitlines() if line.startswith(("#", "%"))
    )
    if re.search(r"\b(un|non-?|not )directed\b|^% sym\b", comments):
        return False
    return True if re.search(r"\bdirected\b|^% asym\b", comments) else None


def _sniff_layout(source: GraphFile, path: Path, narrowest: int) -> _Layout:
    with path.open(encoding="utf-8") as stream:
        lines = stream.readlines(SAMPLE_CHARACTERS)
    blank = re.compile(rf"{COMMENT}|[\s,;]*+$|\"?sep=.\"?$")
    numbered = ((number, line) for number, line in enumerate(lines) if not blank.match(line))
    sample = dict(islice(numbered, SAMPLE_LINES))
    if not sample:
        raise source.fault("holds no rows")
    body = list(sample.values())
    delimiter: str | None = source.options.delimiter or _sniff_delimiter(source, body, narrowest)
    if delimiter == " " and not any('"' in line for line in body):
        delimiter = None
    rows = {number: _split_lines([line], delimiter)[0] for number, line in sample.items()}
    start = _find_first_row(source, rows, _usual_width(_split_lines(body, delimiter))[0])
    padded = re.compile(rf'{re.escape(delimiter or " ")} ++"')
    return _Layout(
        delimiter,
        len(rows[start]),
        start,
        "".join(lines[:start]),
        _has_decimal_comma(source, list(rows.values()), delimiter),
        padded_quotes=delimiter not in (" ", None) and any(map(padded.search, body)),
    )


def _sniff_delimiter(source: GraphFile, lines: list[str], narrowest: int) -> str:
    """Choose the delimiter that gives rows of the most even width. " " means any white space."""
    # csv.Sniffer and CleverCSV split `1 2 0,5` at its decimal comma, and name no runner-up to warn
    # of. See test_delimiters_that_library_sniffers_get_wrong for what else they would misread.
    if all(map(_has_networkx_data, lines)):
        return " "
    split = {mark: _split_lines(lines, mark) for mark in DELIMITERS}
    shares = {
        mark: share
        for mark, rows in split.items()
        for width, share in [_usual_width(rows)]
        if width > 1
    }
    words = _split_lines(lines, None)
    width, share = _usual_width(words)
    if not shares:
        return " " if width > 1 and (narrowest > 1 or share == 1) else "\t"
    named = [
        mark
        for mark in shares
        if any(len(row) > 1 and _is_header(row) for row in split[mark][:TITLE_LINES])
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
        and all(_COMMA_DECIMAL.fullmatch(word) for row in words for word in row if "," in word)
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


def _split_lines(lines: list[str], delimiter: str | None) -> list[Row]:
    if delimiter is None:
        return [
            [*line.partition(" {")[0].split(), "1"] if _has_networkx_data(line) else line.split()
            for line in lines
        ]
    try:
        return list(csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " "))
    except csv.Error:  # A cell longer than the module takes.
        return [re.sub(r'"[^"]*"', "", line).split(delimiter) for line in lines]


def _has_networkx_data(line: str) -> bool:
    """Whether the line ends in a dictionary of edge data, as NetworkX's edge lists do."""
    return (
        line.rstrip().endswith("}") and len(line.partition(" {")[0].split()) == 2 and " {" in line
    )


def _usual_width(rows: list[Row]) -> tuple[int, float]:
    """Return the commonest number of cells in a row, and the share of rows that have it."""
    width, count = max(Counter(map(len, rows)).items(), key=lambda item: item[::-1])
    return width, count / len(rows)


def _has_decimal_comma(source: GraphFile, rows: list[Row], delimiter: str | None) -> bool:
    """Whether numbers are written as `1,5`. If the cells do not show it, semicolons imply it."""
    if source.options.decimal:
        return source.options.decimal == ","
    cells = {cell.translate(_NUMBER_SYMBOLS) for row in rows for cell in row[:1000]}
    unclear = set(filter(_AMBIGUOUS_DECIMAL.fullmatch, cells))
    comma, point = (
        any(map(mark.fullmatch, cells - unclear)) for mark in (_COMMA_DECIMAL, _POINT_DECIMAL)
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


def _is_header(row: Row) -> bool:
    return bool(known_endpoints(row) or known_column(row, EXACT_ID_KEYS))


def _find_first_row(source: GraphFile, rows: dict[int, Row], width: int) -> int:
    """Return the line where the table begins, below any titles. `rows` are by line, from 0."""
    top = list(rows.items())[:TITLE_LINES]
    sure = (number for number, row in top if len(row) >= width and known_endpoints(row))
    full = (number for number, row in top if not _is_title(row, width))
    named = next((number for number, row in top if len(row) >= width), top[0][0])
    if (start := next(sure, None)) is None:
        start = named if _is_header(rows[named]) else next(full, top[0][0])
        if source.options.header is not False:
            start = _skip_captions({n: row for n, row in rows.items() if n >= start}, width)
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


def _skip_captions(lines: dict[int, Row], width: int) -> int:
    """Skip titles of several cells, which look like rows, if a header-like row follows them."""
    numbers = list(lines)
    rows = [[cell.strip() for cell in row] for row in lines.values()]
    for place, row in enumerate(rows[1:TITLE_LINES], 1):
        above, below = rows[:place], [each for each in rows[place + 1 :] if len(each) == width]
        if _is_header(above[-1]) or not above[-1][0]:
            break
        if len(row) != width or not below or not _is_all_words(row):
            continue
        values = {cell for each in below for cell in each if not _NUMBER.fullmatch(cell)} - {""}
        if any(values.intersection(each) for each in (*above, row)):
            break
        numeric = [_is_numeric(column) for column in zip(*below, strict=True)]
        has_id = bool(known_column(row[:1], EXACT_ID_KEYS))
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
    is_phrase = any(" " in cell for cell in cells) and (signs["narrower"] or _is_header(header))
    return found | {"phrase"} if is_phrase else found


def _is_all_words(row: Row) -> bool:
    """Whether no cell is a number or missing. The first may be empty, above row numbers."""
    cells = row if row[0] else row[1:]
    return not any(_NUMBER.fullmatch(cell) or _MISSING.fullmatch(cell) for cell in cells)


def _is_numeric(column: tuple[str, ...]) -> bool:
    cells = [cell for cell in column if not _MISSING.fullmatch(cell)]
    return bool(cells) and all(map(_NUMBER.fullmatch, cells))
