"""Numbers as people write them in a table."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from attendant.graphs.arrays import Cells, Doubles, Mask, mask_of, whole

GAP_WORDS = pa.array(
    [
        "",
        "na",
        "n/a",
        "#n/a",
        "nan",
        "null",
        "none",
        "-",
        "–",
        "?",
        "\\n",
        "#div/0!",
        "#value!",
        "#num!",
    ]
)
_CURRENCY = "(?:[$€£¥₹]|usd|eur|gbp|jpy|chf|cad|aud|cny|inr|sek|nok|dkk|pln|brl|mxn)"
_PLAIN = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"


def parse_numbers(cells: Cells, decimal_comma: bool = False) -> tuple[Doubles, Mask]:
    """The values, with NaN for a gap, and which cells hold something other than a number."""
    if pa.types.is_nested(cells.type):
        return np.full(len(cells), np.nan), mask_of(cells.is_valid())
    if not (decimal_comma and is_text(cells) and pc.any(pc.match_substring(cells, ".")).as_py()):
        try:
            return _doubles(cells), np.zeros(len(cells), bool)
        except pa.ArrowInvalid:
            pass
    text, gaps = pc.utf8_lower(pc.utf8_trim_whitespace(cells)), gaps_of(cells)
    if not mask_of(pc.match_substring_regex(text, "[0-9０-９]|inf")).any():
        return np.full(len(cells), np.nan), ~gaps
    percent = mask_of(pc.ends_with(text, "%"))
    text = _plain(text, *((",", ".") if decimal_comma else (".", ",")))
    fine = pc.match_substring_regex(text, _PLAIN)
    values = _doubles(pc.if_else(fine, text, None))
    return np.where(percent, values / 100, values), ~(mask_of(fine) | gaps)


def gaps_of(cells: Cells) -> Mask:
    """The empty cells, and those that only say so."""
    gaps = mask_of(cells.is_null())
    if not is_text(cells):
        return gaps
    text = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
    return gaps | mask_of(pc.is_in(text, GAP_WORDS.cast(text.type)))


def is_text(cells: Cells) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def _plain(text: Cells, decimal: str, grouping: str) -> Cells:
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
    return np.asarray(whole(cells.cast(pa.float64(), safe=False)).to_numpy(zero_copy_only=False))
