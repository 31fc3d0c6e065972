"""The columns of a graph's nodes and edges, kept as the user wrote them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from attendant.core.errors import quote
from attendant.graphs.arrays import (
    TEXT,
    Cells,
    Floats,
    Indices,
    Mask,
    mask_of,
    positions_of,
    ranges,
    take_rows,
    unchunked,
)
from attendant.graphs.cells import as_text, is_text, parse_numbers
from attendant.graphs.columns import Column, describe_column, match_columns
from attendant.graphs.options import GivenType
from attendant.graphs.schema import TYPE_COLUMN

SEARCH_COST = 50
"""A binary search for an id costs about as much as hashing so many, and a lookup 100 searches."""

End = Literal["source", "target"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Attributes:
    """A table with a row for each node or edge."""

    table: pa.Table
    decimal_comma: bool = False
    types: Mapping[str, GivenType] = field(default_factory=dict)
    """The column types that the user set. Those of the other columns are inferred."""

    def __len__(self) -> int:
        return int(self.table.num_rows)

    @cached_property
    def names(self) -> list[str]:
        return list(self.table.column_names)

    @cached_property
    def columns(self) -> list[Column]:
        return [self.column(name) for name in self.names]

    def column(self, name: str) -> Column:
        return describe_column(name, self.table[name], self.decimal_comma, self.types.get(name))

    def with_types(self, types: Mapping[str, GivenType]) -> Self:
        """Set the types of those columns that are here. Raises if the cells do not fit one."""
        if not (own := {name: kind for name, kind in types.items() if name in self.names}):
            return self
        typed = replace(self, types={**self.types, **own})
        for name in own:
            typed.column(name)
        return typed

    def with_columns(self, names: Sequence[str]) -> Self:
        """Add an empty column for each of these names that is lacking."""
        columns = dict(zip(self.names, self.table.columns, strict=True))
        for name, found in zip(names, match_columns(self.names, names), strict=True):
            if found is None:
                columns[name] = pa.nulls(len(self), TEXT)
        return replace(self, table=pa.table(columns))

    def take(self, rows: Indices) -> Self:
        return replace(self, table=take_rows(self.table, rows) if self.names else self.table)

    def describe(self, row: int | np.integer) -> str:
        """Name a row in an error message."""
        return "a row"


@dataclass(frozen=True, eq=False, kw_only=True)
class Nodes(Attributes):
    ids: Cells
    type_names: tuple[str, ...] = ()
    """The node types of a typed graph."""

    def __len__(self) -> int:
        return len(self.ids)

    def column(self, name: str) -> Column:
        """In a typed graph, the cells of other types' nodes do not count as missing."""
        column = super().column(name)
        if (owner := self.type_of_column(name)) is None:
            return column
        return replace(column, missing=column.missing - int((~self.of_type(owner)).sum()))

    def type_of_column(self, name: str) -> str | None:
        owners = (each for each in self.type_names if name.startswith(f"{each}."))
        return max(owners, key=len, default=None)

    def of_type(self, name: str | None) -> Mask:
        """Mark the nodes of a type, or with None, all nodes."""
        if name is None:
            return np.ones(len(self), bool)
        return np.asarray(self.type_numbers == self.type_names.index(name))

    @cached_property
    def type_numbers(self) -> Indices:
        """Each node's type, as an index into `type_names`. Without types it is 0."""
        if not self.type_names:
            return np.zeros(len(self), np.int32)
        return positions_of(pc.index_in(self.table[TYPE_COLUMN], pa.array(self.type_names, TEXT)))

    @cached_property
    def order(self) -> Indices:
        """The node indices sorted by id, an order that does not depend on the file's."""
        return np.asarray(pc.sort_indices(self.ids)).astype(np.int64)

    def take(self, rows: Indices) -> Self:
        return replace(super().take(rows), ids=take_rows(self.ids, rows))

    def describe(self, row: int | np.integer) -> str:
        return f"the node {quote(self.id_of(row))}"

    def id_of(self, node: int | np.integer) -> str:
        return str(self.ids[int(node)].as_py())

    def locate(self, ids: Cells) -> Indices:
        """Return the index of each id, or -1 for an unknown one."""
        if SEARCH_COST * (len(ids) + 100) > len(self):
            return positions_of(pc.index_in(ids, self.ids))
        places, left = np.zeros(len(ids), np.int64), len(self)
        while half := left // 2:
            middle = self.ids.take(self.order[places + half])
            places += half * mask_of(pc.less_equal(middle, ids))
            left -= half
        found = self.order[places]
        return np.where(mask_of(pc.equal(self.ids.take(found), ids)), found, -1)


@dataclass(frozen=True, eq=False, kw_only=True)
class EdgeTable(Attributes):
    """Edges of one type as they were listed. Unlike in the matrix, repeats stay apart."""

    name: str
    """The edge type. Each column's name starts with it and a dot."""
    sources: Indices
    """Node indices. The complement `~node` hides the edge from that end."""
    targets: Indices
    weights: Floats

    def __len__(self) -> int:
        return len(self.sources)

    def take(self, rows: Indices) -> Self:
        arrays = {name: getattr(self, name)[rows] for name in ("sources", "targets", "weights")}
        return replace(super().take(rows), **arrays)

    def describe(self, row: int | np.integer) -> str:
        return "an edge"

    def ends_of(self, row: int) -> Indices:
        """Return an edge's source and target, hidden or not."""
        ends = np.array([self.sources[row], self.targets[row]])
        return np.asarray(np.maximum(ends, ~ends))

    def incident(self, nodes: Indices, end: End) -> tuple[Indices, Indices]:
        """Find the edges with this end in `nodes`. Return the end's place there, and the rows."""
        if end not in self._sorted:
            ends = self.sources if end == "source" else self.targets
            by_end = np.argsort(ends, kind="stable")
            self._sorted[end] = by_end, ends[by_end]
        order, ends = self._sorted[end]
        nodes = nodes.astype(ends.dtype, copy=False)  # Or NumPy would convert all of the ends.
        firsts = np.searchsorted(ends, nodes)
        counts = np.searchsorted(ends, nodes, "right") - firsts
        return np.repeat(np.arange(len(nodes)), counts), order[ranges(firsts, counts)]

    @cached_property
    def _sorted(self) -> dict[End, tuple[Indices, Indices]]:
        return {}


def no_nodes() -> Nodes:
    return Nodes(ids=pa.array([], TEXT), table=pa.table({}))


def concat_nodes(parts: Sequence[Nodes]) -> Nodes:
    """Put nodes one after another. A column that some lack is empty there."""
    parts = [part for part in parts if len(part)] or parts[:1] or [no_nodes()]
    if len(parts) == 1:
        return parts[0]
    names = tuple(dict.fromkeys(name for part in parts for name in part.type_names))
    ids = pa.concat_arrays([part.ids for part in parts])
    return Nodes(ids=ids, type_names=names, **vars(_concat(parts)))


def concat_edge_tables(tables: Sequence[EdgeTable]) -> tuple[EdgeTable, ...]:
    """Join the tables of each edge type into one."""
    joined = []
    for name in dict.fromkeys(table.name for table in tables):
        first, *rest = parts = [table for table in tables if table.name == name]
        arrays: dict[str, Any] = {
            key: np.concatenate([getattr(part, key) for part in parts])
            for key in ("sources", "targets", "weights")
            if rest
        }
        joined.append(replace(first, **arrays, **vars(_concat(parts))) if rest else first)
    return tuple(joined)


def _concat(parts: Sequence[Attributes]) -> Attributes:
    commas = all(part.decimal_comma for part in parts if part.names)
    pieces: dict[str, list[Cells | None]] = {}
    types: dict[str, GivenType] = {}
    for place, part in enumerate(parts):
        known = match_columns(list(pieces), part.names)
        for own, name in zip(part.names, known, strict=True):
            cells = unchunked(part.table[own])
            if part.decimal_comma and not commas and part.column(own).type == "number":
                cells = _with_decimal_point(cells)
            pieces.setdefault(name or own, [None] * len(parts))[place] = cells
            if own in part.types:
                types.setdefault(name or own, part.types[own])
    sizes = list(map(len, parts))
    columns = {name: _concat_cells(cells, sizes, commas) for name, cells in pieces.items()}
    return Attributes(table=pa.table(columns), decimal_comma=commas, types=types)


def _concat_cells(pieces: Sequence[Cells | None], sizes: Sequence[int], commas: bool) -> Cells:
    """Join the pieces of a column. If their Arrow types differ, all become text."""
    filled = [None if c is None or c.null_count == len(c) else c for c in pieces]
    kind, *others = {cells.type for cells in filled if cells is not None} or {TEXT}
    if others:
        kind, filled = TEXT, [c if c is None else _written(c, commas) for c in filled]
    return pa.concat_arrays(
        [pa.nulls(n, kind) if c is None else c for c, n in zip(filled, sizes, strict=True)]
    )


def _written(cells: Cells, decimal_comma: bool) -> Cells:
    text = as_text(cells)
    is_fraction = decimal_comma and pa.types.is_floating(cells.type)
    return pc.replace_substring(text, ".", ",") if is_fraction else text


def _with_decimal_point(cells: Cells) -> Cells:
    if not is_text(cells):
        return cells
    values = parse_numbers(cells, decimal_comma=True)[0]
    rewritten = mask_of(pc.match_substring_regex(cells, "[.,]")) & ~np.isnan(values)
    return pc.if_else(rewritten, pa.array(values).cast(TEXT), cells)
