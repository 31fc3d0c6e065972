"""From the logits of tokens to spans of the user's text: entities, and an answer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import regex

from attendant.runtime.backends.encoder import Floats
from attendant.runtime.encoder_tokenizer import TokenizedText
from attendant.service.tasks.encoders.scores import softmax
from attendant.service.tasks.translation.segments import UNSPACED

OUTSIDE = "O"
ANSWER_TOKENS = 30
LONGEST_CHARACTER = 16
"""In code points. A text may chain any number, and looking for their end would be quadratic."""

_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]"
_WITHIN_WORD = regex.compile(rf"(?<={_LETTER}\p{{Cf}}?)\p{{Cf}}*+{_LETTER}?$", regex.V1)
_CHARACTER = regex.compile(r"\X")
_TAG = regex.compile(r"(?:([BIESLU])[-_])?(.*)", regex.DOTALL)


@dataclass(frozen=True, slots=True)
class Found:
    text: str
    start: int
    end: int
    score: float
    label: str = ""


@dataclass(frozen=True, slots=True)
class _Word:
    token: int
    """Its first."""
    start: int
    end: int


def entities(
    text: str, passage: TokenizedText, logits: Floats, labels: Sequence[str]
) -> list[Found]:
    """A word has the label of its first token. Tags may be IO, BIO, BIOES or BILOU."""
    shares = softmax(logits)
    groups: list[tuple[str, list[_Word]]] = []
    is_open = False
    for word in _words(text, passage, side=0):
        tag = _TAG.fullmatch(labels[shares[word.token].argmax()])
        assert tag is not None
        place, label = tag.groups()
        if not (is_open and groups[-1][0] == label) or place in ("B", "S", "U"):
            groups.append((label, []))
        groups[-1][1].append(word)
        is_open = place not in ("E", "L", "S", "U")
    return [
        _found(
            text, words[0].start, words[-1].end, fmean(shares[w.token].max() for w in words), label
        )
        for label, words in groups
        if label != OUTSIDE
    ]


def candidate(context: str, window: TokenizedText, logits: Floats) -> tuple[float, Found]:
    """The window's best answer, in whole words, and a strength that compares across windows.

    Its score does not: each window's scores sum to one, whether it holds an answer or not.
    Where the model finds no answer likelier than any, it is empty, and the weakest of all.
    """
    places = np.flatnonzero(window.sides == 1)
    starts, ends = logits[places].T
    strengths = starts[:, None] + ends
    lengths = np.arange(len(places)) - np.arange(len(places))[:, None]
    strengths[(lengths < 0) | (lengths >= ANSWER_TOKENS)] = -np.inf
    first, last = divmod(int(strengths.argmax()), len(places))
    # The first token of all stands for "no answer here", and keeps its share.
    shares = softmax(logits[np.append(places, 0)].T)
    if logits[0].sum() > strengths[first, last]:
        return -np.inf, Found("", 0, 0, float(shares[:, -1].prod()))
    words = list(_words(context, window, side=1)) or [_Word(0, 0, 0)]
    opening, closing = (
        next((word for word in reversed(words) if word.token <= places[place]), words[0])
        for place in (first, last)
    )
    score = float(shares[0, first] * shares[1, last])
    return float(strengths[first, last]), _found(context, opening.start, closing.end, score)


def _words(text: str, passage: TokenizedText, side: int) -> Iterator[_Word]:
    """By the text itself, since SentencePiece takes `Oslo,` for one word."""
    word, spans = None, passage.spans.tolist()
    for token in np.flatnonzero(passage.sides == side).tolist():
        start, end = spans[token]
        start = end - len(text[start:end].lstrip())
        if start == end or (word and end <= word.end):
            continue
        end = _character_end(text, end)
        if word and (start < word.end or _WITHIN_WORD.match(text, word.end, start + 1)):
            word = _Word(word.token, word.start, max(end, word.end))
            continue
        if word:
            yield word
        word = _Word(token, start, end)
    if word:
        yield word


def _character_end(text: str, end: int) -> int:
    """A tokeniser may drop an accent, or cut a family of emoji into its members."""
    start = max(end - LONGEST_CHARACTER, 0)
    ends = (
        start + each.end() for each in _CHARACTER.finditer(text[start : end + LONGEST_CHARACTER])
    )
    return next(found for found in ends if found >= end)


def _found(text: str, start: int, end: int, score: float, label: str = "") -> Found:
    return Found(text[start:end], start, end, score, label)
