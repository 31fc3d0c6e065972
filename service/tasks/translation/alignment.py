"""Which words of a translation stand for which of its source."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import regex
from numpy.typing import NDArray

from attendant.service.tasks.translation.forms import Atom, Form
from attendant.service.tasks.translation.segments import UNSPACED, Span

SAME_WORD = 1.0
"""Added for a word that stands unchanged in both, as names and numbers do."""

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


@dataclass(frozen=True)
class Attention:
    weights: Weights
    """[target tokens, source tokens]"""
    source: Sequence[Span]
    """Where each token lies. Those of the model's own prompt lie nowhere."""
    target: Sequence[Span]


@dataclass(frozen=True)
class Alignment:
    source: Sequence[Span]
    target: Sequence[Span]
    shares: Weights
    """[target words, source words]. Each row sums to one."""


def align(
    form: Form, translated: str, atoms: Sequence[Atom], attention: Attention | None
) -> Alignment:
    """Without attention, which a GPU does not give out, words go by spelling and position."""
    amounts = not _splits_an_amount(form)
    source = words(form.text, form.atoms, amounts=amounts)
    target = words(translated, atoms, amounts=amounts)
    across, down = (np.linspace(0, 1, len(each)) for each in (source, target))
    near = np.exp(-np.abs(down[:, None] - across) * len(source) / 2)
    if attention is None:
        shares = near
    else:
        by_word = _overlaps(target, attention.target) @ attention.weights
        shares = by_word @ _overlaps(source, attention.source).T + 1e-4 * near
    shares = _rows_to_one(shares)
    ours, theirs = (
        np.array([_spelling(text[slice(*span)]) for span in spans], dtype=object)
        for text, spans in ((form.text, source), (translated, target))
    )
    same = (theirs[:, None] == ours) & np.array([len(w) > 3 or not w.islower() for w in ours])
    # Of several that are spelt alike, the weights choose.
    chosen = _rows_to_one((shares + 1e-3 * near) * same)
    chosen /= np.maximum(chosen.sum(0), 1)
    return Alignment(source, target, _rows_to_one(shares + SAME_WORD * chosen).astype(np.float32))


def words(text: str, atoms: Sequence[Atom], *, amounts: bool = True) -> list[Span]:
    """Runs of letters, numbers and single signs. An atom is one word, and so is `29 $`."""
    masked = list(text.replace("\0", "?").replace("\x01", "?"))
    for start, stop in (atom.span for atom in atoms):
        masked[start:stop] = "\0".ljust(stop - start, "\x01")
    pattern = _AMOUNT_OR_WORD if amounts else _WORD
    return [word.span() for word in pattern.finditer("".join(masked))]


def _splits_an_amount(form: Form) -> bool:
    """As `$<b>29</b>` does."""
    offsets = {anchor.offset for anchor in form.anchors}
    insides = (range(found.start() + 1, found.end()) for found in _AMOUNT.finditer(form.text))
    return not all(map(offsets.isdisjoint, insides))


def _spelling(word: str) -> str:
    """1,000.5 is 1.000,5."""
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
