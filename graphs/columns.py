"""Find a column by its name, and tell what it holds."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from attendant.core.errors import GraphError, quote, quote_all
from attendant.graphs.arrays import Cells, Doubles, mask_of, whole
from attendant.graphs.dates import date_share
from attendant.graphs.numbers import gaps_of, is_text, parse_numbers
from attendant.graphs.options import GivenType
from attendant.graphs.terms import LIST_PATTERN, components_of, terms_of

ColumnType = Literal[GivenType, "name", "empty"]

SAMPLE_ROWS = 5000
FEW_CATEGORIES = 100
SENTENCE_WORDS = 2.5
MOSTLY = 0.9
"""A column with this share of numbers is one of numbers, and its other cells are mistakes."""
NUMBERS_A_WORD = 4
"""So is one with this many different numbers for each different word, unless they are codes."""
MOST_CODES = 20
"""Up to so many different whole numbers may as well be codes as quantities."""
PROBED_DATES = 20
SHORTEST_SPACED = 6
"""Fewer numbers with only spaces between them are more likely a telephone's than a vector."""
_CODE = re.compile(
    r"(?i:(.*[^a-z])?(id|code|zip|zipcode|postcode|mcc|sku|naics|fips))|.*[a-z](I[dD]|Code)"
)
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


def describe(
    name: str, cells: Cells, decimal_comma: bool, given: GivenType | None = None
) -> Column:
    sample = _sample(cells)
    if given and len(sample):
        _check_given(name, sample, decimal_comma, given)
    kind = given if given and len(sample) else _type_of(name, sample, decimal_comma)
    if kind == "date":
        return Column(name, kind, int(gaps_of(cells).sum()))
    if kind != "number":
        return Column(name, kind, cells.null_count)
    values, wrong = parse_numbers(cells, decimal_comma)
    gaps = np.isnan(values)
    if not given and _only_count(name, values[~gaps]):
        kind = "name"
    elif not given and _are_codes(name, sample, values[~gaps]):
        kind = "category"
    return Column(name, kind, int((gaps & ~wrong).sum()))


def look_like_codes(distinct: Doubles) -> bool:
    """Whole numbers of one length that leave most of their range unused, and are not rounded."""
    if len(distinct) < 3 or distinct.min() < 100 or not are_whole(distinct):
        return False
    one_length = np.ptp(np.floor(np.log10(distinct))) == 0
    return bool(one_length and np.ptp(distinct) > 10 * len(distinct) and (distinct % 5).any())


def are_whole(numbers: Doubles) -> bool:
    return bool(np.isfinite(numbers).all() and (numbers == np.floor(numbers)).all())


def has_leading_zeros(cells: Cells) -> bool:
    return is_text(cells) and bool(pc.any(pc.match_substring_regex(cells, r"^0\d+$")).as_py())


def _check_given(name: str, cells: Cells, decimal_comma: bool, given: GivenType) -> None:
    if given == "number":
        fits = not parse_numbers(cells, decimal_comma)[1][~gaps_of(cells)].all()
    elif given == "vector":
        fits = _are_vectors(cells[:1], 1)
    else:
        fits = given != "date" or date_share(cells) > 0
    if not fits and not gaps_of(cells).all():
        raise GraphError(
            f"column_types calls the column {quote(name)} a {given}, "
            f"but it holds cells such as {quote(cells[0].as_py())}",
            param="column_types",
            code="invalid_feature",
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
    may_be_compact = len(numbers) and numbers.min() > 1e7 and not _CODE.fullmatch(name)
    if (wrong.any() or may_be_compact) and _are_dates(cells):
        return "date"
    if len(numbers) and _are_numbers(numbers, cells.filter(wrong)):
        return "number"
    return _type_of_text(name, cells) if is_text(cells) else "empty"


def _are_dates(cells: Cells) -> bool:
    """Mostly, or all but for one word such as `never`. A few cells rule out most columns."""
    distinct = cells.unique()
    if not date_share(distinct[:PROBED_DATES]):
        return False
    share = date_share(distinct)
    return share >= MOSTLY or share * len(distinct) >= max(len(distinct) - 1.5, NUMBERS_A_WORD)


def _are_numbers(numbers: Doubles, words: Cells) -> bool:
    if len(numbers) >= MOSTLY * (len(numbers) + len(words)):
        return True
    distinct = len(np.unique(numbers))
    few_codes = distinct <= MOST_CODES and len(numbers) > 2 * distinct and are_whole(numbers)
    return not few_codes and distinct >= NUMBERS_A_WORD * len(words.unique())


def _only_count(name: str, numbers: Doubles) -> bool:
    """Whole numbers, all different, that run without gaps or are called an id."""
    if len(numbers) < 3 or not are_whole(numbers):
        return False
    if np.ptp(numbers) != len(numbers) - 1 and not _NAMING.fullmatch(name):
        return False
    return len(np.unique(numbers)) == len(numbers)


def _are_codes(name: str, sample: Cells, numbers: Doubles) -> bool:
    """Whole numbers that repeat, and whose name or leading zeros say that they count nothing."""
    if not (_CODE.fullmatch(name) or has_leading_zeros(sample)):
        return False
    return are_whole(numbers) and _repeat(pa.array(numbers))


def _are_vectors(cells: Cells, shortest: int) -> bool:
    items = components_of(cells)
    lengths = pc.list_value_length(items).to_numpy()
    even = lengths.min() == lengths.max() >= shortest
    return bool(even and not parse_numbers(items.flatten())[1].any())


def _type_of_text(name: str, cells: Cells) -> ColumnType:
    """Cutting into words is slow, so it comes last."""
    listed = mask_of(pc.match_substring_regex(cells, LIST_PATTERN)).mean() >= 0.1
    shortest = 2 if listed else SHORTEST_SPACED
    if _are_vectors(cells[:1], shortest) and _are_vectors(cells, shortest):
        return "vector"
    if listed and _repeat(terms_of(cells, "list")[1]):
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
