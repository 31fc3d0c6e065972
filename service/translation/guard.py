"""Notice a translation that has run into a loop, or left much of its source out."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from attendant.service.engine.request import Hypothesis

Fault = Literal["empty", "loop", "dropped", "unknown", "marks"]
"""The last: an atom is missing, or the marks have no room."""

RUN = 4
"""Tokens. A loop repeats such a run at least twice more than its source repeats any."""
LEAST_SHARE = 0.6
"""Of its source's tokens, less a few, that a whole translation has."""
SPARE_TOKENS = 3


def fault_of(
    source: Sequence[int], hypothesis: Hypothesis, translated: str, unknown_token: int | None
) -> Fault | None:
    """`source` is without the model's prompt."""
    tokens = hypothesis.tokens
    if not translated:
        return "empty"
    if not hypothesis.ended or _loops(source, tokens):
        return "loop"
    if len(tokens) < LEAST_SHARE * len(source) - SPARE_TOKENS:
        return "dropped"
    return "unknown" if unknown_token in tokens else None


def _loops(source: Sequence[int], tokens: Sequence[int]) -> bool:
    """A long word that comes three times is no loop, so the repeats must also fill much of it."""
    runs = _runs(tokens)
    if 3 * (runs.total() - len(runs)) <= len(tokens):
        return False
    return max(runs.values()) >= max(_runs(source).values(), default=1) + 2


def _runs(tokens: Sequence[int]) -> Counter[tuple[int, ...]]:
    return Counter(zip(*(tokens[start:] for start in range(RUN)), strict=False))
