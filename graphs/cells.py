"""Parse table cells as people write them: numbers, missing values, lists and words."""

from contextlib import suppress
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from attendant.graphs.arrays import TEXT, Cells, Doubles, Indices, Mask, mask_of, unchunked

_SPREADSHEET_ERRORS = ["#n/a", "#div/0!", "#value!", "#num!"]
MISSING_WORDS = ["", "na", "n/a", "nan", "null", "none", "-", "–", "?", "\\n", *_SPREADSHEET_ERRORS]
_CURRENCY = "(?:[$€£¥₹]|usd|eur|gbp|jpy|chf|cad|aud|cny|inr|sek|nok|dkk|pln|brl|mxn)"
_PLAIN = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"

Tokenization = Literal["category", "list", "text", "name"]

LIST_PATTERN = r"^\[.*\]$|[;|]|^[^\s,]+(,[^\s,]+)+$"
_WITHOUT_SPACES = r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}])"


def parse_numbers(cells: Cells, decimal_comma: bool = False) -> tuple[Doubles, Mask]:
    """Return the values, with NaN where missing, and a mask of the cells that are not numbers."""
    if pa.types.is_nested(cells.type):
        return np.full(len(cells), np.nan), mask_of(cells.is_valid())
    if not (decimal_comma and is_text(cells) and pc.any(pc.match_substring(cells, ".")).as_py()):
        try:
            return _doubles(cells), np.zeros(len(cells), bool)
        except pa.ArrowInvalid:
            pass
    text, gaps = pc.utf8_lower(pc.utf8_trim_whitespace(cells)), missing_mask(cells)
    if not mask_of(pc.match_substring_regex(text, "[0-9０-９]|inf")).any():
        return np.full(len(cells), np.nan), ~gaps
    percent = mask_of(pc.ends_with(text, "%"))
    text = _normalize_numbers(text, *((",", ".") if decimal_comma else (".", ",")))
    fine = pc.match_substring_regex(text, _PLAIN)
    values = _doubles(pc.if_else(fine, text, None))
    return np.where(percent, values / 100, values), ~(mask_of(fine) | gaps)


def missing_mask(cells: Cells) -> Mask:
    """Mark the cells that are empty, or hold a word for a missing value such as `NA`."""
    gaps = mask_of(cells.is_null())
    if not is_text(cells):
        return gaps
    text = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
    return gaps | mask_of(pc.is_in(text, pa.array(MISSING_WORDS, text.type)))


def is_text(cells: Cells) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def _normalize_numbers(text: Cells, decimal: str, grouping: str) -> Cells:
    """Strip currency, percent and grouping marks, and write the sign and decimal as Python does."""
    full_width = pc.match_substring_regex(text, "[０-９]")
    text = pc.replace_substring(
        pc.if_else(full_width, pc.utf8_normalize(text, "NFKD"), text), "−", "-"
    )
    text = pc.replace_substring_regex(text, r"^\((.+)\)$|^(.+)-$", r"-\1\2")  # As in accounts.
    text = pc.replace_substring_regex(
        text, rf"^(-?){_CURRENCY}\s?|[\s\x{{a0}}]?({_CURRENCY}|%)$", r"\1"
    )
    marks = rf"[{grouping}'’ \x{{a0}}\x{{202f}}]"
    grouped = pc.match_substring_regex(
        text, rf"^[-+]?[1-9]\d{{0,2}}({marks}\d{{3}})+([{decimal}]\d*)?$"
    )
    text = pc.if_else(grouped, pc.replace_substring_regex(text, marks, ""), text)
    return pc.replace_substring(text, decimal, ".")


def _doubles(cells: Cells) -> Doubles:
    return np.asarray(
        unchunked(cells.cast(pa.float64(), safe=False)).to_numpy(zero_copy_only=False)
    )


def as_text(cells: Cells) -> Cells:
    if pa.types.is_nested(cells.type):
        return pc.binary_join(cells.cast(pa.large_list(TEXT)), pa.scalar(";", TEXT))
    if pa.types.is_floating(cells.type):
        with suppress(pa.ArrowInvalid):  # pandas turns whole numbers with a gap into floats.
            return cells.cast(pa.int64()).cast(TEXT)
    return cells.cast(TEXT)


def split_list(cells: Cells) -> Cells:
    """Split cells such as `a;b`, `a|b`, `a,b` or `['a', 'b']` into lists. Arrow lists are kept."""
    if pa.types.is_nested(cells.type):
        return cells
    inner = pc.utf8_trim(cells.cast(TEXT), "[] '\"\n")
    return pc.split_pattern_regex(inner, r"""['"]?\s*[;|,]\s*['"]?""")


def split_vector(cells: Cells) -> Cells:
    """Like `split_list`, but also split at spaces, which is how NumPy prints a vector."""
    if pa.types.is_nested(cells.type):
        return cells
    inner = pc.utf8_trim(cells.cast(TEXT), "[]() \n")
    if (parted := mask_of(pc.match_substring_regex(inner, "[;|,]"))).all():
        return split_list(inner)
    return split_list(pc.if_else(parted, inner, pc.replace_substring_regex(inner, r"\s+", ",")))


def tokenize(cells: Cells, cut: Tokenization) -> tuple[Indices, Cells]:
    """Split cells into lower-case terms. Return the row of each term, and the terms.

    A category is one term, a list has one for each item, and a text or a name one for each word.
    """
    cells = unchunked(cells)
    if cut == "category":
        rows, terms = np.arange(len(cells)), as_text(cells)
    else:
        cells = _split_camel_case(cells) if cut == "name" else cells
        lists = split_list(cells) if cut == "list" else _split_words(cells)
        rows = np.repeat(np.arange(len(cells)), pc.list_value_length(lists).fill_null(0))
        terms = lists.flatten().cast(TEXT)
    terms = pc.utf8_lower(pc.utf8_normalize(pc.utf8_trim_whitespace(terms), "NFKD"))
    kept = mask_of(pc.not_equal(terms, ""))
    return rows[kept], terms.filter(kept)


def _split_camel_case(names: Cells) -> Cells:
    """`spamBot17` becomes `spam Bot 17`."""
    spaced = pc.replace_substring_regex(as_text(names), "([a-z])([A-Z])", r"\1 \2")
    return pc.replace_substring_regex(spaced, "([0-9]+)", r" \1 ")


def _split_words(cells: Cells) -> Cells:
    text = as_text(cells)
    if pc.all(pc.string_is_ascii(text)).as_py():  # Unicode's classes take milliseconds to compile.
        return pc.ascii_split_whitespace(pc.replace_substring_regex(text, "[^A-Za-z0-9]+", " "))
    spaced = pc.replace_substring_regex(text, _WITHOUT_SPACES, r" \1 ")
    return pc.ascii_split_whitespace(pc.replace_substring_regex(spaced, r"[^\pL\pM\pN]+", " "))
