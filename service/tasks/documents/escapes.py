"""Java's and Android's escapes: the model reads the plain words, and its own are escaped again."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from attendant.service.tasks.documents.passage import Passage
from attendant.service.tasks.translation.placeholders import PROTECTED
from attendant.service.tasks.translation.tags import Kind

APOSTROPHE = "’"
"""The typographic one, which no syntax gives a meaning."""

_ESCAPE = re.compile(
    r"(?P<line> {0,8}(?:\\[nrt])++ {0,8})|(?P<unicode>(?:\\u[dD][89abAB][0-9a-fA-F]{2})?"
    r"\\u[0-9a-fA-F]{4})|\\(?P<sign>['\"?!:=])|\\(?:[\\#]|@\w*+)"
)
_NEEDS_ESCAPES = re.compile(r"\{\d{1,2}[,}]|%\d\$|@(?:android:)?string/")
"""Placeholders of Java's and Android's, where a plain apostrophe would be syntax."""
_ESCAPED_APOSTROPHE = re.compile(r"\w\\'\w")
_OPENING_QUOTE = re.compile(r"(?<![^\s(\[])’(?=\S)")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]++")


@dataclass(frozen=True)
class Escapes:
    """How one message spells the characters that its syntax gives a meaning."""

    spellings: Mapping[str, str]
    is_ascii: bool
    """Whether all other characters are written as `\\u00e9`."""

    @classmethod
    def of(cls, text: str) -> Self:
        """The source shows its syntax. Where it leaves a doubt, an apostrophe is typographic."""
        escapes = list(_escapes(text)) if "\\" in text else []
        if not (escapes or _NEEDS_ESCAPES.search(text)):
            return cls({}, is_ascii=False)
        bare = _ESCAPE.sub("", PROTECTED.sub("", text))
        defaults = {"'": APOSTROPHE, '"': '\\"'} if escapes else {"'": APOSTROPHE}
        spellings = {sign: spelling for sign, spelling in defaults.items() if sign not in bare}
        unescaped = set(bare) - ({"'"} if _ESCAPED_APOSTROPHE.search(text) else set())
        for found in escapes:
            # In `'\'`, and wherever else a sign is also bare, the backslash is text.
            character = _meaning(found)
            if character.strip(" ") and not (found["sign"] and character in unescaped):
                spellings[character] = found[0]
        return cls(spellings, text.isascii() and any(found["unicode"] for found in escapes))

    def write(self, words: str) -> str:
        """A protected span, such as a path or a tag, was not unescaped, and so is not escaped."""
        if not (self.spellings or self.is_ascii):
            return words
        if self.spellings.get("'") == APOSTROPHE:
            words = typographic(words)
        table = str.maketrans(dict(self.spellings))
        words = _outside_protected(words, lambda part: part.translate(table))
        return _NOT_ASCII.sub(_code_units, words) if self.is_ascii else words

    def read(self, passage: Passage, text: str) -> None:
        """Add the text's plain words, with a mark for each escape that is no part of a word."""
        words, done = "", 0
        for found in _escapes(text) if "\\" in text else ():
            words += text[done : found.start()]
            done = found.end()
            if (character := _meaning(found)) in self.spellings:
                words += character
                continue
            passage.words(words)
            words = ""
            passage.mark(_kind(found), found[0])
        passage.words(words + text[done:])


def typographic(words: str) -> str:
    """With curly apostrophes and single quotes."""
    if "'" not in words:
        return words
    curly = _outside_protected(words, lambda part: part.replace("'", APOSTROPHE))
    return _OPENING_QUOTE.sub("‘", curly)


def _outside_protected(words: str, change: Callable[[str], str]) -> str:
    parts, done = list[str](), 0
    for found in PROTECTED.finditer(words):
        parts += change(words[done : found.start()]), found[0]
        done = found.end()
    return "".join(parts) + change(words[done:])


def _escapes(text: str) -> Iterator[re.Match[str]]:
    """The backslashes of a path or of code are none."""
    done = 0
    for found in PROTECTED.finditer(text):
        start = found.start()
        if text[start - 1 : start + 1] != "\\@":
            yield from _ESCAPE.finditer(text, done, start)
            done = found.end()
    yield from _ESCAPE.finditer(text, done)


def _kind(found: re.Match[str]) -> Kind:
    """Of the mark for an escape. A line's end in the middle of a sentence only wraps it."""
    if found["unicode"]:
        return Kind.SPACE if _meaning(found) == " " else Kind.VOID
    if not found["line"]:
        return Kind.ATOM
    text, (start, stop) = found.string, found.span()
    before, after = text[start - 1 : start], text[stop : stop + 1]
    goes_on = (before.isalpha() or before == ",") and after.islower()
    return Kind.SOFT if goes_on and found[0].strip() == "\\n" else Kind.WALL


def _meaning(escape: re.Match[str]) -> str:
    """Empty for one that cannot be part of a sentence, or that is syntax unless it is escaped."""
    if not escape["unicode"]:
        return escape["sign"] or ""
    units = bytes.fromhex(escape[0].replace("\\u", ""))
    character = units.decode("utf-16-be", "surrogatepass")
    is_sign = character.isascii() and not character.isalnum() and character not in " '\""
    is_text = len(character) == 1 and (character.isprintable() or character in "\xa0\u202f")
    return character if is_text and not is_sign else ""


def _code_units(found: re.Match[str]) -> str:
    digits = found[0].encode("utf-16-be").hex()
    return "".join(f"\\u{digits[at : at + 4]}" for at in range(0, len(digits), 4))
