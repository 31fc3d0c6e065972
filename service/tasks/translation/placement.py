"""Put a sentence's marks back into its translation."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from attendant.service.tasks.translation.alignment import Alignment
from attendant.service.tasks.translation.forms import Anchor, Form
from attendant.service.tasks.translation.segments import Span
from attendant.service.tasks.translation.spacing import NON_BREAKING
from attendant.service.tasks.translation.tags import Kind

INSIDE = 0.45
"""A word belongs to a stretch if more than this share of it came from there."""
SHORT_WORD = 3
"""The most letters of an article or a preposition."""

Edit = tuple[Span, str]


class NoRoomError(Exception):
    """The translation has too few words for its stretches, or for its lines."""


@dataclass
class _Node:
    """A stretch over the source's words from `first` up to `last`, or a void between two."""

    first: int
    last: int
    opening: str = ""
    closing: str = ""
    children: list["_Node"] = field(default_factory=list)
    void: Anchor | None = None


def place(form: Form, translated: str, alignment: Alignment) -> list[Edit]:
    """What to write where. Edits at one offset are in order."""
    placer = _Placer(form, translated, alignment)
    placer.place(_tree(form, alignment.source), 0, len(alignment.target))
    placer.keep_edge_spaces(len(alignment.target) - 1)
    edits: list[Edit] = []
    breaks = dict(_line_breaks(form, translated, alignment.target))
    for index, (start, stop) in enumerate(alignment.target):
        if index in breaks:
            edits.append(((alignment.target[index - 1][1], start), breaks[index]))
        edits += (((start, start), placer.before[index]), ((stop, stop), placer.after[index]))
    return [edit for edit in edits if edit[1]]


def _tree(form: Form, words: Sequence[Span]) -> _Node:
    """A stretch that began in an earlier sentence has no opening, and so on."""
    starts, stops = [start for start, _ in words], [stop for _, stop in words]
    stack: list[tuple[_Node, Anchor | None]] = [(_Node(0, len(words)), None)]
    for anchor in form.anchors:
        mark, (top, opened) = anchor.mark, stack[-1]
        before, begun = bisect_right(stops, anchor.offset), bisect_left(starts, anchor.offset)
        if mark.kind == Kind.OPEN:
            top.children.append(_Node(before, len(words), mark.written))
            stack.append((top.children[-1], anchor))
        elif mark.kind == Kind.VOID:
            top.children.append(_Node(begun, begun, mark.written, void=anchor))
        elif mark.kind == Kind.CLOSE and opened is None:
            top.children = [_Node(0, begun, "", mark.written, top.children)]
        elif mark.kind == Kind.CLOSE and opened is not None:
            stack.pop()
            top.last, top.closing = begun, mark.written
            if not form.text[opened.offset : anchor.offset].strip():
                top.opening += "".join(child.opening for child in top.children) + top.closing
                top.first = begun
                top.void = Anchor(mark, anchor.offset, opened.space_before, anchor.space_after)
    return stack[0][0]


class _Placer:
    def __init__(self, form: Form, translated: str, alignment: Alignment) -> None:
        self._form, self._shares = form, alignment.shares
        self._source = [form.text[slice(*span)] for span in alignment.source]
        self._target = [translated[slice(*span)] for span in alignment.target]
        self._source_signs, self._target_signs = (
            [not any(map(str.isalnum, word)) for word in words]
            for words in (self._source, self._target)
        )
        self.before: defaultdict[int, str] = defaultdict(str)
        self.after: defaultdict[int, str] = defaultdict(str)

    def place(self, node: _Node, low: int, high: int) -> None:
        """Over the target's words from `low` up to `high`."""
        self.before[low] += node.opening
        taken = self._stretches(node, low, high)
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
        """In `Hi.<b> Go</b> now.` the space between the sentences is inside the second's tag.

        The model does not see it. It stays in the tag if that is still at the sentence's edge.
        """
        anchors, end = self._form.anchors, len(self._form.text)
        leading = [a for a in anchors if a.mark.kind == Kind.OPEN and a.offset == 0]
        trailing = [a for a in anchors if a.mark.kind == Kind.CLOSE and a.offset >= end]
        if tag := next((a.mark.written for a in reversed(leading) if a.space_after), None):
            head, found, tail = self.before[0].rpartition(tag)
            self.before[0] = f"{head}{found} {tail}"
        if tag := next((a.mark.written for a in trailing if a.space_before), None):
            head, found, tail = self.after[last].partition(tag)
            self.after[last] = f"{head} {found}{tail}"

    def _space(self, void: Anchor) -> str:
        """One that did not break in the source does not in the translation."""
        beside = self._form.text[max(void.offset - 1, 0) : void.offset + 1]
        return next((each for each in beside if each in NON_BREAKING), " ")

    def _stretches(self, parent: _Node, low: int, high: int) -> list[tuple[int, int, _Node]]:
        """Those at an edge choose first, and then the surest."""
        nodes = [each for each in parent.children if not each.void]
        gains = [(self._shares[low:high, n.first : n.last].sum(1) - INSIDE, n) for n in nodes]
        gains.sort(key=lambda each: (bool(each[1].opening and each[1].closing), -each[0].max()))
        free, taken = np.ones(high - low, bool), []
        for gain, node in gains:
            if not free.any():
                raise NoRoomError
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
                raise NoRoomError
            free[first:last] = False
            taken.append((low + first, low + last, node))
        return taken

    def _trim(self, node: _Node, first: int, last: int) -> Span:
        """A stretch begins or ends with punctuation only if its source does."""
        source, target = self._source_signs, self._target_signs
        while last - first > 1 and target[first] and not source[node.first]:
            first += 1
        while last - first > 1 and target[last - 1] and not source[node.last - 1]:
            last -= 1
        return self._trim_to_numbers(self._source[node.first : node.last], first, last)

    def _trim_to_numbers(self, source: Sequence[str], first: int, last: int) -> Span:
        """A price is no phrase: the `de` that French puts before it stays outside its tag."""
        numbers = [at for at in range(first, last) if _has_digit(self._target[at])]
        if not (numbers and source and _has_digit(source[0])):
            return first, last
        if all(map(_has_digit, source)):
            return numbers[0], numbers[-1] + 1
        before = self._target[first : numbers[0]]
        is_filler = all(word.islower() and len(word) <= SHORT_WORD for word in before)
        return numbers[0] if is_filler else first, last

    def _slot(self, node: _Node, parent: _Node, low: int, high: int) -> int:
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


def _line_breaks(form: Form, translated: str, words: Sequence[Span]) -> Iterator[tuple[int, str]]:
    """The word that each line begins with, so that the lines keep their proportions."""
    breaks = [anchor for anchor in form.anchors if anchor.mark.kind in (Kind.SOFT, Kind.WALL)]
    gaps = [index for index in range(1, len(words)) if words[index - 1][1] < words[index][0]]
    if len(gaps) < len(breaks) and not translated.isascii():  # A script without spaces.
        gaps = [i for i in range(1, len(words)) if translated[words[i][0]] >= "\u0e00"]
    if len(gaps) < len(breaks):
        raise NoRoomError
    done = 0
    for number, anchor in enumerate(breaks):
        wanted = anchor.offset / len(form.text) * len(translated)
        after_pause = form.text[: anchor.offset].endswith(tuple(",;:"))
        costs = []
        for index in gaps[done : len(gaps) - len(breaks) + number + 1]:
            (_, stop), (start, _) = words[index - 1], words[index]
            # A line that began with "- " or "1. " would read as a list.
            cost = abs(start - wanted) + 20 * (not translated[start].isalpha())
            # Nor does a line end at a non-breaking space, or before French's spaced punctuation.
            cost += 1000 * (translated[stop] in NON_BREAKING or translated[start] in ":;!?»")
            costs.append(cost - 10 * (after_pause and translated[stop - 1] in ",;:"))
        done += int(np.argmin(costs)) + 1
        yield gaps[done - 1], anchor.mark.written
