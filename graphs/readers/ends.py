"""Find the two ends in an edge list that has no header and more than two columns."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from attendant.core.errors import GraphError, quote_all
from attendant.core.warnings import Warnings
from attendant.graphs.arrays import Cells, mask_of, whole
from attendant.graphs.numbers import parse_numbers
from attendant.graphs.options import ReadOptions
from attendant.graphs.roles import MOST_UNNAMED_COLUMNS
from attendant.graphs.tables import Table
from attendant.graphs.terms import as_text

SAMPLE_ROWS = 100_000
NUMBER_ROWS = 200
_TIME = r"^\d+([-/.]\d+[-/.]\d|:\d\d)"


def with_ends_first(
    edges: Table, nodes: Table | None, options: ReadOptions, warnings: Warnings
) -> Table:
    """They are usually first already. A triple has its relation between them: `a binds b`."""
    names = edges.names
    is_told = options.source_column or options.target_column or options.weight_column == "2"
    if is_told or not 3 <= len(names) <= MOST_UNNAMED_COLUMNS:
        return edges
    ends = _ends(edges, nodes)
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


def _ends(edges: Table, nodes: Table | None) -> tuple[int, int] | None:
    """The two ends share ids, with each other or with the table of nodes."""
    first, second, third = columns = [whole(c[:SAMPLE_ROWS]) for c in edges.cells.columns[:3]]
    numeric = [not parse_numbers(c[:NUMBER_ROWS], edges.decimal_comma)[1].any() for c in columns]
    if numeric[2] and (numeric[1] or not numeric[0]):
        return 0, 1
    known = [first] if nodes is None else [c for c in nodes.cells.columns[:2] if _is_flat(c)]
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


def _is_flat(column: Cells) -> bool:
    return not column.type.num_fields


def _shared(column: Cells, ids: Cells) -> int:
    return int(mask_of(pc.is_in(column, whole(as_text(ids)), skip_nulls=True)).sum())


def _counts_rows(column: Cells) -> bool:
    counts = (pa.array(range(start, start + len(column))).cast(column.type) for start in (0, 1))
    return any(map(column.equals, counts))
