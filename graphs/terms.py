"""Cut cells into terms: a category whole, a list into items, a text or a name into words."""

from contextlib import suppress
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from attendant.graphs.arrays import TEXT, Cells, Indices, mask_of, whole

Cut = Literal["category", "list", "text", "name"]

LIST_PATTERN = r"^\[.*\]$|[;|]|^[^\s,]+(,[^\s,]+)+$"
_WITHOUT_SPACES = r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}])"


def as_text(cells: Cells) -> Cells:
    if pa.types.is_nested(cells.type):
        return pc.binary_join(cells.cast(pa.large_list(TEXT)), pa.scalar(";", TEXT))
    if pa.types.is_floating(cells.type):
        with suppress(pa.ArrowInvalid):  # pandas turns whole numbers with a gap into floats.
            return cells.cast(pa.int64()).cast(TEXT)
    return cells.cast(TEXT)


def items_of(cells: Cells) -> Cells:
    """Lists, be they real ones or written as `a;b`, `a|b`, `a,b` or `['a', 'b']`."""
    if pa.types.is_nested(cells.type):
        return cells
    inner = pc.utf8_trim(cells.cast(TEXT), "[] '\"\n")
    return pc.split_pattern_regex(inner, r"""['"]?\s*[;|,]\s*['"]?""")


def components_of(cells: Cells) -> Cells:
    """As `items_of`, and also where only spaces part the numbers, as NumPy prints them."""
    if pa.types.is_nested(cells.type):
        return cells
    inner = pc.utf8_trim(cells.cast(TEXT), "[]() \n")
    if (parted := mask_of(pc.match_substring_regex(inner, "[;|,]"))).all():
        return items_of(inner)
    return items_of(pc.if_else(parted, inner, pc.replace_substring_regex(inner, r"\s+", ",")))


def terms_of(cells: Cells, cut: Cut) -> tuple[Indices, Cells]:
    """Every term in lower case, and beside it the row that holds it."""
    cells = whole(cells)
    if cut == "category":
        rows, terms = np.arange(len(cells)), as_text(cells)
    else:
        cells = _parted(cells) if cut == "name" else cells
        lists = items_of(cells) if cut == "list" else _words_of(cells)
        rows = np.repeat(np.arange(len(cells)), pc.list_value_length(lists).fill_null(0))
        terms = lists.flatten().cast(TEXT)
    terms = pc.utf8_lower(pc.utf8_normalize(pc.utf8_trim_whitespace(terms), "NFKD"))
    kept = mask_of(pc.not_equal(terms, ""))
    return rows[kept], terms.filter(kept)


def _parted(names: Cells) -> Cells:
    """`spamBot17` becomes `spam Bot 17`."""
    spaced = pc.replace_substring_regex(as_text(names), "([a-z])([A-Z])", r"\1 \2")
    return pc.replace_substring_regex(spaced, "([0-9]+)", r" \1 ")


def _words_of(cells: Cells) -> Cells:
    text = as_text(cells)
    if pc.all(pc.string_is_ascii(text)).as_py():  # Unicode's classes take milliseconds to compile.
        return pc.ascii_split_whitespace(pc.replace_substring_regex(text, "[^A-Za-z0-9]+", " "))
    spaced = pc.replace_substring_regex(text, _WITHOUT_SPACES, r" \1 ")
    return pc.ascii_split_whitespace(pc.replace_substring_regex(spaced, r"[^\pL\pM\pN]+", " "))
