"""What a reader gives: tables of nodes and of edges, not yet checked against each other."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from attendant.graphs.arrays import Indices, Mask


@dataclass(frozen=True, eq=False)
class Table:
    cells: pa.Table
    name: str
    """What an error calls it."""
    unit: str = "row"
    numbers: Indices | None = None
    """Each row's number in the file, if they do not simply count from 1."""
    named: bool = True
    """False while the columns are known only by their positions."""
    decimal_comma: bool = False
    directed: bool | None = None
    """What the file declares."""

    def __len__(self) -> int:
        return int(self.cells.num_rows)

    @property
    def names(self) -> list[str]:
        return list(self.cells.column_names)

    def where(self, row: int | np.integer) -> str:
        number = row + 1 if self.numbers is None else self.numbers[row]
        return f"{self.unit} {number} of {self.name}"

    def keep(self, rows: Mask) -> Self:
        if rows.all():
            return self
        numbers = np.arange(1, len(self) + 1) if self.numbers is None else self.numbers
        return replace(self, cells=self.cells.filter(rows), numbers=numbers[rows])


@dataclass(frozen=True)
class Tables:
    nodes: Table | None
    edges: Table
    whole_graph: bool = False
    """From a format that fixes the columns `id`, `source` and `target`."""
    positional: bool = False
    """The edges give their ends as positions in the node table."""
