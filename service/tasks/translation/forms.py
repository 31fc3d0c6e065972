"""A sentence as the model reads it: plain words, with a stand-in for each atom."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, cycle

import regex

from attendant.service.tasks.translation.marks import MARK, Mark, Marked
from attendant.service.tasks.translation.placeholders import NUMBER
from attendant.service.tasks.translation.segments import Span
from attendant.service.tasks.translation.tags import RESERVED, Kind
from attendant.service.tasks.translation.unreadable import SOFT_HYPHEN

NAMES = (("Xavo", "Zumo", "Kiro", "Wexo", "Jovi", "Brix"), ("ZX1", "KV2", "XR3", "QM4", "WJ5"))
"""What models copy most reliably, for the first try and for the next."""

_TAGS = f"{Kind.OPEN}{Kind.CLOSE}"
_SPACES = f" \xa0{Kind.SOFT}{Kind.SPACE}{Kind.WALL}"
_OWN = regex.compile(rf"[^\s\x1c-\x1f{SOFT_HYPHEN}{RESERVED}]")
_BEFORE_SPACE = regex.compile(f"[{_TAGS}]*+[{_SPACES}]")
_AFTER_SPACE = regex.compile(f"(?r)[{_SPACES}][{_TAGS}]*+")


@dataclass(frozen=True, slots=True)
class Atom:
    mark: Mark
    stand_in: str
    """What its translation has to have."""
    span: Span
    touches: tuple[bool, bool] = (False, False)
    """Whether a letter came right before it, and right after, as in `file%s`."""


@dataclass(frozen=True, slots=True)
class Anchor:
    """A mark that the model does not see at all."""

    mark: Mark
    offset: int
    space_before: bool
    space_after: bool


@dataclass(frozen=True, slots=True)
class Form:
    text: str
    atoms: Sequence[Atom] = ()
    anchors: Sequence[Anchor] = ()

    def locate(self, translated: str) -> list[Atom | None]:
        """Each atom in a translation. None if its stand-in is not there as often as it should."""
        own = Counter(atom.stand_in for atom in self.atoms)
        terms = {atom.stand_in for atom in self.atoms if atom.stand_in == atom.mark.written}
        # Of the model's own choice, "Applikation" is not the term "App".
        compounds = terms - {atom.stand_in for atom in self.atoms if atom.mark.original}
        spans: dict[str, Iterator[Span]] = {}
        for stand_in in sorted(own, key=len, reverse=True):
            found = _occurrences(stand_in, translated, is_term=stand_in in compounds)
            if len(found) == own[stand_in] or (stand_in in terms and len(found) > own[stand_in]):
                spans[stand_in] = iter(found)
            for start, stop in found:
                translated = translated[:start] + "\0" * (stop - start) + translated[stop:]
        return [
            replace(atom, span=next(spans[atom.stand_in])) if atom.stand_in in spans else None
            for atom in self.atoms
        ]


def form_of(sentence: Marked, attempt: int = 0) -> Form:
    if not sentence.marks:
        return Form(sentence.text.replace(SOFT_HYPHEN, ""))
    first, *rest = MARK.split(sentence.text.replace(SOFT_HYPHEN, ""))
    stand_ins = _stand_ins(sentence, attempt)
    text, atoms, anchors, needs_gap = first, [], [], False
    for mark, offset, words in zip(sentence.marks, sentence.offsets, rest, strict=True):
        if mark.kind == Kind.ATOM:
            touches = (_is_latin(sentence.text[offset - 1 : offset]), _is_latin(words[:1]))
            text += " " * text[-1:].isalnum()
            stand_in = next(stand_ins)
            shown = (attempt == 0 and mark.original) or stand_in
            atoms.append(Atom(mark, stand_in, (len(text), len(text) + len(shown)), touches))
            text += shown
        elif mark.kind != Kind.SPACE:
            before = _AFTER_SPACE.match(sentence.text, 0, offset)
            after = _BEFORE_SPACE.match(sentence.text, offset + 1)
            anchors.append(Anchor(mark, len(text), bool(before), bool(after)))
        if mark.kind in _SPACES:
            words = " " + words.lstrip()
        needs_gap |= mark.kind == Kind.ATOM or mark.likeness == " "
        if mark.kind == Kind.VOID and words[:1] in tuple(".,;:!?)"):
            text = text.rstrip()
        elif needs_gap and words[:1].isalnum() and text[-1:].isalnum():
            text += " "
        needs_gap &= not words
        text += words.lstrip() if not text or text[-1].isspace() else words
    return Form(text.rstrip(), atoms, anchors)


def own_span(sentence: Marked, form: Form, span: Span) -> Span | None:
    """Where in the sentence a span of its form is. None if that has a stand-in."""
    if any(atom.span[0] < span[1] and atom.span[1] > span[0] for atom in form.atoms):
        return None
    stand_ins = {at for atom in form.atoms for at in range(*atom.span)}
    # Apart from marks and white space, the two have the same characters.
    shown = [at for found in _OWN.finditer(form.text) if (at := found.start()) not in stand_ins]
    own = [found.start() for found in _OWN.finditer(sentence.text)]
    first, last = (bisect_left(shown, offset) for offset in span)
    return own[first], own[last - 1] + 1


def _is_latin(character: str) -> bool:
    return character.isascii() and character.isalpha()


def _stand_ins(sentence: Marked, attempt: int) -> Iterator[str]:
    """On the first try, an atom looks like itself if it can, which gives the better grammar."""
    taken = sentence.text.lower()
    names = (
        f"{name}{turn // len(NAMES[attempt]) or ''}"
        for turn, name in enumerate(cycle(NAMES[attempt]))
    )
    numbers = map(str, count(int(NUMBER), 11))
    for mark in sentence.marks:
        if mark.kind != Kind.ATOM:
            continue
        own = mark.likeness if attempt == 0 else ""
        # For a singular, another number will not do.
        if own and (mark.is_term or (own == "1" and "1" not in sentence.text)):
            yield own
            continue
        if not own or _occurrences(own, taken, is_term=False):
            choices = numbers if own.isdigit() else names
            own = next(each for each in choices if each.lower() not in taken)
        taken += f" {own.lower()}"
        yield own


def _occurrences(stand_in: str, text: str, *, is_term: bool) -> list[Span]:
    """A name may have gained an ending, and a term may have become part of a compound."""
    text, sought = "".join(each.lower()[0] for each in text), stand_in.lower()
    found, start = [], text.find(sought)
    while start >= 0:
        stop = start + len(sought)
        before, after = text[start - 1 : start], text[stop : stop + 1]
        in_word = before.isascii() and before.isalpha() and sought[0].isalpha()
        in_number = (before.isdigit() and sought[0].isdigit()) or after.isdigit()
        runs_on = after.isalpha() and text[stop + 2 : stop + 3].isalpha() and sought[-1].isalpha()
        runs_on &= text[stop : stop + 3].isalpha() and after.isascii() and not is_term
        if not (in_word or in_number or runs_on):
            found.append((start, stop))
        start = text.find(sought, stop)
    return found
