"""What the route asks of a model's attention, and what it gets back."""

from collections.abc import Sequence
from dataclasses import dataclass

from attendant.export.bundle import Side
from attendant.export.runtime.attention import Weights
from attendant.service.translation.languages import Pair


@dataclass(frozen=True, kw_only=True)
class Job:
    text: str
    target: str | None = None
    pair: Pair | None = None
    layers: Sequence[int] | None = None
    heads: Sequence[int] | None = None
    most_weights: int
    deadline: float


@dataclass(frozen=True)
class Tokens:
    ids: Sequence[int] = ()
    pieces: Sequence[str] = ()
    segments: Sequence[int] = ()


@dataclass(frozen=True)
class Map:
    query_tokens: Sequence[str]
    key_tokens: Sequence[str]
    weights: Weights


Maps = dict[Side, Map]
