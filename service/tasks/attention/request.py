"""What the route asks of a model's attention, and what it gets back."""

from collections.abc import Sequence
from dataclasses import dataclass

from attendant.core.language_pairs import Pair
from attendant.runtime.backends.attention import Weights
from attendant.runtime.bundle.files import Side
from attendant.service.tasks.model import TaskRequest


@dataclass(frozen=True, kw_only=True)
class AttentionRequest(TaskRequest["Maps"]):
    text: str
    target: str | None = None
    pair: Pair | None = None
    layers: Sequence[int] | None = None
    heads: Sequence[int] | None = None
    most_weights: int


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
