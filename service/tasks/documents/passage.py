"""Collect a run of words with the markup inside it, such as a paragraph."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from attendant.service.tasks.documents.document import Item, Part, joined, texts_of, written
from attendant.service.tasks.translation.tags import RESERVED, TAG, Kind, tag

MOST_DEPTH = 32
_SEPARATED = re.compile(r"\d[.,]\d")
_RESERVED = re.compile(f"([{RESERVED}]+)")


@dataclass(slots=True)
class _Entry:
    kind: Kind | None
    """None for words."""
    text: str
    """The words, or a mark's likeness."""
    source: Item
    changed: Item | None = None
    """What a mark becomes in a translation, if not the same."""


class Passage:
    def __init__(
        self, escapes: Mapping[str, str] | None = None, guarded: str = "", loose: Kind = Kind.WALL
    ) -> None:
        """`guarded` signs get a backslash unless the source has them bare.

        Half of a stretch whose other half never comes is a `loose` mark.
        """
        self._escapes, self._guarded, self._loose = escapes or {}, guarded, loose
        self._entries: list[_Entry] = []
        self._open: list[tuple[str, _Entry]] = []

    def words(self, text: str, source: str | None = None) -> None:
        """`source` is how the format spells them, if not as they are."""
        if not _RESERVED.search(text):
            self._entries.append(_Entry(None, text, text if source is None else source))
        elif source is not None and len(text) == 1:
            self.mark(Kind.VOID, source)
        else:
            for index, part in enumerate(_RESERVED.split(text)):
                self._entries.append(_Entry(Kind.VOID if index % 2 else None, part, part))

    def mark(self, kind: Kind, source: Item, likeness: str = "") -> None:
        self._entries.append(_Entry(kind, likeness, source))

    def open(self, name: str, source: Item) -> None:
        self.mark(self._loose, source)
        if len(self._open) < MOST_DEPTH:
            self._open.append((name, self._entries[-1]))

    def close(self, name: str, source: Item, changed: Item | None = None) -> None:
        self._entries.append(_Entry(self._loose, "", source, changed))
        if any(name == opened for opened, _ in self._open):
            while (opening := self._open.pop())[0] != name:
                pass
            opening[1].kind, self._entries[-1].kind = Kind.OPEN, Kind.CLOSE

    def item(self) -> Item:
        entries = self._entries
        if not any(entry.kind is None and _is_translatable(entry.text) for entry in entries):
            return joined([entry.source for entry in entries])
        escapes = self._settle_spellings()
        tagged = "".join(
            entry.text
            if entry.kind is None
            else tag(entry.kind, number, _RESERVED.sub("", entry.text))
            for number, entry in enumerate(entries)
        )
        inner = [text for entry in entries for text in texts_of(entry.source)]
        return Part([tagged, *inner], partial(_write, entries, tagged, escapes))

    def _settle_spellings(self) -> dict[int, str]:
        """A character is spelt as in the source. With and without a backslash, it is two things."""
        words = [entry for entry in self._entries if entry.kind is None]
        bare = set().union(*(entry.text for entry in words if entry.text == entry.source))
        escapes = {sign: f"\\{sign}" for sign in self._guarded if sign not in bare}
        escapes |= self._escapes
        for entry in words:
            if len(entry.text) != 1 or entry.text == entry.source or entry.text == " ":
                continue
            if str(entry.source).startswith("\\") and entry.text in bare:
                entry.kind, entry.text = Kind.VOID, ""
            else:
                escapes[entry.text] = str(entry.source)
        return str.maketrans(escapes)


def _is_translatable(text: str) -> bool:
    """A number's separators depend on the language too."""
    return any(map(str.isalpha, text)) or bool(_SEPARATED.search(text))


def _write(
    entries: Sequence[_Entry], tagged: str, escapes: dict[int, str], translations: Sequence[str]
) -> str:
    own, *inner = translations
    if own == tagged:
        return "".join(written((entry.source for entry in entries), inner))
    marks = written((entry.changed or entry.source for entry in entries), inner)
    parts, done = list[str](), 0
    for found in TAG.finditer(own):
        parts += own[done : found.start()].translate(escapes), marks[int(found[2])]
        done = found.end()
    return "".join(parts) + own[done:].translate(escapes)
