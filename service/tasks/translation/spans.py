"""Protected spans: the parts of a text that the model must not translate, such as URLs and markup.

In a `ProtectedText`, each span is one marker character. A document reader sends its markup to the
model's replica inside plain strings, as tags: a marker, a number, a hint and `END`. The markers and
`END` are Unicode noncharacters, which are set aside for such use.
"""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from itertools import accumulate, takewhile
from typing import Self

from attendant.service.tasks.translation.sentences import Span

END = "\ufdef"
RESERVED = "\ufdd0-\ufdef"
"""The range of the markers and `END`, for use in a character class."""
SOFT_HYPHEN = "\xad"
TAG = re.compile(f"([\ufdd0-\ufdd6])([0-9]+):([^{RESERVED}]*){END}")

MARKER = re.compile(f"[{RESERVED}]")


class SpanKind(StrEnum):
    """How a protected span behaves in its sentence. Each value is the kind's marker character."""

    OPEN = "\ufdd0"
    """The first of a pair of tags around words, such as a link's. Pairs nest."""
    CLOSE = "\ufdd1"
    VOID = "\ufdd2"
    """Stands beside a word, and is no part of the grammar: an image, an emoji."""
    PLACEHOLDER = "\ufdd3"
    """Has the role of a word, so the model sees a placeholder for it: code, a variable, a URL."""
    BOUNDARY = "\ufdd4"
    """Ends a sentence. Its hint, if any, is the number that the counts after it stand for."""
    LINE_BREAK = "\ufdd5"
    """A line break inside a sentence. The translation gets it at about the same place."""
    SPACE = "\ufdd6"
    """White space that is kept between sentences, and is one space inside one."""


def tag(kind: SpanKind, number: int, hint: str = "") -> str:
    """Encode markup. `number` tells the document reader which one came back."""
    return f"{kind}{number}:{hint}{END}"


def untagged(text: str) -> str:
    """The text without its tags, for counting characters and detecting the language."""
    return TAG.sub(lambda found: "" if found[1] in (SpanKind.OPEN, SpanKind.CLOSE) else " ", text)


_VIEW = str.maketrans(
    {
        kind.value: {SpanKind.PLACEHOLDER: "#", SpanKind.BOUNDARY: "\n"}.get(kind, " ")
        for kind in SpanKind
    }
)
_UNSEEN = frozenset((SpanKind.OPEN, SpanKind.CLOSE, SpanKind.VOID, SpanKind.SPACE, " "))


@dataclass(frozen=True, slots=True)
class ProtectedSpan:
    """One part of a text that is kept from the model and put back into the translation."""

    kind: SpanKind
    written: str
    """What the translation has in its place."""
    hint: str = ""
    """Its preferred placeholder, if any, such as a number for `%d`. A space if it parts words."""
    is_term: bool = False
    """Whether it is a word that the translation must use, such as a glossary's."""
    is_positional: bool = False
    """Whether it is filled in by position, as `%s` is, and so may not be reordered."""
    original: str = ""
    """A term's source words. The first try shows these, as the model may well get them right."""


Replacement = tuple[Span, Sequence[ProtectedSpan]]
"""A range of a text, and the protected spans that take its place."""


@dataclass(frozen=True)
class ProtectedText:
    """A text with a marker character in place of each protected span, and those spans in order."""

    text: str
    spans: Sequence[ProtectedSpan] = ()

    @classmethod
    def of(cls, text: str, *, tagged: bool = False) -> Self:
        """Decode a document's tags. In an untagged text, a stray marker is itself protected."""
        spans: list[ProtectedSpan] = []

        def to_marker(found: re.Match[str]) -> str:
            kind, hint = (SpanKind(found[1]), found[3]) if tagged else (SpanKind.VOID, "")
            spans.append(ProtectedSpan(kind, found[0], hint))
            return kind

        return cls((TAG if tagged else MARKER).sub(to_marker, text), spans)

    @cached_property
    def offsets(self) -> list[int]:
        """Where in the text each span's marker is."""
        return [found.start() for found in MARKER.finditer(self.text)] if self.spans else []

    def __getitem__(self, span: Span) -> "ProtectedText":
        first, last = (bisect_left(self.offsets, offset) for offset in span)
        return ProtectedText(self.text[slice(*span)], self.spans[first:last])

    def view(self) -> str:
        """The text for the sentence splitter, with an ordinary character for each marker."""
        return self.text.translate(_VIEW) if self.spans else self.text

    def written(self) -> str:
        """The text with every span put back."""
        spans = iter(self.spans)
        return MARKER.sub(lambda _: next(spans).written, self.text) if self.spans else self.text

    def plain(self) -> str:
        """The text on one line and without markup, to quote in a warning."""
        words = (each.original or each.written for each in self.spans)
        return " ".join(untagged(MARKER.sub(lambda _: next(words), self.text)).split())

    def replace(self, found: Iterable[Replacement]) -> "ProtectedText":
        """Protect more ranges of the text. They must be in order and not overlap."""
        parts: list[ProtectedText] = []
        done = 0
        for (start, stop), spans in found:
            parts += self[done, start], ProtectedText("".join(each.kind for each in spans), spans)
            done = stop
        if not parts:
            return self
        parts.append(self[done, len(self.text)])
        text = "".join(part.text for part in parts)
        return ProtectedText(text, [each for part in parts for each in part.spans])

    def around(self, protected: ProtectedSpan) -> list[ProtectedSpan]:
        """What replaces this whole text: `protected`, with the text's own markup around it."""
        inner = [each for each in self.spans if each.kind != SpanKind.SPACE]
        opening = list(takewhile(lambda each: each.kind == SpanKind.OPEN, inner))
        return [*opening, protected, *inner[len(opening) :]]

    def forcing_terms(self, placeholders: Collection[int] | None = None) -> "ProtectedText":
        """Show the model the target words of these glossary terms (by placeholder), or of all."""
        numbers = accumulate(each.kind == SpanKind.PLACEHOLDER for each in self.spans)
        spans = [
            replace(each, original="")
            if placeholders is None or number - 1 in placeholders
            else each
            for each, number in zip(self.spans, numbers, strict=True)
        ]
        return ProtectedText(self.text, spans)

    def widened(self, span: Span) -> Span:
        """Extend a sentence's range to the adjacent tags whose other halves are inside it."""
        (start, stop), opened, closed = span, 0, 0
        for protected in self[span].spans:
            if protected.kind == SpanKind.OPEN:
                opened += 1
            elif protected.kind == SpanKind.CLOSE:
                opened, closed = (opened - 1, closed) if opened else (0, closed + 1)
        first = self._reach(range(start - 1, -1, -1), SpanKind.OPEN, SpanKind.CLOSE, closed)
        last = self._reach(range(stop, len(self.text)), SpanKind.CLOSE, SpanKind.OPEN, opened)
        return start if first is None else first, stop if last is None else last + 1

    def _reach(
        self, offsets: range, wanted: SpanKind, opposite: SpanKind, count: int
    ) -> int | None:
        """The offset of the farthest of `count` unmatched `wanted` tags before the next word."""
        farthest, depth = None, 0
        for offset in offsets:
            if not count or (character := self.text[offset]) not in _UNSEEN:
                break
            if character == opposite:
                depth += 1
            elif character == wanted and depth:
                depth -= 1
            elif character == wanted:
                farthest, count = offset, count - 1
        return farthest
