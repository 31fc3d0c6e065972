"""A graph's nodes: their ids, and their columns as the user wrote them."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from attendant.graphs.arrays import TEXT, Cells, Indices, positions_of
from attendant.graphs.columns import Column, describe, find_columns
from attendant.graphs.options import GivenType

FEW_IDS = 500
"""Up to here, a binary search for each id beats one pass over all ids."""


@dataclass(frozen=True, eq=False)
class Nodes:
    ids: Cells
    table: pa.Table
    decimal_comma: bool = False
    types: Mapping[str, GivenType] = field(default_factory=dict)
    """Those that the user gave."""

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def names(self) -> list[str]:
        return list(self.table.column_names)

    @cached_property
    def columns(self) -> list[Column]:
        return [self.column(name) for name in self.names]

    def column(self, name: str) -> Column:
        return describe(name, self.table[name], self.decimal_comma, self.types.get(name))

    def with_types(self, types: Mapping[str, GivenType] | None) -> Self:
        """Refuses a column that is not there, or that cannot be of its type."""
        if not types:
            return self
        names = find_columns(self.names, list(types), "column_types")
        nodes = replace(self, types={**self.types, **dict(zip(names, types.values(), strict=True))})
        for name in names:
            nodes.column(name)
        return nodes

    @cached_property
    def order(self) -> Indices:
        """The nodes by id, which does not depend on how a file lists them."""
        return np.asarray(pc.sort_indices(self.ids)).astype(np.int64)

    def take(self, rows: Indices) -> Self:
        table = self.table.take(rows) if self.names else self.table
        return replace(self, ids=self.ids.take(rows), table=table)

    def locate(self, ids: Sequence[str]) -> Indices:
        """The position of each id, or -1."""
        if len(ids) > FEW_IDS or len(self) < FEW_IDS:
            return positions_of(pc.index_in(pa.array(ids, TEXT), self.ids))
        return np.array([self._search(wanted) for wanted in ids], np.int64)

    def id_of(self, node: int | np.integer) -> str:
        return str(self.ids[int(node)].as_py())

    def _search(self, wanted: str) -> int:
        place = min(bisect_left(self.order, wanted, key=self.id_of), len(self) - 1)
        return int(self.order[place]) if self.id_of(self.order[place]) == wanted else -1
