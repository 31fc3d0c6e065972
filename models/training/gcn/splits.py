"""Split labelled items into training, validation and test sets."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from attendant.core.errors import GraphError, quote
from attendant.graphs.arrays import TEXT, Doubles, Indices, Mask, mask_of, positions_of, unchunked
from attendant.graphs.attributes import Attributes, Nodes
from attendant.graphs.cells import as_text
from attendant.graphs.columns import Column

TRAIN, VAL, TEST = range(3)
MAX_HELD_OUT = {VAL: 5_000, TEST: 20_000}
"""More would hardly sharpen a choice or a score, so the rest trains."""
SPELLINGS = {"train": TRAIN, "training": TRAIN, "test": TEST, "testing": TEST} | dict.fromkeys(
    ("val", "valid", "validation", "dev"), VAL
)


@dataclass(frozen=True)
class Fold:
    train: Indices
    val: Indices


@dataclass(frozen=True)
class Split:
    folds: list[Fold]
    test: Indices
    final: Indices
    """The final model's training items. They include `test` unless the user set that aside."""


def read_split(nodes: Nodes, column: str) -> Indices:
    """Read the user's split column as `TRAIN`, `VAL`, `TEST` or -1 for each node."""
    cells = pc.utf8_lower(as_text(unchunked(nodes.table[column])))
    found = positions_of(pc.index_in(cells, pa.array(list(SPELLINGS), TEXT)))
    if (wrong := (found < 0) & mask_of(cells.is_valid())).any():
        row = int(wrong.argmax())
        raise GraphError(
            f"the node {quote(nodes.id_of(row))} has {quote(cells[row])} in the column "
            f"{quote(column)}, which takes train, val, test or nothing",
            param="split_column",
        )
    return np.array([*SPELLINGS.values(), -1])[found]


def is_split(rows: Attributes, column: Column) -> bool:
    if column.type != "category":
        return False
    values = {
        SPELLINGS.get(value.lower())
        for value in rows.table[column.name].drop_null().unique()[:9].to_pylist()
    }
    return TRAIN in values and None not in values


def make_split(
    labels: Indices, given: Indices | None, parts: int, folds: int, rng: np.random.Generator
) -> Split:
    """Complete the `given` split at random. The test set and each fold hold out 1 / `parts`."""
    known = labels >= 0

    def hold_out(items: Indices, role: int, parts: int = parts) -> Iterator[Fold]:
        return _stratified_folds(items, labels, max(parts, len(items) // MAX_HELD_OUT[role]), rng)

    def dealt(items: Indices) -> list[Fold]:
        found = list(islice(hold_out(items, VAL), folds))
        return [fold for fold in found if len(fold.val)] or found[:1]

    if given is None:
        first = next(hold_out(np.flatnonzero(known), TEST))
        return Split(dealt(first.train), first.val, np.flatnonzero(known))
    final, val, test = (np.flatnonzero(known & (given == part)) for part in (TRAIN, VAL, TEST))
    if len(np.unique(labels[final])) < 2:
        raise GraphError(
            "the part train needs labels of at least two classes", param="split_column"
        )
    if not len(val):
        first = Fold(final, test) if len(test) else next(hold_out(final, TEST))
        return Split(dealt(first.train), first.val, final)
    halves = Fold(val, test) if len(test) else next(hold_out(val, TEST, 2))
    return Split([Fold(final, _thinned(halves.train))], halves.val, final)


def time_split(times: Doubles, known: Mask, parts: int) -> Split:
    """Test on the last 1 / `parts` of the items, and validate on as many before those."""
    items = np.flatnonzero(known)
    distinct, ranks, counts = np.unique(times[items], return_inverse=True, return_counts=True)
    if len(distinct) < 3:
        raise GraphError(
            "split_time needs at least three different times: to train, to validate and to test",
            param="split_time",
        )
    # Items of one time stay together.
    earlier = (counts.cumsum() - counts) / len(items)
    test = int(np.clip(np.abs(earlier - (1 - 1 / parts)).argmin(), 2, len(distinct) - 1))
    val = int(np.clip(np.abs(earlier - (earlier[test] - 1 / parts)).argmin(), 1, test - 1))
    fold = Fold(items[ranks < val], _thinned(items[(val <= ranks) & (ranks < test)]))
    return Split([fold], _thinned(items[ranks >= test], TEST), items)


def _thinned(items: Indices, role: int = VAL) -> Indices:
    return items[:: max(len(items) // MAX_HELD_OUT[role], 1)]


def _stratified_folds(
    items: Indices, labels: Indices, parts: int, rng: np.random.Generator
) -> Iterator[Fold]:
    """Hold out each of `parts` parts in turn. The only item of its class is never held out."""
    items = rng.permutation(items)
    items = items[np.argsort(labels[items], kind="stable")]
    alone = np.bincount(labels[items])[labels[items]] == 1
    part = np.where(alone, -1, np.cumsum(~alone) % parts)
    held = (part == (index + 1) % parts for index in range(parts))
    return (Fold(np.sort(items[~out]), np.sort(items[out])) for out in held)
