"""A text in which all that the model must not see has shrunk to one character each."""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, takewhile
from typing import Self

from attendant.service.tasks.translation.segments import Span
from attendant.service.tasks.translation.tags import RESERVED, TAG, Kind, untagged

MARK = re.compile(f"[{RESERVED}]")
_VIEW = str.maketrans(
    {kind.value: {Kind.ATOM: "#", Kind.WALL: "\n"}.get(kind, " ") for kind in Kind}
)
_UNSEEN = frozenset((Kind.OPEN, Kind.CLOSE, Kind.VOID, Kind.SPACE, " "))


@dataclass(frozen=True, slots=True)
class Mark:
    kind: Kind
    written: str
    """What the translation has in its place."""
    likeness: str = ""
    """What the model may be shown for it."""
    is_term: bool = False
    """From the glossary."""
    is_ordered: bool = False
    """A placeholder that is filled by position, such as `%s`."""
    original: str = ""
    """A term's own words. The model reads these first, as it may well translate them as wanted."""


Found = tuple[Span, Sequence[Mark]]


@dataclass(frozen=True)
class Marked:
    text: str
    """With each mark's kind in its place."""
    marks: Sequence[Mark] = ()

    @classmethod
    def of(cls, text: str, *, tagged: bool = False) -> Self:
        marks: list[Mark] = []

        def shrink(found: re.Match[str]) -> str:
            kind, likeness = (Kind(found[1]), found[3]) if tagged else (Kind.VOID, "")
            marks.append(Mark(kind, found[0], likeness))
            return kind

        return cls((TAG if tagged else MARK).sub(shrink, text), marks)

    @cached_property
    def offsets(self) -> list[int]:
        return [found.start() for found in MARK.finditer(self.text)] if self.marks else []

    def __getitem__(self, span: Span) -> "Marked":
        first, last = (bisect_left(self.offsets, offset) for offset in span)
        return Marked(self.text[slice(*span)], self.marks[first:last])

    def view(self) -> str:
        """Of the same length, for the sentence splitter."""
        return self.text.translate(_VIEW) if self.marks else self.text

    def written(self) -> str:
        marks = iter(self.marks)
        return MARK.sub(lambda _: next(marks).written, self.text) if self.marks else self.text

    def plain(self) -> str:
        """For quoting."""
        words = (mark.original or mark.written for mark in self.marks)
        return " ".join(untagged(MARK.sub(lambda _: next(words), self.text)).split())

    def replace(self, found: Iterable[Found]) -> "Marked":
        """The spans are in order, and do not overlap."""
        parts: list[Marked] = []
        done = 0
        for (start, stop), marks in found:
            parts += self[done, start], Marked("".join(mark.kind for mark in marks), marks)
            done = stop
        if not parts:
            return self
        parts.append(self[done, len(self.text)])
        text = "".join(part.text for part in parts)
        return Marked(text, [mark for part in parts for mark in part.marks])

    def around(self, mark: Mark) -> list[Mark]:
        """One mark in place of all of this text. Its own markup goes around that, or after it."""
        inner = [each for each in self.marks if each.kind != Kind.SPACE]
        opening = list(takewhile(lambda each: each.kind == Kind.OPEN, inner))
        return [*opening, mark, *inner[len(opening) :]]

    def insisting(self, atoms: Collection[int] | None = None) -> "Marked":
        """With the wanted words for these of its atoms, or for all."""
        numbers = accumulate(mark.kind == Kind.ATOM for mark in self.marks)
        marks = [
            replace(mark, original="") if atoms is None or number - 1 in atoms else mark
            for mark, number in zip(self.marks, numbers, strict=True)
        ]
        return Marked(self.text, marks)

    def widened(self, span: Span) -> Span:
        """A sentence, with the tags at its edges whose other halves are inside it."""
        (start, stop), opened, closed = span, 0, 0
        for mark in self[span].marks:
            if mark.kind == Kind.OPEN:
                opened += 1
            elif mark.kind == Kind.CLOSE:
                opened, closed = (opened - 1, closed) if opened else (0, closed + 1)
        first = self._reach(range(start - 1, -1, -1), Kind.OPEN, Kind.CLOSE, closed)
        last = self._reach(range(stop, len(self.text)), Kind.CLOSE, Kind.OPEN, opened)
        return start if first is None else first, stop if last is None else last + 1

    def _reach(self, offsets: range, wanted: Kind, opposite: Kind, count: int) -> int | None:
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
