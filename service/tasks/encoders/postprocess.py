"""Turns an encoder's logits into scored labels, objects, named entities and extracted answers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import regex
from numpy.typing import NDArray

from attendant.runtime.backends.encoder import Floats
from attendant.runtime.encoder_tokenizer import TokenizedText
from attendant.service.tasks.translation.sentences import UNSPACED

Scores = NDArray[np.float64]

OUTSIDE = "O"
MAX_ANSWER_TOKENS = 30
MAX_GRAPHEME = 16
"""In code points. Without a limit, a long run of combining marks would take quadratic time."""

_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]"
_WITHIN_WORD = regex.compile(rf"(?<={_LETTER}\p{{Cf}}?)\p{{Cf}}*+{_LETTER}?$", regex.V1)
_GRAPHEME = regex.compile(r"\X")
_TAG = regex.compile(r"(?:([BIESLU])[-_])?(.*)", regex.DOTALL)


@dataclass(frozen=True, slots=True)
class ScoredLabel:
    label: str
    score: float


def softmax(logits: Floats) -> Scores:
    exps = np.exp(logits.astype(np.float64) - logits.max(axis=-1, keepdims=True))
    return np.asarray(exps / exps.sum(axis=-1, keepdims=True))


ACTIVATIONS: dict[str, Callable[[Floats], Scores]] = {
    "softmax": softmax,
    "sigmoid": lambda logits: np.exp(-np.logaddexp(0, -logits.astype(np.float64))),
    "raw": lambda logits: logits.astype(np.float64),
}


def top_labels(scores: Scores, count: int | None, name: Callable[[int], str]) -> list[ScoredLabel]:
    """The `count` highest scores with their names, best first. Ties go to the lower index."""
    count = min(count or len(scores), len(scores))
    chosen = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    chosen = chosen[np.argsort(-scores[chosen], kind="stable")[:count]]
    return [ScoredLabel(name(index), float(scores[index])) for index in chosen.tolist()]


@dataclass(frozen=True, slots=True)
class Detection:
    label: str
    score: float
    box: tuple[float, ...]
    """Its left, top, right and bottom edges, as shares of the image's width and height."""


def detections(objects: Floats, labels: Sequence[str], threshold: float) -> list[Detection]:
    """The objects above a score, best first. Each is a centre, a size, and each label's score."""
    centres, sizes, scores = np.split(objects, [2, 4], axis=1)
    boxes, best = np.hstack([centres - sizes / 2, centres + sizes / 2]).clip(0, 1), scores.max(1)
    return [
        Detection(labels[scores[at].argmax()], float(best[at]), tuple(boxes[at].tolist()))
        for at in np.argsort(-best, kind="stable")
        if best[at] > threshold
    ]


@dataclass(frozen=True, slots=True)
class TextSpan:
    """An entity or an answer. `start` and `end` are character offsets in the user's text."""

    text: str
    start: int
    end: int
    score: float
    label: str = ""


@dataclass(frozen=True, slots=True)
class _Word:
    first_token: int
    start: int
    end: int


def find_entities(
    text: str, tokens: TokenizedText, logits: Floats, labels: Sequence[str]
) -> list[TextSpan]:
    """Group words into entities by the tag of their first token: IO, BIO, BIOES or BILOU."""
    probs = softmax(logits)
    groups: list[tuple[str, list[_Word]]] = []
    is_open = False
    for word in _words(text, tokens, side=0):
        tag = _TAG.fullmatch(labels[probs[word.first_token].argmax()])
        assert tag is not None
        prefix, label = tag.groups()
        if not (is_open and groups[-1][0] == label) or prefix in ("B", "S", "U"):
            groups.append((label, []))
        groups[-1][1].append(word)
        is_open = prefix not in ("E", "L", "S", "U")
    entities = []
    for label, words in groups:
        if label != OUTSIDE:
            score = fmean(probs[word.first_token].max() for word in words)
            entities.append(_span(text, words[0].start, words[-1].end, score, label))
    return entities


def best_answer(context: str, window: TokenizedText, logits: Floats) -> tuple[float, TextSpan]:
    """The sum of the start and end logits of a window's best answer, and that span in whole words.

    Compare windows by the sum: scores are normalized within a window, even one without an answer.
    If the model prefers no answer, the sum is -inf and the span is empty.
    """
    positions = np.flatnonzero(window.sides == 1)
    starts, ends = logits[positions].T
    sums = starts[:, None] + ends
    lengths = np.arange(len(positions)) - np.arange(len(positions))[:, None]
    sums[(lengths < 0) | (lengths >= MAX_ANSWER_TOKENS)] = -np.inf
    first, last = divmod(int(sums.argmax()), len(positions))
    # The first token, such as `[CLS]`, stands for "no answer", and is part of the softmax.
    probs = softmax(logits[np.append(positions, 0)].T)
    if logits[0].sum() > sums[first, last]:
        return -np.inf, TextSpan("", 0, 0, float(probs[:, -1].prod()))
    words = list(_words(context, window, side=1)) or [_Word(0, 0, 0)]
    opening, closing = (
        next((word for word in reversed(words) if word.first_token <= positions[at]), words[0])
        for at in (first, last)
    )
    score = float(probs[0, first] * probs[1, last])
    return float(sums[first, last]), _span(context, opening.start, closing.end, score)


def _words(text: str, tokens: TokenizedText, side: int) -> Iterator[_Word]:
    """Group tokens into words by the text itself, since SentencePiece takes `Oslo,` for one."""
    word, offsets = None, tokens.offsets.tolist()
    for token in np.flatnonzero(tokens.sides == side).tolist():
        start, end = offsets[token]
        start = end - len(text[start:end].lstrip())
        if start == end or (word and end <= word.end):
            continue
        end = _grapheme_end(text, end)
        if word and (start < word.end or _WITHIN_WORD.match(text, word.end, start + 1)):
            word = _Word(word.first_token, word.start, max(end, word.end))
            continue
        if word:
            yield word
        word = _Word(token, start, end)
    if word:
        yield word


def _grapheme_end(text: str, end: int) -> int:
    """Move an offset to its grapheme's end: a tokenizer may drop an accent or split an emoji."""
    start = max(end - MAX_GRAPHEME, 0)
    ends = (start + each.end() for each in _GRAPHEME.finditer(text[start : end + MAX_GRAPHEME]))
    return next(found for found in ends if found >= end)


def _span(text: str, start: int, end: int, score: float, label: str = "") -> TextSpan:
    return TextSpan(text[start:end], start, end, score, label)
