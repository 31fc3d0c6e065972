"""Find a column by its name, and infer its type: number, category, date, text and so on."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from attendant.core.errors import GraphError, quote, quote_all
from attendant.graphs.arrays import Cells, Doubles, mask_of, unchunked
from attendant.graphs.cells import (
    LIST_PATTERN,
    is_text,
    missing_mask,
    parse_numbers,
    split_vector,
    tokenize,
)
from attendant.graphs.dates import date_share
from attendant.graphs.options import GivenType

ColumnType = Literal[GivenType, "name", "empty"]

SAMPLE_ROWS = 5000
FEW_CATEGORIES = 100
SENTENCE_WORDS = 2.5
MOSTLY = 0.9
"""A column in which this share of the cells are numbers is numeric. The rest are mistakes."""
NUMBERS_PER_WORD = 4
"""A column with this many distinct numbers for each distinct word is numeric too."""
MAX_CODES = 20
"""A column with at most this many distinct integers may hold category codes, not quantities."""
PROBED_DATES = 20
SHORTEST_SPACED = 6
"""Fewer numbers than this, with only spaces between, are likelier a phone number than a vector."""
_CODE_NAME = re.compile(
    r"(?i:(.*[^a-z])?(id|code|zip|zipcode|postcode|mcc|sku|naics|fips))|.*[a-z](I[dD]|Code)"
)
_ID_NAME = re.compile(
    r"(?i:(.*[^a-z])?(id|uuid|index|idx|key|name|url|uri|e-?mail)|username|screenname)|.*[a-z]I[dD]"
)
_SYNONYMS = {"x": "features", "features": "x"}
"""An NPZ's `x` is what JSON calls `features`."""


@dataclass(frozen=True)
class Column:
    """A column's name, its type, and its number of missing values."""

    name: str
    type: ColumnType
    missing: int


def name_key(name: str) -> str:
    """Normalise a column name for comparison: drop letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def match_columns(names: Sequence[str], wanted: Sequence[str]) -> list[str | None]:
    """Find each wanted name, exactly or else ignoring case and separators. None if it is absent."""
    exact = set(names)
    if exact.issuperset(wanted):
        return list(wanted)
    alike: dict[str, str | None] = {}
    for name in exact.difference(wanted):
        alike[_loose(name)] = None if _loose(name) in alike else name
    return [
        name if name in exact else alike.get(_loose(name)) or alike.get(_SYNONYMS.get(name, ""))
        for name in wanted
    ]


def find_columns(names: Sequence[str], wanted: Sequence[str], param: str) -> list[str]:
    """Find the columns that an option names. An absent one is an error in `param`.

    Beyond `match_columns`, `-1` means the last column, and `amount` the only `TYPE.amount`.
    """
    columns = []
    for name, found in zip(wanted, match_columns(names, wanted), strict=True):
        if found is None and re.fullmatch(r"-[1-9]\d{0,8}", name) and -int(name) <= len(names):
            found = names[int(name)]
        if found is None and (alike := columns_ending_in(names, name)):
            if len(alike) > 1:
                raise GraphError(
                    f"{param} names the column {quote(name)}; say which of {quote_all(alike)}",
                    param=param,
                    code="ambiguous_columns",
                )
            found = alike[0]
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


def columns_ending_in(names: Sequence[str], wanted: str) -> list[str]:
    """Return the columns of a typed graph or of edges that have this name after their type's."""
    return [name for name in names if _loose(name).endswith(f".{_loose(wanted)}")]


def _loose(name: str) -> str:
    return re.sub(r"(?<=.)[\s_-]+", "", name.strip().casefold()) or "?"


def describe_column(
    name: str, cells: Cells, decimal_comma: bool, given: GivenType | None = None
) -> Column:
    """Infer a column's type from a sample of its cells, or check the type that the user gave."""
    sample = _sample(cells)
    if given and len(sample):
        _check_given(name, sample, decimal_comma, given)
    kind = given if given and len(sample) else _type_of(name, sample, decimal_comma)
    if kind == "date":
        return Column(name, kind, int(missing_mask(cells).sum()))
    if kind != "number":
        return Column(name, kind, cells.null_count)
    values, wrong = parse_numbers(cells, decimal_comma)
    gaps = np.isnan(values)
    if not given and _are_row_ids(name, values[~gaps]):
        kind = "name"
    elif not given and _are_codes(name, sample, values[~gaps]):
        kind = "category"
    return Column(name, kind, int((gaps & ~wrong).sum()))


def look_like_codes(distinct: Doubles) -> bool:
    """Whether these are sparse, unrounded integers of one length, as postcodes are."""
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
        fits = not parse_numbers(cells, decimal_comma)[1][~missing_mask(cells)].all()
    elif given == "vector":
        fits = _are_vectors(cells[:1], 1)
    else:
        fits = given != "date" or date_share(cells) > 0
    if not fits and not missing_mask(cells).all():
        raise GraphError(
            f"column_types calls the column {quote(name)} a {given}, "
            f"but it holds cells such as {quote(cells[0].as_py())}",
            param="column_types",
            code="invalid_feature",
        )


def _sample(cells: Cells) -> Cells:
    present = unchunked(cells.drop_null() if cells.null_count else cells)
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
    may_be_compact = len(numbers) and numbers.min() > 1e7 and not _CODE_NAME.fullmatch(name)
    if (wrong.any() or may_be_compact) and _are_dates(cells):
        return "date"
    if len(numbers) and _are_numbers(numbers, cells.filter(wrong)):
        return "number"
    return _type_of_text(name, cells) if is_text(cells) else "empty"


def _are_dates(cells: Cells) -> bool:
    """Whether most cells are dates, or all but one word such as `never`."""
    distinct = cells.unique()
    if not date_share(distinct[:PROBED_DATES]):
        return False
    share = date_share(distinct)
    return share >= MOSTLY or share * len(distinct) >= max(len(distinct) - 1.5, NUMBERS_PER_WORD)


def _are_numbers(numbers: Doubles, words: Cells) -> bool:
    if len(numbers) >= MOSTLY * (len(numbers) + len(words)):
        return True
    distinct = len(np.unique(numbers))
    few_codes = distinct <= MAX_CODES and len(numbers) > 2 * distinct and are_whole(numbers)
    return not few_codes and distinct >= NUMBERS_PER_WORD * len(words.unique())


def _are_row_ids(name: str, numbers: Doubles) -> bool:
    """Whether these are distinct integers that are consecutive, or whose column is named an id."""
    if len(numbers) < 3 or not are_whole(numbers):
        return False
    if _ID_NAME.fullmatch(name):  # A few rows may have been sent twice.
        return len(np.unique(numbers)) >= MOSTLY * len(numbers)
    return np.ptp(numbers) == len(numbers) - 1 and len(np.unique(numbers)) == len(numbers)


def _are_codes(name: str, sample: Cells, numbers: Doubles) -> bool:
    """Whether these are repeating integers that a name or leading zeros mark as codes."""
    if not (_CODE_NAME.fullmatch(name) or has_leading_zeros(sample)):
        return False
    return are_whole(numbers) and _mostly_repeat(pa.array(numbers))


def _are_vectors(cells: Cells, shortest: int) -> bool:
    items = split_vector(cells)
    lengths = pc.list_value_length(items).to_numpy()
    even = lengths.min() == lengths.max() >= shortest
    return bool(even and not parse_numbers(items.flatten())[1].any())


def _type_of_text(name: str, cells: Cells) -> ColumnType:
    """Infer the type of a column of strings. Splitting into words is slow, so it is tried last."""
    listed = mask_of(pc.match_substring_regex(cells, LIST_PATTERN)).mean() >= 0.1
    shortest = 2 if listed else SHORTEST_SPACED
    if _are_vectors(cells[:1], shortest) and _are_vectors(cells, shortest):
        return "vector"
    if listed and _mostly_repeat(tokenize(cells, "list")[1]):
        return "list"
    spaced = mask_of(pc.match_substring_regex(cells, "[ ,\u0e00-\u0e7f\u3040-\u9fff]")).mean() > 0.5
    repeats = _mostly_repeat(tokenize(cells, "category")[1])
    if repeats and (not spaced or len(cells.unique()) <= FEW_CATEGORIES):
        return "category"
    if not repeats and (not spaced or _ID_NAME.fullmatch(name)):
        return "name"
    words = tokenize(cells, "text")[1]
    if len(words) >= SENTENCE_WORDS * len(cells):
        return "text"
    return "category" if repeats else "text" if _mostly_repeat(words) else "name"


def _mostly_repeat(terms: Cells) -> bool:
    """Whether most terms occur more than once."""
    counts = np.asarray(pc.value_counts(terms).field("counts"))
    return bool(len(terms) and counts[counts > 1].sum() > len(terms) / 2)
