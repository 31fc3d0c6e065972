"""From logits to the best labels."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from attendant.runtime.backends.encoder import Floats

Doubles = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Scored:
    label: str
    score: float


def softmax(logits: Floats) -> Doubles:
    shares = np.exp(logits.astype(np.float64) - logits.max(axis=-1, keepdims=True))
    return np.asarray(shares / shares.sum(axis=-1, keepdims=True))


SCORINGS: dict[str, Callable[[Floats], Doubles]] = {
    "softmax": softmax,
    "sigmoid": lambda logits: np.exp(-np.logaddexp(0, -logits.astype(np.float64))),
    "raw": lambda logits: logits.astype(np.float64),
}


def best(scores: Doubles, count: int | None, name: Callable[[int], str]) -> list[Scored]:
    """Best first. Of equal scores, the lower number."""
    count = min(count or len(scores), len(scores))
    chosen = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    chosen = chosen[np.argsort(-scores[chosen], kind="stable")[:count]]
    return [Scored(name(index), float(scores[index])) for index in chosen.tolist()]
