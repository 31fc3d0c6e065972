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
from attendant.models.graphs.terms import LIST_PATTERN, as_text, items_of, terms_of

ColumnType = Literal["number", "vector", "category", "list", "text", "name", "empty"]

SAMPLE_ROWS = 5000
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


def match_column(names: Sequence[str], wanted: str) -> str | None:
    if wanted in names:
        return wanted
    alike = [name for name in names if key_of(name) == key_of(wanted)]
    if len(alike) == 1 and re.search(r"[^\W\d_]", wanted):
        return alike[0]
    return _SAME[wanted] if _SAME.get(wanted) in names else None


def find_column(names: Sequence[str], wanted: str, param: str) -> str:
    """The column that the option `param` names. -1 is the last."""
    if (found := match_column(names, wanted)) is not None:
        return found
    if re.fullmatch(r"-[1-9]\d{0,8}", wanted) and -int(wanted) <= len(names):
        return names[int(wanted)]
    raise GraphError(
        f"{param} names the column {quote(wanted)}, which is not there; "
        f"the columns are {quote_all(names)}",
        param=param,
        code="missing_column",
    )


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
    if mask_of(pc.match_substring_regex(cells, LIST_PATTERN)).mean() >= 0.1:
        items = items_of(cells)
        lengths = pc.list_value_length(items).to_numpy()
        numeric = not parse_numbers(items.flatten())[1].any()
        if numeric and lengths.min() == lengths.max() > 1:
            return "vector"
        if _repeat(terms_of(cells, "list")[1]):
            return "list"
    rows, words = terms_of(cells, "text")
    wordy = len(rows) >= 2.5 * len(cells)
    if _repeat(terms_of(cells, "category")[1]):
        return "text" if wordy and len(cells.unique()) > 100 else "category"
    if _NAMING.fullmatch(name) or not len(words):
        return "name"
    spaced = (
        mask_of(pc.match_substring_regex(as_text(cells), r"[ ,]|\p{Han}|\p{Thai}")).mean() > 0.5
    )
    return "text" if spaced and (wordy or _repeat(words)) else "name"


def _repeat(terms: Cells) -> bool:
    """Whether most terms occur more than once."""
    counts = np.asarray(pc.value_counts(terms).field("counts"))
    return bool(len(terms) and counts[counts > 1].sum() > len(terms) / 2)
