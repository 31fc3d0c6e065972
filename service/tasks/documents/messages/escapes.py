"""Backslash escapes and access keys in messages: removed for the model, and restored after it."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import regex

from attendant.service.tasks.documents.unit_builder import UnitBuilder
from attendant.service.tasks.translation.patterns import PROTECTED
from attendant.service.tasks.translation.spans import SpanKind

APOSTROPHE = "’"
"""The typographic apostrophe, which is safe in every message syntax."""

_ESCAPE = re.compile(
    r"(?P<line> {0,8}(?:\\[nrt])++ {0,8})|(?P<unicode>(?:\\u[dD][89abAB][0-9a-fA-F]{2})?"
    r"\\u[0-9a-fA-F]{4})|\\(?P<sign>['\"?!:=])|\\(?:[\\#]|@\w*+)"
)
_NEEDS_ESCAPES = re.compile(r"\{\d{1,2}[,}]|%\d\$|@(?:android:)?string/")
"""The placeholders of Java and Android, in whose messages a plain apostrophe is syntax."""
_ESCAPED_APOSTROPHE = re.compile(r"\w\\'\w")
_OPENING_QUOTE = re.compile(r"(?<![^\s(\[])’(?=\S)")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]++")
_C_ESCAPE = re.compile(r"\\(?:[uU]([0-9a-fA-F]{4})|(.))", re.S)
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t", "f": "\f"}

MAX_LABEL_CHARACTERS = 60
"""A longer message is not a label, and has no access key."""

_ACCESS_KEY = re.compile(
    r"(?<!\S)(?P<sign>[&_])(?=[^\W\d_]++(?![\w;]))"
    r"|(?<!\S)[A-Z][a-z]{0,20}(?P<inner>[&_])(?=[a-z]++(?![\w;]))"
)
_NOT_WORDS = re.compile(r"\\u\w{4}|\\\w|\{[^{}]*\{|\}[^{}]*\{")
"""Escapes and selectors, whose letters must not get the access key."""


@dataclass(frozen=True)
class Escapes:
    """How one message, from Java or Android, escapes the characters that are special in it."""

    spellings: Mapping[str, str]
    is_ascii: bool
    """Whether all other characters are written as `\\u00e9`."""

    @classmethod
    def of(cls, text: str) -> Self:
        """Infer the escapes from the source. If in doubt, apostrophes become typographic."""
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
        """Escape translated text, except in protected spans such as paths."""
        if not (self.spellings or self.is_ascii):
            return words
        if self.spellings.get("'") == APOSTROPHE:
            words = typographic(words)
        table = str.maketrans(dict(self.spellings))
        words = map_between(PROTECTED, words, lambda part: part.translate(table))
        return ascii_escaped(words) if self.is_ascii else words

    def read(self, builder: UnitBuilder, text: str) -> None:
        """Add the unescaped text to a unit. An escape such as `\\n` becomes an inline tag."""
        words, done = "", 0
        for found in _escapes(text) if "\\" in text else ():
            words += text[done : found.start()]
            done = found.end()
            if (character := _meaning(found)) in self.spellings:
                words += character
                continue
            builder.add_text(words)
            words = ""
            builder.add_tag(_kind(found), found[0])
        builder.add_text(words + text[done:])


def typographic(words: str) -> str:
    """Replace straight apostrophes and single quotes by curly ones."""
    if "'" not in words:
        return words
    curly = map_between(PROTECTED, words, lambda part: part.replace("'", APOSTROPHE))
    return _OPENING_QUOTE.sub("‘", curly)


def map_between(
    pattern: "re.Pattern[str] | regex.Pattern[str]", words: str, change: Callable[[str], str]
) -> str:
    """Apply `change` to the text between the matches of `pattern`."""
    parts, done = list[str](), 0
    for found in pattern.finditer(words):
        parts += change(words[done : found.start()]), found[0]
        done = found.end()
    return "".join(parts) + change(words[done:])


def _escapes(text: str) -> Iterator[re.Match[str]]:
    """Find the escapes. A backslash in a protected span, such as a path or code, is not one."""
    done = 0
    for found in PROTECTED.finditer(text):
        start = found.start()
        if text[start - 1 : start + 1] != "\\@":
            yield from _ESCAPE.finditer(text, done, start)
            done = found.end()
    yield from _ESCAPE.finditer(text, done)


def _kind(found: re.Match[str]) -> SpanKind:
    """Choose the kind of inline tag for an escape. A `\\n` in mid-sentence only wraps the line."""
    if found["unicode"]:
        return SpanKind.SPACE if _meaning(found) == " " else SpanKind.VOID
    if not found["line"]:
        return SpanKind.PLACEHOLDER
    text, (start, stop) = found.string, found.span()
    before, after = text[start - 1 : start], text[stop : stop + 1]
    goes_on = (before.isalpha() or before == ",") and after.islower()
    return SpanKind.LINE_BREAK if goes_on and found[0].strip() == "\\n" else SpanKind.BOUNDARY


def _meaning(escape: re.Match[str]) -> str:
    """Decode an escape, or return "" if its character is no text or would be read as syntax."""
    if not escape["unicode"]:
        return escape["sign"] or ""
    units = bytes.fromhex(escape[0].replace("\\u", ""))
    character = units.decode("utf-16-be", "surrogatepass")
    is_sign = character.isascii() and not character.isalnum() and character not in " '\""
    is_text = len(character) == 1 and (character.isprintable() or character in "\xa0\u202f")
    return character if is_text and not is_sign else ""


def ascii_escaped(text: str) -> str:
    """Write each character outside ASCII as Java does, as in `\\u00e9`."""
    return _NOT_ASCII.sub(_code_units, text)


def unescaped(text: str) -> str:
    """Decode the backslash escapes that Java, Android and Apple share.

    Raises `ValueError` if they spell half of a character.
    """

    def decoded(found: re.Match[str]) -> str:
        return chr(int(found[1], 16)) if found[1] else _CONTROLS.get(found[2], found[2])

    try:
        return _C_ESCAPE.sub(decoded, text).encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError:
        raise ValueError("a string holds half of a character") from None


def escaped(text: str, signs: str = "") -> str:
    """Undo `unescaped`, and put a backslash before each of `signs`."""
    spellings = {control: letter for letter, control in _CONTROLS.items()}
    spellings |= {sign: sign for sign in f"\\{signs}"}
    return text.translate({ord(sign): f"\\{spelling}" for sign, spelling in spellings.items()})


def _code_units(found: re.Match[str]) -> str:
    digits = found[0].encode("utf-16-be").hex()
    return "".join(f"\\u{digits[at : at + 4]}" for at in range(0, len(digits), 4))


def find_access_key(text: str, signs: str) -> int | None:
    """Return the offset of the sign that marks an access key, as in `&Open` or `E_xit`."""
    found = _ACCESS_KEY.search(text) if len(text) <= MAX_LABEL_CHARACTERS else None
    if not found or found[0][-1] not in signs or text.count(found[0][-1]) > 1 or "<" in text:
        return None
    return found.end() - 1


def with_access_key(text: str, sign: str, letter: str) -> str:
    """Mark the access key in a translation: at the same letter if it has one, else the first."""
    free = PROTECTED.sub(lambda found: " " * len(found[0]), text)
    free = _NOT_WORDS.sub(lambda found: " " * len(found[0]), free)
    found = re.search(re.escape(letter), free, re.I) or re.search(r"[^\W\d_]", free)
    return text[: found.start()] + sign + text[found.start() :] if found else text
