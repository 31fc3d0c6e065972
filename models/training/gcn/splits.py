"""Split labelled items into training, validation and test sets."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from attendant.core.errors import GraphError, quote
from attendant.graphs.arrays import TEXT, Indices, mask_of, positions_of, unchunked
from attendant.graphs.cells import as_text
from attendant.graphs.columns import Column
from attendant.graphs.graph import Nodes

TRAIN, VAL, TEST = range(3)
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


def is_split(nodes: Nodes, column: Column) -> bool:
    if column.type != "category":
        return False
    values = {
        SPELLINGS.get(value.lower())
        for value in nodes.table[column.name].drop_null().unique()[:9].to_pylist()
    }
    return TRAIN in values and None not in values


def make_split(
    labels: Indices, given: Indices | None, parts: int, folds: int, rng: np.random.Generator
) -> Split:
    """Complete the `given` split at random. The test set and each fold hold out 1 / `parts`."""
    known = labels >= 0
    val: Indices
    test: Indices
    if given is None:
        final: Indices = np.flatnonzero(known)
        rest, test = _stratified_splits(final, labels, parts, rng)[0]
        return Split(_folds(rest, labels, parts, folds, rng), test, final)
    final, val, test = (np.flatnonzero(known & (given == part)) for part in (TRAIN, VAL, TEST))
    if len(np.unique(labels[final])) < 2:
        raise GraphError(
            "the part train needs labels of at least two classes", param="split_column"
        )
    if len(val) and not len(test):
        val, test = _stratified_splits(val, labels, 2, rng)[0]
    if len(val):
        return Split([Fold(final, val)], test, final)
    rest = final
    if not len(test):
        rest, test = _stratified_splits(final, labels, parts, rng)[0]
    return Split(_folds(rest, labels, parts, folds, rng), test, final)


def _folds(
    items: Indices, labels: Indices, parts: int, folds: int, rng: np.random.Generator
) -> list[Fold]:
    dealt = [Fold(*pair) for pair in _stratified_splits(items, labels, parts, rng)]
    return [fold for fold in dealt[:folds] if len(fold.val)] or dealt[:1]


def _stratified_splits(
    items: Indices, labels: Indices, parts: int, rng: np.random.Generator
) -> list[tuple[Indices, Indices]]:
    """Return (kept, held out) for each of `parts` stratified folds. A lone item is always kept."""
    items = rng.permutation(items)
    items = items[np.argsort(labels[items], kind="stable")]
    alone = np.bincount(labels[items])[labels[items]] == 1
    part = np.where(alone, -1, np.cumsum(~alone) % parts)
    held = (part == (index + 1) % parts for index in range(parts))
    return [(np.sort(items[~out]), np.sort(items[out])) for out in held]
