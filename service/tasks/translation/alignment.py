"""The align stage: word alignment from cross-attention, and tag projection along it.

The model never sees tags or line breaks. They are put around the target words that align with the
source words that they enclosed.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import regex
from numpy.typing import NDArray

from attendant.service.tasks.translation.masking import Anchor, MaskedSource, Placeholder
from attendant.service.tasks.translation.sentences import UNSPACED, Span
from attendant.service.tasks.translation.spans import SpanKind

SAME_WORD = 1.0
"""The bonus for a word that is spelt the same on both sides, as names and numbers are."""

_SPACE = "[ \xa0\u202f]"
_NUMBER = rf"(?:\d{{1,3}}(?:{_SPACE}\d{{3}}(?!\d))++|\d++)(?:[.,:]\d++)*+"
_AMOUNT = regex.compile(
    r"(?:(?<![\w%])[\-+\u2212])?"
    rf"(?:(?:\b[A-Z]{{1,2}})?\p{{Sc}}{_SPACE}?-?{_NUMBER}"
    rf"|{_NUMBER}(?:{_SPACE}?[\p{{Sc}}%‰°](?!\d))?)"
)
"""A number with its sign and currency, which languages write in different orders."""
_PLAIN = rf"\0\x01*+|\d++(?:[.,:]\d++)*+|[[\p{{L}}\p{{M}}]--[{UNSPACED}]]++|(?!\s)\X"
_WORD = regex.compile(_PLAIN, regex.V1)
_AMOUNT_OR_WORD = regex.compile(f"{_AMOUNT.pattern}|{_PLAIN}", regex.V1)

Weights = NDArray[np.float32]

NON_BREAKING = "\xa0\u2007\u202f"
INSIDE = 0.45
"""A target word goes inside a tag pair if more than this share of it aligns with words there."""
SHORT_WORD = 3
"""The most letters of an article or a preposition."""

Edit = tuple[Span, str]
"""A range of the translation, and the text that replaces it. An empty range inserts."""


@dataclass(frozen=True)
class Alignment:
    """A soft alignment between the words, or the tokens, of a masked source and its translation."""

    source: Sequence[Span]
    target: Sequence[Span]
    shares: Weights
    """[target, source]: how much of each target word or token comes from each in the source."""


def align(
    masked: MaskedSource,
    translated: str,
    placeholders: Sequence[Placeholder],
    attention: Alignment | None,
) -> Alignment:
    """Align words, given the attention between tokens.

    A GPU's bundle of format 4 returns none. Then words align by spelling and position.
    """
    amounts = not _splits_an_amount(masked)
    source = _words(masked.text, masked.placeholders, amounts=amounts)
    target = _words(translated, placeholders, amounts=amounts)
    across, down = (np.linspace(0, 1, len(each)) for each in (source, target))
    near = np.exp(-np.abs(down[:, None] - across) * len(source) / 2)
    if attention is None:
        shares = near
    else:
        by_word = _overlaps(target, attention.target) @ attention.shares
        shares = by_word @ _overlaps(source, attention.source).T + 1e-4 * near
    shares = _rows_to_one(shares)
    src, tgt = (
        np.array([_spelling(text[slice(*span)]) for span in spans], dtype=object)
        for text, spans in ((masked.text, source), (translated, target))
    )
    same = (tgt[:, None] == src) & np.array([len(w) > 3 or not w.islower() for w in src])
    # Of several that are spelt alike, the weights choose.
    chosen = _rows_to_one((shares + 1e-3 * near) * same)
    chosen /= np.maximum(chosen.sum(0), 1)
    return Alignment(source, target, _rows_to_one(shares + SAME_WORD * chosen).astype(np.float32))


def _words(text: str, placeholders: Sequence[Placeholder], *, amounts: bool = True) -> list[Span]:
    """The ranges of words, numbers and single signs. A placeholder is one word, as is `29 $`."""
    characters = list(text.replace("\0", "?").replace("\x01", "?"))
    for start, stop in (each.span for each in placeholders):
        characters[start:stop] = "\0".ljust(stop - start, "\x01")
    pattern = _AMOUNT_OR_WORD if amounts else _WORD
    return [word.span() for word in pattern.finditer("".join(characters))]


def _splits_an_amount(masked: MaskedSource) -> bool:
    """Whether a tag stands inside an amount, as in `$<b>29</b>`."""
    offsets = {anchor.offset for anchor in masked.anchors}
    insides = (range(found.start() + 1, found.end()) for found in _AMOUNT.finditer(masked.text))
    return not all(map(offsets.isdisjoint, insides))


def _spelling(word: str) -> str:
    """A number's digits alone, so that 1,000.5 matches 1.000,5. Any other word is unchanged."""
    return "".join(filter(str.isdigit, word)) or word


def _overlaps(spans: Sequence[Span], tokens: Sequence[Span]) -> Weights:
    """[words, tokens]. A token that covers several words is shared among them."""
    word, token = np.array(spans).reshape(-1, 2), np.array(tokens).reshape(-1, 2)
    overlaps = (word[:, :1] < token[:, 1]) & (word[:, 1:] > token[:, 0])
    shared: Weights = overlaps / np.maximum(overlaps.sum(0), 1)
    return shared


def _rows_to_one(matrix: NDArray[np.floating]) -> NDArray[np.floating]:
    scaled: NDArray[np.floating] = matrix / np.maximum(matrix.sum(1, keepdims=True), 1e-12)
    return scaled


class ProjectionError(Exception):
    """The translation has too few words for the source's tag pairs or lines."""


@dataclass
class _Node:
    """A tag pair around the source words from `first` up to `last`, or a void tag between two."""

    first: int
    last: int
    opening: str = ""
    closing: str = ""
    children: list["_Node"] = field(default_factory=list)
    void: Anchor | None = None


def project_tags(masked: MaskedSource, translated: str, alignment: Alignment) -> list[Edit]:
    """The edits that insert the tags and line breaks. Those at one offset are in order."""
    projector = _Projector(masked, translated, alignment)
    projector.place(_tree(masked, alignment.source), 0, len(alignment.target))
    projector.keep_edge_spaces(len(alignment.target) - 1)
    edits: list[Edit] = []
    breaks = dict(_line_breaks(masked, translated, alignment.target))
    for index, (start, stop) in enumerate(alignment.target):
        if index in breaks:
            edits.append(((alignment.target[index - 1][1], start), breaks[index]))
        edits += (((start, start), projector.before[index]), ((stop, stop), projector.after[index]))
    return [edit for edit in edits if edit[1]]


def _tree(masked: MaskedSource, words: Sequence[Span]) -> _Node:
    """Nest a sentence's tags. A pair that spans sentences lacks its opening or its closing here."""
    starts, stops = [start for start, _ in words], [stop for _, stop in words]
    stack: list[tuple[_Node, Anchor | None]] = [(_Node(0, len(words)), None)]
    for anchor in masked.anchors:
        protected, (top, opened) = anchor.protected, stack[-1]
        before, begun = bisect_right(stops, anchor.offset), bisect_left(starts, anchor.offset)
        if protected.kind == SpanKind.OPEN:
            top.children.append(_Node(before, len(words), protected.written))
            stack.append((top.children[-1], anchor))
        elif protected.kind == SpanKind.VOID:
            top.children.append(_Node(begun, begun, protected.written, void=anchor))
        elif protected.kind == SpanKind.CLOSE and opened is None:
            top.children = [_Node(0, begun, "", protected.written, top.children)]
        elif protected.kind == SpanKind.CLOSE and opened is not None:
            stack.pop()
            top.last, top.closing = begun, protected.written
            if not masked.text[opened.offset : anchor.offset].strip():
                top.opening += "".join(child.opening for child in top.children) + top.closing
                top.first = begun
                top.void = Anchor(protected, anchor.offset, opened.space_before, anchor.space_after)
    return stack[0][0]


class _Projector:
    """Collects the tags that go `before` and `after` each target word."""

    def __init__(self, masked: MaskedSource, translated: str, alignment: Alignment) -> None:
        self._form, self._shares = masked, alignment.shares
        self._source = [masked.text[slice(*span)] for span in alignment.source]
        self._target = [translated[slice(*span)] for span in alignment.target]
        self._source_signs, self._target_signs = (
            [not any(map(str.isalnum, word)) for word in words]
            for words in (self._source, self._target)
        )
        self.before: defaultdict[int, str] = defaultdict(str)
        self.after: defaultdict[int, str] = defaultdict(str)

    def place(self, node: _Node, low: int, high: int) -> None:
        """Put a node and its children over the target words from `low` up to `high`."""
        self.before[low] += node.opening
        taken = self._project_pairs(node, low, high)
        # Twice a boundary's number, and one more for what leans on the word after it.
        placed = [(2 * first + 2, 0, child, last) for first, last, child in taken]
        slot = 0
        for child in (each for each in node.children if each.void):
            slot = max(slot, self._slot(child, node, low, high))
            slot = next((2 * last for first, last, _ in taken if first < slot // 2 < last), slot)
            placed.append((slot, 1, child, 0))
        for slot, _, child, last in sorted(placed, key=lambda each: each[:2]):
            if child.void is None:
                self.place(child, slot // 2 - 1, last)
            elif slot % 2:
                self.before[slot // 2] += (
                    child.opening + self._space(child.void) * child.void.space_after
                )
            else:
                self.after[slot // 2 - 1] += (
                    self._space(child.void) * child.void.space_before + child.opening
                )
        self.after[high - 1] += node.closing

    def keep_edge_spaces(self, last: int) -> None:
        """Restore a space inside a tag at the sentence's edge, as in `Hi.<b> Go</b> now.`"""
        anchors, end = self._form.anchors, len(self._form.text)
        leading = [a for a in anchors if a.protected.kind == SpanKind.OPEN and a.offset == 0]
        trailing = [a for a in anchors if a.protected.kind == SpanKind.CLOSE and a.offset >= end]
        if tag := next((a.protected.written for a in reversed(leading) if a.space_after), None):
            head, found, tail = self.before[0].rpartition(tag)
            self.before[0] = f"{head}{found} {tail}"
        if tag := next((a.protected.written for a in trailing if a.space_before), None):
            head, found, tail = self.after[last].partition(tag)
            self.after[last] = f"{head} {found}{tail}"

    def _space(self, void: Anchor) -> str:
        """The space to put beside a void tag: non-breaking if it was so in the source."""
        beside = self._form.text[max(void.offset - 1, 0) : void.offset + 1]
        return next((each for each in beside if each in NON_BREAKING), " ")

    def _project_pairs(self, parent: _Node, low: int, high: int) -> list[tuple[int, int, _Node]]:
        """Give each child pair its target words. Half pairs choose first, then the surest."""
        nodes = [each for each in parent.children if not each.void]
        gains = [(self._shares[low:high, n.first : n.last].sum(1) - INSIDE, n) for n in nodes]
        gains.sort(key=lambda each: (bool(each[1].opening and each[1].closing), -each[0].max()))
        free, taken = np.ones(high - low, bool), []
        for gain, node in gains:
            if not free.any():
                raise ProjectionError
            sums = np.concatenate([[0], np.where(free, gain, -1e4).cumsum()])
            # [first, last]: the gain of the words from the one up to the other.
            totals = np.where(np.tri(len(sums), dtype=bool), -np.inf, sums - sums[:, None])
            if not node.opening:
                totals[1:] = -np.inf
            if not node.closing:
                totals[:, :-1] = -np.inf
            first, last = map(int, np.unravel_index(totals.argmax(), totals.shape))
            if (node.first, node.last) == (parent.first, parent.last) and len(nodes) == 1:
                first, last = 0, high - low
            elif node.opening and node.closing:
                first, last = (at - low for at in self._trim(node, low + first, low + last))
            if not free[first:last].all():
                raise ProjectionError
            free[first:last] = False
            taken.append((low + first, low + last, node))
        return taken

    def _trim(self, node: _Node, first: int, last: int) -> Span:
        """Drop punctuation from the ends of a pair's range, unless the source has it there too."""
        source, target = self._source_signs, self._target_signs
        while last - first > 1 and target[first] and not source[node.first]:
            first += 1
        while last - first > 1 and target[last - 1] and not source[node.last - 1]:
            last -= 1
        return self._trim_to_numbers(self._source[node.first : node.last], first, last)

    def _trim_to_numbers(self, source: Sequence[str], first: int, last: int) -> Span:
        """Keep a tag tight around a price: the `de` that French puts before it stays outside."""
        numbers = [at for at in range(first, last) if _has_digit(self._target[at])]
        if not (numbers and source and _has_digit(source[0])):
            return first, last
        if all(map(_has_digit, source)):
            return numbers[0], numbers[-1] + 1
        before = self._target[first : numbers[0]]
        is_filler = all(word.islower() and len(word) <= SHORT_WORD for word in before)
        return numbers[0] if is_filler else first, last

    def _slot(self, node: _Node, parent: _Node, low: int, high: int) -> int:
        """Where a void tag goes: twice a word boundary's number, plus one if it joins the next
        word.
        """
        assert node.void is not None
        if node.first <= parent.first:
            return 2 * low + 1
        if node.first >= parent.last:
            return 2 * high
        leans_on_next = node.void.space_before and not node.void.space_after
        leans_on_next &= not self._source_signs[node.first]
        neighbour = self._shares[low:high, node.first - (not leans_on_next)]
        if leans_on_next:
            return 2 * (low + int(neighbour.argmax())) + 1
        if node.first == parent.last - 1 and self._source_signs[node.first]:
            return 2 * max(high - self._target_signs[high - 1], low + 1)
        return 2 * (low + int(neighbour.argmax()) + 1)


def _has_digit(word: str) -> bool:
    return any(map(str.isdigit, word))


def _line_breaks(
    masked: MaskedSource, translated: str, words: Sequence[Span]
) -> Iterator[tuple[int, str]]:
    """Each line break and the target word after it, chosen so that lines keep their proportions."""
    breaks = [
        anchor
        for anchor in masked.anchors
        if anchor.protected.kind in (SpanKind.LINE_BREAK, SpanKind.BOUNDARY)
    ]
    gaps = [index for index in range(1, len(words)) if words[index - 1][1] < words[index][0]]
    if len(gaps) < len(breaks) and not translated.isascii():  # A script without spaces.
        gaps = [i for i in range(1, len(words)) if translated[words[i][0]] >= "\u0e00"]
    if len(gaps) < len(breaks):
        raise ProjectionError
    done = 0
    for number, anchor in enumerate(breaks):
        wanted = anchor.offset / len(masked.text) * len(translated)
        after_pause = masked.text[: anchor.offset].endswith(tuple(",;:"))
        costs = []
        for index in gaps[done : len(gaps) - len(breaks) + number + 1]:
            (_, stop), (start, _) = words[index - 1], words[index]
            # A line that began with "- " or "1. " would read as a list.
            cost = abs(start - wanted) + 20 * (not translated[start].isalpha())
            # Nor does a line end at a non-breaking space, or before French's spaced punctuation.
            cost += 1000 * (translated[stop] in NON_BREAKING or translated[start] in ":;!?»")
            costs.append(cost - 10 * (after_pause and translated[stop - 1] in ",;:"))
        done += int(np.argmin(costs)) + 1
        yield gaps[done - 1], anchor.protected.written
