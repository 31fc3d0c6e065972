"""The masked source: a sentence as the model sees it.

Each protected span that has the role of a word, such as a URL, is replaced by a placeholder word.
The other spans, such as tags, are left out, and only their positions are kept.
"""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, cycle

import regex

from attendant.service.tasks.translation.patterns import NUMBER
from attendant.service.tasks.translation.sentences import Span
from attendant.service.tasks.translation.spans import (
    MARKER,
    RESERVED,
    SOFT_HYPHEN,
    ProtectedSpan,
    ProtectedText,
    SpanKind,
)

NAMES = (("Xavo", "Zumo", "Kiro", "Wexo", "Jovi", "Brix"), ("ZX1", "KV2", "XR3", "QM4", "WJ5"))
"""Two sets of placeholders that models copy reliably: for the first try, and for a retry."""

_TAGS = f"{SpanKind.OPEN}{SpanKind.CLOSE}"
_SPACES = f" \xa0{SpanKind.LINE_BREAK}{SpanKind.SPACE}{SpanKind.BOUNDARY}"
_OWN = regex.compile(rf"[^\s\x1c-\x1f{SOFT_HYPHEN}{RESERVED}]")
_BEFORE_SPACE = regex.compile(f"[{_TAGS}]*+[{_SPACES}]")
_AFTER_SPACE = regex.compile(f"(?r)[{_SPACES}][{_TAGS}]*+")

_QUOTES = '"“”„«»'


@dataclass(frozen=True, slots=True)
class Placeholder:
    """A word that stands for a protected span, and where it is in the source or the translation."""

    protected: ProtectedSpan
    word: str
    """What the translation must contain."""
    span: Span
    touches: tuple[bool, bool] = (False, False)
    """Whether a letter came right before it, and right after, as in `file%s`."""


@dataclass(frozen=True, slots=True)
class Anchor:
    """The position in the masked source of a span that the model does not see, such as a tag."""

    protected: ProtectedSpan
    offset: int
    space_before: bool
    space_after: bool


@dataclass(frozen=True, slots=True)
class MaskedSource:
    """The text that the model reads, with what is needed to restore the protected spans."""

    text: str
    placeholders: Sequence[Placeholder] = ()
    anchors: Sequence[Anchor] = ()

    def locate(self, translated: str) -> list[Placeholder | None]:
        """Find each placeholder in a translation. None for one that was lost or repeated."""
        own = Counter(each.word for each in self.placeholders)
        terms = {each.word for each in self.placeholders if each.word == each.protected.written}
        # A term may be in a compound only if the model was shown it: "Applikation" is not "App".
        compounds = terms - {each.word for each in self.placeholders if each.protected.original}
        ranges: dict[str, Iterator[Span]] = {}
        for word in sorted(own, key=len, reverse=True):
            found = _occurrences(word, translated, is_term=word in compounds)
            if len(found) == own[word] or (word in terms and len(found) > own[word]):
                ranges[word] = iter(found)
            for start, stop in found:
                translated = translated[:start] + "\0" * (stop - start) + translated[stop:]
        return [
            replace(each, span=next(ranges[each.word])) if each.word in ranges else None
            for each in self.placeholders
        ]


def mask(source: ProtectedText, placeholder_set: int = 0) -> MaskedSource:
    """Replace a sentence's protected spans. `placeholder_set` is an index into `NAMES`."""
    if not source.spans:
        return MaskedSource(source.text.replace(SOFT_HYPHEN, ""))
    first, *rest = MARKER.split(source.text.replace(SOFT_HYPHEN, ""))
    placeholder_words = _placeholder_words(source, placeholder_set)
    text, placeholders, anchors, needs_gap = first, [], [], False
    for protected, offset, words in zip(source.spans, source.offsets, rest, strict=True):
        if protected.kind == SpanKind.PLACEHOLDER:
            touches = (_is_latin(source.text[offset - 1 : offset]), _is_latin(words[:1]))
            text += " " * text[-1:].isalnum()
            word = next(placeholder_words)
            shown = (placeholder_set == 0 and protected.original) or word
            span = (len(text), len(text) + len(shown))
            placeholders.append(Placeholder(protected, word, span, touches))
            text += shown
        elif protected.kind != SpanKind.SPACE:
            before = _AFTER_SPACE.match(source.text, 0, offset)
            after = _BEFORE_SPACE.match(source.text, offset + 1)
            anchors.append(Anchor(protected, len(text), bool(before), bool(after)))
        if protected.kind in _SPACES:
            words = " " + words.lstrip()
        needs_gap |= protected.kind == SpanKind.PLACEHOLDER or protected.hint == " "
        if protected.kind == SpanKind.VOID and words[:1] in tuple(".,;:!?)"):
            text = text.rstrip()
        elif needs_gap and words[:1].isalnum() and text[-1:].isalnum():
            text += " "
        needs_gap &= not words
        text += words.lstrip() if not text or text[-1].isspace() else words
    return MaskedSource(text.rstrip(), placeholders, anchors)


def source_span(source: ProtectedText, masked: MaskedSource, span: Span) -> Span | None:
    """Map a range of the masked source back to the source. None if it overlaps a placeholder."""
    if any(each.span[0] < span[1] and each.span[1] > span[0] for each in masked.placeholders):
        return None
    covered = {at for each in masked.placeholders for at in range(*each.span)}
    # Apart from markers, placeholders and white space, the two have the same characters.
    shown = [at for found in _OWN.finditer(masked.text) if (at := found.start()) not in covered]
    own = [found.start() for found in _OWN.finditer(source.text)]
    first, last = (bisect_left(shown, offset) for offset in span)
    return own[first], own[last - 1] + 1


def _is_latin(character: str) -> bool:
    return character.isascii() and character.isalpha()


def _placeholder_words(source: ProtectedText, placeholder_set: int) -> Iterator[str]:
    """Choose a word for each masked span. The first try uses hints, which give better grammar."""
    taken = source.text.lower()
    names = (
        f"{name}{turn // len(NAMES[placeholder_set]) or ''}"
        for turn, name in enumerate(cycle(NAMES[placeholder_set]))
    )
    numbers = map(str, count(int(NUMBER), 11))
    for protected in source.spans:
        if protected.kind != SpanKind.PLACEHOLDER:
            continue
        own = protected.hint if placeholder_set == 0 else ""
        # For a singular, another number will not do.
        if own and (protected.is_term or (own == "1" and "1" not in source.text)):
            yield own
            continue
        if not own or _occurrences(own, taken, is_term=False):
            choices = numbers if own.isdigit() else names
            own = next(each for each in choices if each.lower() not in taken)
        taken += f" {own.lower()}"
        yield own


def _occurrences(word: str, text: str, *, is_term: bool) -> list[Span]:
    """Find a placeholder, though a name may gain an ending and a term may join a compound."""
    text, sought = "".join(each.lower()[0] for each in text), word.lower()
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


@dataclass(frozen=True, slots=True)
class Perturbation:
    """A small change to the masked source, which often stops a model from inventing or copying.

    It adds no words, so it suits every language and is easy to undo in the translation.
    """

    before: str = ""
    after: str = ""
    opening: str = ""
    """A pattern for `before` as the model writes it. `closing` is the same for `after`."""
    closing: str = ""
    lowers: bool = False
    """Whether the capital is taken off, so that a label no longer looks like a name."""
    curls: bool = False
    """Whether the text's own straight quotation marks become typographic ones."""

    def suits(self, text: str) -> bool:
        """Whether the change can be undone: the text must not already have the marks it adds."""
        if self.lowers and not (text[0].isupper() and len(text.lower()) == len(text)):
            return False
        if self.curls:
            return text.startswith('"')
        is_alike = self.opening and re.match(self.opening, text)
        return not (is_alike or (self.closing and re.search(self.closing, text)))

    def apply(self, text: str) -> str:
        if self.lowers:
            text = text.lower() if text.isupper() else text[:1].lower() + text[1:]
        if self.curls:
            text = re.sub(r'(?<!\S)"', "“", text).replace('"', "”")
        return self.before + text + self.after

    def undo(self, output: str, source: str) -> tuple[str, int]:
        """The translation without the perturbation, and where in the output that begins."""
        text = output.lstrip()
        if opening := self.opening and re.match(self.opening, text):
            text = text[opening.end() :]
        start, text = len(output) - len(text), text.rstrip()
        if self == UNPERTURBED:
            return text, start
        text = re.sub(self.closing, "", text) if self.closing else text
        if source[0].isupper():
            text = text.upper() if source.isupper() else text[:1].upper() + text[1:]
        return text.removesuffix(".") if source[-1].isalnum() else text, start


UNPERTURBED = Perturbation()
_QUOTED = Perturbation("“", "”", rf"[{_QUOTES}]\s*", rf"\s*[{_QUOTES}](?=[.!?]?\Z)")
_SPOKEN = Perturbation("- ", opening=r"[-–—•](?:\s+|(?=[^\W\d]))")
_NUMBERED = Perturbation("(1) ", opening=r"\(?1[.)](?!\d)\s*")
_BRACKETED = Perturbation("(", ")", r"\(\s*", r"\s*\)(?=[.!?]?\Z)")
PERTURBATIONS = (
    Perturbation(curls=True),
    _QUOTED,
    _SPOKEN,
    _NUMBERED,
    Perturbation(lowers=True),
    _BRACKETED,
    *(replace(each, lowers=True) for each in (_QUOTED, _SPOKEN, _NUMBERED)),
)
"""In the order in which a retry tries them, the most helpful first."""
