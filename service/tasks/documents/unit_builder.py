"""Build a translation unit from the text and the inline tags that a reader finds in a paragraph."""

import html
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from attendant.service.tasks.documents.document import (
    Item,
    TranslationUnit,
    concat,
    render,
    texts_of,
)
from attendant.service.tasks.translation.spans import RESERVED, TAG, SpanKind, tag

MAX_DEPTH = 32
"""Paired tags that are nested deeper than this count as unpaired."""
_SEPARATED_DIGITS = re.compile(r"\d[.,]\d")
_RESERVED = re.compile(f"([{RESERVED}]+)")

MARKUP_ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
_SPECIAL = re.compile(
    r"(?P<entity>&(?:#[0-9]{1,8}|#[xX][0-9a-fA-F]{1,8}|[A-Za-z][A-Za-z0-9]{0,32});"
    r"|&(?:amp|nbsp|lt|gt|quot|copy)(?![\w=]))"
    r"|(?P<space>[ \t\r\n\f]{2,}|[\t\r\n\f])"
    r"|(?P<block>\{%[^{}]{0,200}%\}|\{\{\s?(?:[#/^!>]|else\b)[^{}]{0,200}\}\})"
    r"|(?P<value>\{\{\{?(?=[^{}]{0,200}[<>&\"'\r\n])[^{}]{1,200}\}\}\}?)"
)
"""Entities, white space that collapses, and template expressions, which must not be escaped."""
_KINDS = {"space": SpanKind.SPACE, "block": SpanKind.BOUNDARY, "value": SpanKind.PLACEHOLDER}


@dataclass(slots=True)
class _Token:
    """A run of text, or one inline tag."""

    kind: SpanKind | None
    """None for text."""
    text: str
    """The unescaped text. For a tag, its hint: what the model should see in its place."""
    source: Item
    translated: Item | None = None
    """What the tag is written as once the unit is translated, if that differs from `source`."""


class UnitBuilder:
    """Collects text and inline tags in order, and makes a unit that can write them back."""

    def __init__(
        self,
        escapes: Mapping[str, str] | None = None,
        guarded: str = "",
        unpaired: SpanKind = SpanKind.BOUNDARY,
    ) -> None:
        """`escapes` maps characters of a translation to their spelling in the format.

        A character in `guarded` gets a backslash, unless the source has it without one. An opening
        or closing tag with no partner is of the kind `unpaired`.
        """
        self._escapes, self._guarded, self._unpaired = escapes or {}, guarded, unpaired
        self._tokens: list[_Token] = []
        self._open: list[tuple[str, _Token]] = []

    def add_text(self, text: str, source: str | None = None) -> None:
        """Add unescaped text. `source` is its spelling in the file if that differs, as `&amp;`."""
        if not _RESERVED.search(text):
            self._tokens.append(_Token(None, text, text if source is None else source))
        elif source is not None and len(text) == 1:
            self.add_tag(SpanKind.VOID, source)
        else:
            for index, part in enumerate(_RESERVED.split(text)):
                self._tokens.append(_Token(SpanKind.VOID if index % 2 else None, part, part))

    def add_escaped_text(self, source: str) -> None:
        """Add the text between two tags of HTML, XML or WebVTT, with its entities decoded."""
        done = 0
        for found in _SPECIAL.finditer(source):
            self.add_text(source[done : found.start()])
            done = found.end()
            if found.lastgroup in _KINDS:
                self.add_tag(_KINDS[found.lastgroup], found[0])
            elif (character := html.unescape(found[0])) and len(character) <= 2:
                self.add_text(character, found[0])
            else:
                self.add_tag(SpanKind.PLACEHOLDER, found[0])
        self.add_text(source[done:])

    def add_tag(self, kind: SpanKind, source: Item, hint: str = "") -> None:
        self._tokens.append(_Token(kind, hint, source))

    def open_tag(self, name: str, source: Item) -> None:
        self.add_tag(self._unpaired, source)
        if len(self._open) < MAX_DEPTH:
            self._open.append((name, self._tokens[-1]))

    def close_tag(self, name: str, source: Item, translated: Item | None = None) -> None:
        self._tokens.append(_Token(self._unpaired, "", source, translated))
        if any(name == opened for opened, _ in self._open):
            while (opening := self._open.pop())[0] != name:
                pass
            opening[1].kind, self._tokens[-1].kind = SpanKind.OPEN, SpanKind.CLOSE

    def build(self) -> Item:
        """Make the unit. With no words to translate, the result is the source as it was."""
        tokens = self._tokens
        if not any(token.kind is None and _is_translatable(token.text) for token in tokens):
            return concat([token.source for token in tokens])
        escapes = self._learn_escapes()
        tagged = "".join(
            token.text
            if token.kind is None
            else tag(token.kind, number, _RESERVED.sub("", token.text))
            for number, token in enumerate(tokens)
        )
        inner = [text for token in tokens for text in texts_of(token.source)]
        return TranslationUnit([tagged, *inner], partial(_write, tokens, tagged, escapes))

    def _learn_escapes(self) -> dict[int, str]:
        """Make the table that escapes a translation, spelling each character as the source does."""
        words = [token for token in self._tokens if token.kind is None]
        bare = set().union(*(token.text for token in words if token.text == token.source))
        escapes = {sign: f"\\{sign}" for sign in self._guarded if sign not in bare}
        escapes |= self._escapes
        for token in words:
            if len(token.text) != 1 or token.text == token.source or token.text == " ":
                continue
            if str(token.source).startswith("\\") and token.text in bare:
                # `*` and `\*` differ in meaning, so the escaped one is kept as a tag.
                token.kind, token.text = SpanKind.VOID, ""
            else:
                escapes[token.text] = str(token.source)
        return str.maketrans(escapes)


def _is_translatable(text: str) -> bool:
    """Whether the text has letters, or a number whose separators depend on the language."""
    return any(map(str.isalpha, text)) or bool(_SEPARATED_DIGITS.search(text))


def _write(
    tokens: Sequence[_Token], tagged: str, escapes: dict[int, str], translations: Sequence[str]
) -> str:
    own, *inner = translations
    if own == tagged:
        return "".join(render((token.source for token in tokens), inner))
    tags = render((token.translated or token.source for token in tokens), inner)
    parts, done = list[str](), 0
    for found in TAG.finditer(own):
        parts += own[done : found.start()].translate(escapes), tags[int(found[2])]
        done = found.end()
    return "".join(parts) + own[done:].translate(escapes)


def text_unit(text: str, escapes: Mapping[str, str] | None = None) -> Item:
    """Make the unit for a text that has no markup."""
    builder = UnitBuilder(escapes)
    builder.add_text(text)
    return builder.build()
