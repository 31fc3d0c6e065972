"""Decide whether a delimited table's first row is a header, and name its columns accordingly."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from attendant.core.errors import GraphError, quote, quote_all
from attendant.core.warnings import Warnings
from attendant.graphs.arrays import Cells, mask_of, unchunked
from attendant.graphs.cells import as_text, parse_numbers
from attendant.graphs.nouns import names_ids
from attendant.graphs.options import ReadOptions
from attendant.graphs.tables import (
    EXACT_ID_KEYS,
    ID_KEYS,
    MAX_UNNAMED_COLUMNS,
    WEIGHT_KEYS,
    Table,
    is_row_number,
    known_column,
    known_endpoints,
    numbered_endpoints,
    opposite_pair,
)

ID_ROWS = 100_000
NUMBER_ROWS = 200
_TIME = r"^\d+([-/.]\d+[-/.]\d|:\d\d)"

SAMPLE_ROWS = 200
SAMPLE_COLUMNS = 50
LONGEST_MARKED = 200
_NEO4J = re.compile(
    r"(.*):(ID|START_ID|END_ID|TYPE|LABEL|IGNORE|int|long|float|double|boolean|byte|short|char"
    r"|string|point|date|time|datetime|localtime|localdatetime|duration)(\[\])?(\(.*\))?(\{.*\})?",
    re.IGNORECASE,
)


def name_edge_columns(
    edges: Table, nodes: Table | None, options: ReadOptions, warnings: Warnings
) -> Table:
    """Name the columns from the header, or without one, put the source and target first."""
    if edges.named:
        return edges
    first, header = first_row(edges), options.header
    wanted = {options.source_column, options.target_column, options.weight_column}
    if has_edge_header(edges) or _names_any(first, wanted):
        header = header is not False
    elif nodes is not None and all(_occurs(cell, nodes, 1) for cell in first[:2]):
        header = False  # `header` is one option for both tables, and may be meant for the other.
    elif header is None:
        header = _edges_have_header(edges, nodes, first, warnings)
    if header:
        return with_header(edges, _edge_names(first), warnings)
    return _with_endpoints_first(_without_empty_columns(edges), nodes, options, warnings)


def has_edge_header(table: Table) -> bool:
    """Whether the first row evidently names an edge's two ends, as `user_id,movie_id` does."""
    first = first_row(table)[:SAMPLE_COLUMNS]
    keys = (cell for cell in first if _is_id_name(cell) and not _occurs(cell, table, 1))
    return bool(known_endpoints(_plain_names(first)) or opposite_pair(first) or len(list(keys)) > 1)


def _is_id_name(cell: str) -> bool:
    return names_ids(cell) and not re.search(r"\d", cell)


def name_node_columns(
    nodes: Table, edges: Table | None, options: ReadOptions, warnings: Warnings
) -> Table:
    if nodes.named:
        return nodes
    header = options.header
    if header is None:
        header = _nodes_have_header(nodes, edges, options, warnings)
    if header:
        return with_header(nodes, _plain_names(first_row(nodes), options.id_column), warnings)
    return _without_empty_columns(nodes)


def _edges_have_header(
    edges: Table, nodes: Table | None, first: list[str], warnings: Warnings
) -> bool:
    if known_column(first[2:], WEIGHT_KEYS) or (first[2:] and _heads_row_numbers(edges, first)):
        return True
    ends = first[:2]
    skipped = int(bool(known_column(ends, ID_KEYS)))  # `node_id` may head the nodes too.
    if any(_occurs(cell, edges, 1) or _occurs(cell, nodes, skipped) for cell in ends):
        return False
    if False in (words := _words_above_numbers(edges)):
        return False
    is_alike = numbered_endpoints(first) or (len(edges) > 1 and ends.count(ends[0]) == 2)
    header = bool(any(words) or is_alike or (nodes is not None and len(edges) > 1))
    _warn_of_guess(edges, first, header, warnings)
    return header


def _nodes_have_header(
    nodes: Table, edges: Table | None, options: ReadOptions, warnings: Warnings
) -> bool:
    first = first_row(nodes)
    names = _plain_names(first)
    if known_column(names[:1], EXACT_ID_KEYS) or _names_any(
        first, {options.id_column, options.graph_column}
    ):
        return True
    words = _words_above_numbers(nodes)
    if any(words[1:]) or _heads_row_numbers(nodes, first):
        return True
    if _occurs(first[0], edges, 0):
        return False
    if known_column(names, ID_KEYS) or _is_id_name(names[0]):
        return True
    if not words[0] and (False in words or _recurs(nodes, first)):
        return False
    _warn_of_guess(nodes, first, True, warnings)
    return True


def _heads_row_numbers(table: Table, first: list[str]) -> bool:
    """Whether the first column holds row numbers, as pandas and R write under an empty cell."""
    if first[0] and not (is_row_number(first[0]) and _words_above_numbers(table)[0]):
        return False
    if first[1:] != [str(place) for place in range(len(first) - 1)] and any(
        cell.isdigit() for cell in first[1:2]
    ):
        return False  # A row that lacks its first cell.
    return len(table) > 1 and len(first) > 1 and not table.cells.column(0)[1:].null_count


def _edge_names(header: list[str]) -> list[str]:
    """Name the edge columns. Endpoints that share a name (`node_id,node_id`) are renamed."""
    names = _plain_names(header)
    start = int(len(names) > 2 and (not header[0] or is_row_number(header[0])))
    if names[start:][:2].count(names[start]) == 2 and not known_endpoints(names):
        names[start : start + 2] = "source", "target"
    return names


def _warn_of_guess(table: Table, first: list[str], header: bool, warnings: Warnings) -> None:
    warnings.add(
        "assumed_header",
        f"the first row of {table.name} ({quote_all(first)}) was read as "
        f"{'its header' if header else 'data'}; set header={str(not header).lower()} if it is not",
    )


def first_row(table: Table) -> list[str]:
    return [column[0].as_py() or "" for column in table.cells.columns]


def _names_any(first: list[str], wanted: set[str | None]) -> bool:
    return any(name and not name.lstrip("-").isdigit() and name in first for name in wanted)


def _words_above_numbers(table: Table) -> list[bool | None]:
    """For each column of numbers, whether its first cell is a word. None for the other columns."""
    verdicts: list[bool | None] = []
    for column in table.cells.columns[:SAMPLE_COLUMNS]:
        values, wrong = parse_numbers(column[:SAMPLE_ROWS], table.decimal_comma)
        numeric = not wrong[1:].any() and not np.isnan(values[1:]).all()
        verdicts.append(
            bool(wrong[0]) if numeric and (wrong[0] or not np.isnan(values[0])) else None
        )
    return verdicts


def _occurs(cell: str, table: Table | None, skipped: int) -> bool:
    columns = [] if table is None else table.cells.columns[:3]
    flat = (column for column in columns if not column.type.num_fields)
    return any(pc.any(pc.equal(as_text(column[skipped:]), cell)).as_py() for column in flat)


def _recurs(table: Table, first: list[str]) -> bool:
    """Whether a cell of the first row is also a value further down its column."""
    pairs = zip(first[:SAMPLE_COLUMNS], table.cells.columns, strict=False)
    return any(pc.any(pc.equal(column[1:], cell)).as_py() for cell, column in pairs)


def _plain_names(header: list[str], id_column: str | None = None) -> list[str]:
    """Strip neo4j-admin's annotations: `paper:ID(Papers)` is `:ID`, and `year:int` is `year`."""
    names = []
    for position, cell in enumerate(header):
        marked = _NEO4J.fullmatch(cell) if len(cell) <= LONGEST_MARKED else None
        if marked is None:
            names.append(cell or ("index" if str(position) in header else str(position)))
        elif marked[2].upper().endswith("ID") and marked[1] != id_column:
            names.append(f":{marked[2].upper()}")
        else:
            names.append(marked[1] or cell)
    return names


def with_header(table: Table, names: list[str], warnings: Warnings) -> Table:
    first = first_row(table)
    again = np.ones(len(table), bool)
    for cell, column in zip(first[:SAMPLE_COLUMNS], table.cells.columns, strict=False):
        again &= mask_of(pc.equal(column.fill_null(""), cell))
    if again[1:].any():
        warnings.add(
            "repeated_header",
            f"{table.where(again[1:].argmax() + 1)} repeats the header, and was left out",
        )
        table = table.keep(np.r_[True, ~again[1:]])
    kept = [
        position
        for position, column in enumerate(table.cells.columns)
        if column.null_count < len(column) and not first[position].endswith(":IGNORE")
    ]
    if not kept:
        raise GraphError(f"{table.name} has no column to read")
    name, count = Counter(names[position] for position in kept).most_common(1)[0]
    if count > 1:
        raise GraphError(
            f"{table.name} has {count} columns named {quote(name)}; rename them, "
            "or set header=false if its first row is data",
            param="header",
        )
    assert table.numbers is not None
    cells = table.cells.rename_columns(names).select(kept).slice(1)
    marks = (_NEO4J.fullmatch(cell[:LONGEST_MARKED]) for cell in first)
    spaces = {name: m[4][1:-1] for name, m in zip(names, marks, strict=True) if m and m[4]}
    return replace(table, cells=cells, numbers=table.numbers[1:], named=True, id_spaces=spaces)


def _without_empty_columns(table: Table) -> Table:
    """Drop empty trailing columns, which come from a delimiter at the end of each line."""
    width = len(table.names)
    while width > 1 and table.cells.column(width - 1).null_count == len(table):
        width -= 1
    return replace(table, cells=table.cells.select(range(width)))


def _with_endpoints_first(
    edges: Table, nodes: Table | None, options: ReadOptions, warnings: Warnings
) -> Table:
    """Move a headerless table's endpoints to the front. In `a binds b` they are not there."""
    names = edges.names
    is_told = options.source_column or options.target_column or options.weight_column == "2"
    if is_told or not 3 <= len(names) <= MAX_UNNAMED_COLUMNS:
        return edges
    ends = _find_endpoints(edges, nodes)
    if ends is None:
        row = [column[0] for column in edges.cells.columns]
        raise GraphError(
            f"cannot tell where the edges of {edges.name} end ({quote_all(row)}); set "
            "target_column=1 for the second column, or target_column=2 for the third",
            param="target_column",
            code="ambiguous_columns",
        )
    if ends == (0, 1):
        return edges
    warnings.add(
        "assumed_columns",
        f"the edges of {edges.name} were read from column {ends[0]} to column {ends[1]}, "
        "counting from 0; set source_column and target_column if that is wrong",
    )
    order = [*ends, *(place for place in range(1, len(names)) if place not in ends)]
    return replace(edges, cells=edges.cells.select(order))


def _find_endpoints(edges: Table, nodes: Table | None) -> tuple[int, int] | None:
    """Find the two columns that share ids with each other or with the node table."""
    first, second, third = columns = [unchunked(c[:ID_ROWS]) for c in edges.cells.columns[:3]]
    numeric = [not parse_numbers(c[:NUMBER_ROWS], edges.decimal_comma)[1].any() for c in columns]
    if numeric[2] and (numeric[1] or not numeric[0]):
        return 0, 1
    leading = [first] if nodes is None else nodes.cells.columns[:2]
    known = [column for column in leading if not column.type.num_fields]
    in_second, in_third = (
        max((_shared(column, ids) for ids in known), default=0) for column in (second, third)
    )
    if numeric == [True, False, False] and _counts_rows(first) and _shared(second, third):
        return 1, 2
    if in_second and in_second >= in_third:
        return 0, 1
    if in_third and not numeric[2]:
        return 0, 2
    is_time = mask_of(pc.match_substring_regex(third.drop_null(), _TIME)).all()
    return (0, 1) if is_time or len(third.unique()) < len(second.unique()) else None


def _shared(column: Cells, ids: Cells) -> int:
    return int(mask_of(pc.is_in(column, unchunked(as_text(ids)), skip_nulls=True)).sum())


def _counts_rows(column: Cells) -> bool:
    counts = (pa.array(range(start, start + len(column))).cast(column.type) for start in (0, 1))
    return any(map(column.equals, counts))
