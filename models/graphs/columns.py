"""Find a column by its name, and tell what it holds."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from attendant.models.errors import GraphError, quote, quote_all
from attendant.models.graphs.arrays import Cells, Doubles, mask_of, whole
from attendant.models.graphs.numbers import is_text, parse_numbers
from attendant.models.graphs.terms import LIST_PATTERN, items_of, terms_of

ColumnType = Literal["number", "vector", "category", "list", "text", "name", "empty"]

SAMPLE_ROWS = 5000
FEW_CATEGORIES = 100
SENTENCE_WORDS = 2.5
MOSTLY = 0.9
"""A column with this share of numbers is one of numbers, and its other cells are mistakes."""
_NAMING = re.compile(
    r"(?i:(.*[^a-z])?(id|uuid|index|idx|key|name|url|uri|e-?mail)|username|screenname)|.*[a-z]I[dD]"
)
_SAME = {"x": "features", "features": "x"}
"""An NPZ's `x` is what JSON calls `features`."""


@dataclass(frozen=True)
class Column:
    name: str
    type: ColumnType
    missing: int


def key_of(name: str) -> str:
    """A name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def match_columns(names: Sequence[str], wanted: Sequence[str]) -> list[str | None]:
    """By the exact name, or else by the one that differs only in letter case and separators."""
    exact = set(names)
    if exact.issuperset(wanted):
        return list(wanted)
    alike: dict[str, str | None] = {}
    for name in exact.difference(wanted):
        alike[_loose(name)] = None if _loose(name) in alike else name
    return [
        name if name in exact else alike.get(_loose(name)) or alike.get(_SAME.get(name, ""))
        for name in wanted
    ]


def find_columns(names: Sequence[str], wanted: Sequence[str], param: str) -> list[str]:
    """The columns that the option `param` names. -1 is the last."""
    columns = []
    for name, found in zip(wanted, match_columns(names, wanted), strict=True):
        if found is None and re.fullmatch(r"-[1-9]\d{0,8}", name) and -int(name) <= len(names):
            found = names[int(name)]
        if found is None:
            raise GraphError(
                f"{param} names the column {quote(name)}, which is not there; "
                f"the columns are {quote_all(names)}",
                param=param,
                code="missing_column",
            )
        columns.append(found)
    return columns


def find_column(names: Sequence[str], wanted: str, param: str) -> str:
    return find_columns(names, [wanted], param)[0]


def _loose(name: str) -> str:
    return re.sub(r"(?<=.)[\s_-]+", "", name.strip().casefold()) or "?"


def describe(name: str, cells: Cells, decimal_comma: bool) -> Column:
    kind = _type_of(name, _sample(cells), decimal_comma)
    if kind != "number":
        return Column(name, kind, cells.null_count)
    values, wrong = parse_numbers(cells, decimal_comma)
    gaps = np.isnan(values)
    return Column(
        name, "name" if _only_count(name, values[~gaps]) else kind, int((gaps & ~wrong).sum())
    )


def _sample(cells: Cells) -> Cells:
    present = whole(cells.drop_null() if cells.null_count else cells)
    if len(present) <= SAMPLE_ROWS:
        return present
    return present.take(np.linspace(0, len(present) - 1, SAMPLE_ROWS).astype(int))


def _type_of(name: str, cells: Cells, decimal_comma: bool) -> ColumnType:
    if not len(cells):
        return "empty"
    if pa.types.is_fixed_size_list(cells.type):
        return "vector"
    if pa.types.is_nested(cells.type):
        return "list"
    values, wrong = parse_numbers(cells, decimal_comma)
    numbers = values[~np.isnan(values)]
    if len(numbers) and len(numbers) >= MOSTLY * (len(numbers) + wrong.sum()):
        return "number"
    return _type_of_text(name, cells) if is_text(cells) else "empty"


def _only_count(name: str, numbers: Doubles) -> bool:
    """Whole numbers, all different, that run without gaps or are called an id."""
    if len(numbers) < 3 or not np.isfinite(numbers).all() or (numbers != np.floor(numbers)).any():
        return False
    if np.ptp(numbers) != len(numbers) - 1 and not _NAMING.fullmatch(name):
        return False
    return len(np.unique(numbers)) == len(numbers)


def _type_of_text(name: str, cells: Cells) -> ColumnType:
    """Cutting into words is slow, so it comes last."""
    if mask_of(pc.match_substring_regex(cells, LIST_PATTERN)).mean() >= 0.1:
        items = items_of(cells)
        lengths = pc.list_value_length(items).to_numpy()
        if lengths.min() == lengths.max() > 1 and not parse_numbers(items.flatten())[1].any():
            return "vector"
        if _repeat(terms_of(cells, "list")[1]):
            return "list"
    spaced = mask_of(pc.match_substring_regex(cells, "[ ,\u0e00-\u0e7f\u3040-\u9fff]")).mean() > 0.5
    repeats = _repeat(terms_of(cells, "category")[1])
    if repeats and (not spaced or len(cells.unique()) <= FEW_CATEGORIES):
        return "category"
    if not repeats and (not spaced or _NAMING.fullmatch(name)):
        return "name"
    words = terms_of(cells, "text")[1]
    if len(words) >= SENTENCE_WORDS * len(cells):
        return "text"
    return "category" if repeats else "text" if _repeat(words) else "name"


def _repeat(terms: Cells) -> bool:
    """Whether most terms occur more than once."""
    counts = np.asarray(pc.value_counts(terms).field("counts"))
    return bool(len(terms) and counts[counts > 1].sum() > len(terms) / 2)
