"""Read what a recipe asks for out of the nodes' columns, or say which cell is wrong."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from attendant.core.errors import GraphError, quote
from attendant.core.warnings import Warnings
from attendant.graphs.arrays import TEXT, Cells, Doubles, Floats, Indices, mask_of, whole
from attendant.graphs.dates import parse_dates
from attendant.graphs.nodes import Nodes
from attendant.graphs.numbers import parse_numbers
from attendant.graphs.terms import Cut, components_of, terms_of

LARGEST = 1e30


def number_matrix(nodes: Nodes, columns: Sequence[str]) -> Floats:
    """[nodes, columns], with NaN for a gap. Columns of one type are parsed in one go."""
    by_type: dict[pa.DataType, list[int]] = {}
    cells = nodes.table.select(columns).columns
    for position, column in enumerate(cells):
        by_type.setdefault(column.type, []).append(position)
    matrix = np.empty((len(nodes), len(columns)), np.float32)
    for positions in by_type.values():
        joined = pa.concat_arrays([whole(cells[position]) for position in positions])
        values, wrong = parse_numbers(joined, nodes.decimal_comma)
        if wrong.any():
            place, row = divmod(int(wrong.argmax()), len(nodes))
            raise wrong_cell(nodes, columns[positions[place]], row, "a number")
        matrix[:, positions] = values.clip(-LARGEST, LARGEST).reshape(len(positions), -1).T
    return matrix


def vector_matrix(nodes: Nodes, column: str, width: int | None = None) -> Floats:
    """[nodes, width], with NaN for a gap. By default the first vector sets the width."""
    lists = components_of(whole(nodes.table[column]))
    present = mask_of(lists.is_valid())
    lengths = np.asarray(pc.list_value_length(lists).fill_null(0))
    width = width or int(lengths[present.argmax()])
    wanted = f"a list of {width} numbers"
    if (uneven := present & (lengths != width)).any():
        row = int(uneven.argmax())
        raise wrong_cell(nodes, column, row, f"{wanted} (it has {lengths[row]})")
    items = lists.flatten()
    if pa.types.is_float32(items.type):
        values = items.to_numpy(zero_copy_only=False)
    else:
        values, wrong = parse_numbers(items)
        if wrong.any():
            raise wrong_cell(
                nodes, column, np.flatnonzero(present)[wrong.argmax() // width], wanted
            )
    rows: Floats = values.clip(-LARGEST, LARGEST).astype(np.float32, copy=False).reshape(-1, width)
    if present.all():
        return rows
    matrix = np.full((len(nodes), width), np.nan, np.float32)
    matrix[present] = rows
    return matrix


def date_list(nodes: Nodes, column: str, day_first: bool | None) -> Doubles:
    """Seconds since 1970, with NaN for a gap."""
    seconds, wrong = parse_dates(nodes.table[column], day_first)
    if wrong.any():
        raise wrong_cell(nodes, column, wrong.argmax(), "a date, such as 2021-03-31")
    return seconds


def without_strays(
    nodes: Nodes, columns: Sequence[str], dates: Mapping[str, bool | None], warnings: Warnings
) -> Nodes:
    """Empty the cells that are no numbers, or no dates in the columns that `dates` has."""
    table = nodes.table
    for name in columns:
        cells = whole(table[name])
        if name in dates:
            wanted, wrong = "date", parse_dates(cells, dates[name])[1]
        else:
            wanted, wrong = "number", parse_numbers(cells, nodes.decimal_comma)[1]
        if not wrong.any():
            continue
        row, opening = int(wrong.argmax()), f"in the column {quote(name)}, a cell that is no"
        if not any(warning.message.startswith(opening) for warning in warnings):
            warnings.add(
                "stray_cells",
                f"{opening} {wanted} counts as a gap, such as {quote(cells[row].as_py())} "
                f"of the node {quote(nodes.id_of(row))}",
            )
        emptied = cells.take(pa.array(np.arange(len(cells)), mask=wrong))
        table = table.set_column(nodes.names.index(name), name, emptied)
    return nodes if table is nodes.table else replace(nodes, table=table)


def term_list(nodes: Nodes, column: str, cut: Cut | Literal["code"]) -> tuple[Indices, Cells]:
    """As `terms_of`. As codes, `1` and `1.0` are the same, and no word is a known one."""
    if cut != "code":
        return terms_of(nodes.table[column], cut)
    values, wrong = parse_numbers(whole(nodes.table[column]), nodes.decimal_comma)
    codes = pa.array(values.clip(-LARGEST, LARGEST).astype(np.float32), from_pandas=True)
    return terms_of(pc.if_else(wrong, pa.scalar("other", TEXT), codes.cast(TEXT)), "category")


def wrong_cell(nodes: Nodes, column: str, row: int | np.integer, wanted: str) -> GraphError:
    value = nodes.table[column][int(row)].as_py()
    return GraphError(
        f"the node {quote(nodes.id_of(row))} has {'nothing' if value is None else quote(value)} "
        f"in the column {quote(column)}, which should be {wanted}",
        code="invalid_feature",
    )
