"""The restore stage: turn a hypothesis into a sentence with its protected spans back in place."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from attendant.runtime.engine.request import Hypothesis
from attendant.service.tasks.translation.alignment import (
    NON_BREAKING,
    Alignment,
    Edit,
    ProjectionError,
    Weights,
    align,
    project_tags,
)
from attendant.service.tasks.translation.facts import Comparison, compare
from attendant.service.tasks.translation.masking import Placeholder
from attendant.service.tasks.translation.prompts import PairModel
from attendant.service.tasks.translation.segmentation import Segment
from attendant.service.tasks.translation.sentences import Span
from attendant.service.tasks.translation.spans import RESERVED

_NO_WORDS = re.compile(f"[\t-\r\x1c-\x1e\x85\u2028\u2029{RESERVED}]")
"""Line breaks and markers. A model that writes bytes can write these, and change the layout."""
_QUOTE = re.compile('["“”„«»]')
_CLOSING = {'"': '"', "“": "”", "„": "“", "«": "\xa0»"}
_JOINT = re.compile(r"[^\W\d] ")
_ENDING = re.compile(r"[a-z]{1,2}\b")


_HAS_NON_BREAKING = re.compile(f"[{NON_BREAKING}]")
_WORD_OR_SIGN = re.compile(r"\d++(?:[.,:]\d++)*+|[^\W\d]++|\S")


@dataclass(frozen=True)
class Candidate:
    """A hypothesis for a segment, restored and ready for the quality checks."""

    model: PairModel
    segment: Segment
    hypothesis: Hypothesis
    output: str
    """What the model wrote, still with its placeholders, and with any perturbation undone."""
    start: int
    """Where `output` begins in the decoded hypothesis."""
    text: str = ""
    """The finished translation. Empty if the protected spans cannot be put back."""
    lost: Sequence[int] = ()
    """The indices of the placeholders that the model left out or repeated."""
    facts: Comparison = field(default_factory=Comparison)

    @property
    def score(self) -> float:
        """The mean log-probability of its tokens."""
        return self.hypothesis.totals[-1] / len(self.hypothesis.totals)

    @cached_property
    def source_spans(self) -> list[Span]:
        """Where in the masked source each of the prompt's tokens lies, if anywhere."""
        text, perturbation = self.segment.masked.text, self.segment.perturbation
        spans = np.array(self.model.token_spans(perturbation.apply(text)))
        spans -= len(perturbation.before)
        return [(start, stop) for start, stop in spans.clip(0, len(text)).tolist()]

    @cached_property
    def target_spans(self) -> list[Span]:
        """Where in `output` each token of the hypothesis lies."""
        ends = self.model.tokenizer.ends(self.hypothesis.tokens)
        return list(pairwise([0, *(max(end - self.start, 0) for end in ends)]))

    @cached_property
    def attention(self) -> Weights | None:
        """[2, target tokens, source tokens]: as each token was read back, and as it was chosen."""
        size = len(self.segment.prompt.source)
        if not self.hypothesis.attention or len(self.source_spans) != size:
            return None
        weights = np.stack(self.hypothesis.attention)[..., :size]
        return np.stack([np.roll(weights[:, 0], -1, axis=0), weights[:, 1]])


def restore(model: PairModel, segment: Segment, hypothesis: Hypothesis) -> Candidate:
    """Detokenize a hypothesis, correct its number formats, and put the protected spans back."""
    masked, perturbation = segment.masked, segment.perturbation
    written, hypothesis = model.translation_in(hypothesis, perturbation.apply(masked.text))
    translated, start = perturbation.undo(_NO_WORDS.sub(" ", written), masked.text)
    translated = keep_spaces(masked.text, _with_closing_quote(masked.text, translated))
    facts = compare(masked.text, translated, *model.conventions) if model.checks else Comparison()
    return with_spans(Candidate(model, segment, hypothesis, translated, start, facts=facts))


def with_spans(candidate: Candidate, links: Alignment | None = None) -> Candidate:
    """Put the protected spans back. Tags follow `links` if given, or else the cross-attention."""
    translated, masked, facts = candidate.output, candidate.segment.masked, candidate.facts
    if not translated or not (masked.placeholders or masked.anchors):
        return replace(candidate, text=_edited(translated, facts.edits))

    located = masked.locate(translated)
    placeholders = [each for each in located if each is not None]
    by_position = [each.span for each in placeholders if each.protected.is_positional]
    if len(placeholders) < len(located) or by_position != sorted(by_position):
        return replace(candidate, lost=[at for at, each in enumerate(located) if each is None])
    translated, placeholders = _set_apart(translated, placeholders)
    edits: list[Edit] = [(each.span, each.protected.written) for each in placeholders]
    edits += [edit for edit in facts.edits if not any(_overlap(edit[0], at) for at, _ in edits)]
    if masked.anchors:
        alignment = align(masked, translated, placeholders, links or _token_alignment(candidate))
        try:
            edits += project_tags(masked, translated, alignment)
        except ProjectionError:
            return candidate
    return replace(candidate, text=_edited(translated, edits))


def _with_closing_quote(source: str, translated: str) -> str:
    """Add the final quotation mark that a model leaves out when it ends at the full stop."""
    src, tgt = _QUOTE.findall(source), _QUOTE.findall(translated)
    if not src or len(src) % 2 or not source.endswith(src[-1]) or not len(tgt) % 2:
        return translated
    if translated.endswith(tgt[-1]):
        return translated
    return translated + _CLOSING.get(tgt[-1], "")


def _set_apart(translated: str, placeholders: list[Placeholder]) -> tuple[str, list[Placeholder]]:
    """Adjust each placeholder's range so that its span does not run into the words beside it.

    An ending or a hyphen that a placeholder gained would become part of an address or a name. A
    space that masking put beside it is taken out again.
    """
    starts, stops = ({each.span[side] for each in placeholders} for side in (0, 1))
    apart = []
    for placeholder in placeholders:
        (start, stop), protected = placeholder.span, placeholder.protected
        is_open = protected.written[-1:].isalnum() or protected.written.endswith(("/", "_", "="))
        follows_word = _JOINT.match(translated, max(start - 2, 0), start) and start - 1 not in stops
        touches_before, touches_after = placeholder.touches
        if touches_before and follows_word:
            start -= 1
        if touches_after and translated[stop : stop + 1] == " " and stop + 1 not in starts:
            stop += translated[stop + 1 : stop + 2].isalpha()
        elif is_open and not protected.is_term and not protected.written.isalpha():
            ending = _ENDING.match(translated, stop)
            if ending and stop not in starts:
                stop = ending.end()
            elif translated[stop : stop + 1].isascii() and translated[stop : stop + 1].isalnum():
                protected = replace(protected, written=f"{protected.written} ")
            if translated[stop : stop + 1] == "-" and not protected.written.startswith("%"):
                if translated[stop + 1 : stop + 2].isalnum():
                    translated = f"{translated[:stop]} {translated[stop + 1 :]}"
                else:
                    stop += 1
        apart.append(replace(placeholder, protected=protected, span=(start, stop)))
    return translated, apart


def _token_alignment(candidate: Candidate) -> Alignment | None:
    if candidate.attention is None:
        return None
    on_reading, on_writing = candidate.attention
    weights = (2 * on_reading + on_writing) ** 2
    return Alignment(candidate.source_spans, candidate.target_spans, weights)


def _overlap(one: Span, other: Span) -> bool:
    return one[0] < other[1] and other[0] < one[1]


def _edited(text: str, edits: Sequence[Edit]) -> str:
    parts, done = list[str](), 0
    for (start, stop), written in sorted(edits, key=lambda edit: edit[0]):
        parts += text[done:start], written
        done = stop
    return "".join([*parts, text[done:]])


class _Space(NamedTuple):
    """A single space, with the word or sign on each side of it."""

    offset: int
    left: str
    right: str
    position: float
    """From 0 for a text's first space to 1 for its last."""


def keep_spaces(source: str, translated: str) -> str:
    """Give a translation its source's non-breaking spaces, which a tokenizer reads as plain ones.

    A space is known by the words beside it: `10 miles` by its number in `10 Meilen`, and
    `Mr. Smith` by the name. Between two words that were both translated, it goes by position.
    """
    if not _HAS_NON_BREAKING.search(source):
        return translated
    wanted = [space for space in _spaces(source) if source[space.offset] in NON_BREAKING]
    free, characters = list(_spaces(translated)), list(translated)
    for is_match in (_both_sides, _one_side, _between_words):
        for space in list(wanted):
            if matches := [each for each in free if is_match(space, each)]:
                _, nearest = min((abs(each.position - space.position), each) for each in matches)
                characters[nearest.offset] = source[space.offset]
                wanted.remove(space)
                free.remove(nearest)
    return "".join(characters)


def _spaces(text: str) -> Iterator[_Space]:
    words = list(_WORD_OR_SIGN.finditer(text))
    pairs = [
        (left, right)
        for left, right in pairwise(words)
        if text[left.end() : right.start()] in tuple(f" {NON_BREAKING}")
    ]
    for index, (left, right) in enumerate(pairs):
        position = index / max(len(pairs) - 1, 1)
        yield _Space(left.end(), _spelling(left[0]), _spelling(right[0]), position)


def _spelling(word: str) -> str:
    """A word as it is compared: a number's digits alone, or else the word without case."""
    return "".join(filter(str.isdigit, word)) or word.casefold()


def _both_sides(space: _Space, other: _Space) -> bool:
    """Whether two spaces have the same neighbours, in either order: `€ 5` may become `5 €`."""
    return {space.left, space.right} == {other.left, other.right}


def _one_side(space: _Space, other: _Space) -> bool:
    """Whether they share a neighbour. A space before punctuation stays only with that sign."""
    if not space.right.isalnum():
        return space.right == other.right
    is_left = space.left == other.left and space.left.isalnum()
    return is_left or space.right == other.right


def _between_words(space: _Space, other: _Space) -> bool:
    return all(word.isalpha() for word in (space.left, space.right, other.left, other.right))
