"""Build an Arrow table from nodes or edges that arrive one at a time, as in JSON and XML."""

import json
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa

from attendant.core.errors import GraphError, GraphTooLargeError
from attendant.graphs.arrays import EXACT_IN_FP32, TEXT, Cells
from attendant.graphs.options import SizeLimits
from attendant.graphs.tables import Table

ID_COLUMNS = {"node": ("id",), "edge": ("source", "target")}
CELLS_PER_VALUE = 100
FREE_CELLS = 1_000_000
"""Bounds a sparse table: if each row had its own attributes, it would grow quadratically."""


class TableBuilder:
    """Collects records into columns. A nested object's fields become columns named `a.b`."""

    def __init__(self, name: str, unit: str, limits: SizeLimits) -> None:
        self._name, self._unit, self._limits = name, unit, limits
        self._required = ID_COLUMNS[unit]
        self._columns: dict[str, list[object]] = {column: [] for column in self._required}
        self._rows = self._values = 0

    def add(self, record: Mapping[str, object]) -> None:
        self._put(record, "")
        self._rows += 1
        if self._rows % 4096 == 0:
            self._limits.check(**{f"{self._unit}s": self._rows})

    def table(self, directed: bool | None = None) -> Table:
        self._check_cells()
        columns = {}
        try:
            for name, values in self._columns.items():
                values.extend([None] * (self._rows - len(values)))
                columns[name] = _texts(values) if name in self._required else _cells(values)
            return Table(pa.table(columns), self._name, self._unit, directed=directed)
        except UnicodeError:
            raise GraphError(
                f"{self._name} holds half of a surrogate pair, which is no text"
            ) from None

    def _put(self, record: Mapping[str, object], prefix: str) -> None:
        for key, value in record.items():
            name = f"{prefix}{key}"
            if isinstance(value, dict) and name not in self._required:
                self._put(value, f"{name}.")
                continue
            if (values := self._columns.get(name)) is None:
                values = self._columns[name] = []
                self._limits.check(columns=len(self._columns))
            if len(values) > self._rows:
                raise GraphError(
                    f"{self._unit} {self._rows + 1} of {self._name} has {name!r} twice"
                )
            if len(values) < self._rows:
                self._check_cells()
                values.extend([None] * (self._rows - len(values)))
            values.append(None if value == "" else value)
            self._values += 1

    def _check_cells(self) -> None:
        if self._rows * len(self._columns) > FREE_CELLS + CELLS_PER_VALUE * self._values:
            raise GraphTooLargeError(
                f"the {self._unit}s of {self._name} have {len(self._columns):,} different "
                "attributes, nearly all of them empty; give such attributes as one list",
                code="graph_too_large",
            )


def _cells(values: list[object]) -> Cells:
    kinds = set(map(type, values)) - {type(None)}
    with suppress(OverflowError, pa.ArrowInvalid):
        if kinds == {int}:
            return pa.array(values, pa.int64())
        if kinds and kinds <= {int, float}:
            return pa.array(values, pa.float64(), from_pandas=True)
    if list not in kinds:
        return _texts(values)
    lists = [value if value is None or isinstance(value, list) else [value] for value in values]
    if (vectors := _vectors(lists)) is not None:
        return vectors
    return pa.array([items and list(map(_text, items)) for items in lists], pa.large_list(TEXT))


def _vectors(lists: list[list[object] | None]) -> Cells | None:
    """Return a vector column if the lists are numbers of one length that fp32 holds exactly."""
    present = [items for items in lists if items is not None]
    kinds = {type(item) for items in present for item in items}
    if len(set(map(len, present))) != 1 or not kinds or not kinds <= {int, float, type(None)}:
        return None
    with suppress(OverflowError), np.errstate(over="ignore"):
        matrix = np.array([items or [None] * len(present[0]) for items in lists], np.float32)
        if float in kinds or not (np.abs(matrix) >= EXACT_IN_FP32).any():
            gaps = pa.array([items is None for items in lists])
            return pa.FixedSizeListArray.from_arrays(
                pa.array(matrix.ravel()), len(present[0]), mask=gaps
            )
    return None


def _texts(values: list[object]) -> Cells:
    return pa.array(list(map(_text, values)), TEXT)


def _text(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    # Whole numbers are the usual ids, and `str` is many times faster.
    return str(value) if type(value) is int else json.dumps(value, ensure_ascii=False)
