"""The words and signs that a model's vocabulary lacks."""

import unicodedata
from collections.abc import Callable, Iterator

import regex

from attendant.service.tasks.translation.marks import MARK, Found, Mark
from attendant.service.tasks.translation.placeholders import NUMBER
from attendant.service.tasks.translation.segments import UNSPACED
from attendant.service.tasks.translation.tags import RESERVED, Kind

SOFT_HYPHEN = "\xad"
_LETTER, _SIGN = "\ufde0", "\ufde1"
_GRAPHEME = regex.compile(rf"[{RESERVED}]|\X")
_READ = rf"[[\p{{L}}\p{{M}}\p{{N}}{SOFT_HYPHEN}]--[{UNSPACED}]]"
_PART = rf"(?:{_READ}|{_LETTER})++"
_WORD = regex.compile(
    rf"(?:{_SIGN}++(?:\d++[.,])*(?=\d))?{_PART}(?:{_SIGN}++{_PART})*+|(?P<signs>{_SIGN}++)",
    regex.V1,
)
_BETWEEN = regex.compile(rf"[ ,'’{_SIGN}-]{{1,3}}")
_NUMBER_BEFORE = regex.compile(r"(?r)\d\s?")
_UNIT = regex.compile(r"°?[A-Za-z]\w*\Z")
_WITHOUT_STROKES = str.maketrans(
    dict(zip("ŁłØøĐđðÐıĦħ", "LlOoDddDiHh", strict=True))
    | {"Æ": "Ae", "æ": "ae", "Œ": "Oe", "œ": "oe", "Þ": "Th", "þ": "th", "ß": "ss"}
)


def unreadable(text: str, reads: Callable[[str], bool]) -> Iterator[Found]:
    """A word with such a character is kept whole, and so is a phrase in another script."""
    lacking = {
        grapheme: (_LETTER if grapheme[0].isalnum() else _SIGN) * len(grapheme)
        for grapheme in set(text if text.isascii() else _GRAPHEME.findall(text))
        if grapheme.strip().strip(SOFT_HYPHEN)
        and not MARK.search(grapheme)
        and not _is_read(grapheme, reads)
    }
    if not lacking:
        return
    masked = _GRAPHEME.sub(lambda found: lacking.get(found[0], found[0]), text)
    phrase: tuple[int, int] | None = None
    for found in _WORD.finditer(masked):
        if _LETTER not in found[0] and _SIGN not in found[0]:
            continue
        start, stop = found.span()
        likeness = _likeness(text[start:stop], reads) if not found["signs"] else " "
        spelt = unicodedata.normalize("NFKC", text[start:stop])
        if found["signs"] and _NUMBER_BEFORE.match(text, 0, start) and _UNIT.match(spelt):
            likeness = spelt  # A unit, such as `㎡`.
        if phrase and not likeness and _BETWEEN.fullmatch(masked, phrase[1], start):
            phrase = (phrase[0], stop)
            continue
        if phrase:
            yield phrase, [Mark(Kind.ATOM, text[slice(*phrase)])]
        phrase = None if likeness else (start, stop)
        if likeness:
            kind = Kind.VOID if likeness == " " else Kind.ATOM
            yield (start, stop), [Mark(kind, text[start:stop], likeness)]
    if phrase:
        yield phrase, [Mark(Kind.ATOM, text[slice(*phrase)])]


def _is_read(grapheme: str, reads: Callable[[str], bool]) -> bool:
    """A tokenizer may spell a symbol out, and the model then writes `m2` for `㎡`."""
    is_spelt_out = unicodedata.category(grapheme[0]) == "So" and not unicodedata.is_normalized(
        "NFKC", grapheme
    )
    return reads(grapheme) and not is_spelt_out


def _likeness(word: str, reads: Callable[[str], bool]) -> str:
    """`Lodz` for `Łódź`. Empty if the word has no such spelling."""
    if not any(map(str.isalpha, word)):
        return NUMBER
    parts = unicodedata.normalize("NFD", word.translate(_WITHOUT_STROKES))
    bare = "".join(part for part in parts if not unicodedata.combining(part))
    return bare if bare.isalpha() and all(map(reads, bare)) else ""
