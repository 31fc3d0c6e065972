"""Read what a recipe asks for out of the nodes' columns, or say which cell is wrong."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from attendant.models.errors import GraphError, quote
from attendant.models.graphs.arrays import TEXT, Cells, Floats, Indices, mask_of, whole
from attendant.models.graphs.nodes import Nodes
from attendant.models.graphs.numbers import parse_numbers
from attendant.models.graphs.terms import Cut, items_of, terms_of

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
    lists = items_of(whole(nodes.table[column]))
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


def term_list(nodes: Nodes, column: str, cut: Cut | Literal["code"]) -> tuple[Indices, Cells]:
    """As `terms_of`. As codes, `1` and `1.0` are the same."""
    if cut != "code":
        return terms_of(nodes.table[column], cut)
    codes = pa.array(number_matrix(nodes, [column])[:, 0], from_pandas=True)
    return terms_of(codes.cast(TEXT), "category")


def wrong_cell(nodes: Nodes, column: str, row: int | np.integer, wanted: str) -> GraphError:
    value = nodes.table[column][int(row)].as_py()
    return GraphError(
        f"the node {quote(nodes.id_of(row))} has {'nothing' if value is None else quote(value)} "
        f"in the column {quote(column)}, which should be {wanted}",
        code="invalid_feature",
    )
