"""What the generation task is asked, and the pieces in which it answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from attendant.core.warnings import ResultWarning
from attendant.runtime.engine.request import SearchOptions
from attendant.service.tasks.generation.inputs import Given
from attendant.service.tasks.generation.reply import Placed
from attendant.service.tasks.model import TaskRequest

FinishReason = Literal["stop", "length"]


@dataclass(frozen=True)
class Lengths:
    """As the request gives them."""

    min_tokens: int
    min_length: int
    max_tokens: int | None
    usual_tokens: int | None
    """The most to write, if neither the request nor the model says. None is no limit."""


@dataclass(frozen=True, kw_only=True)
class GenerationRequest(TaskRequest["Part"]):
    inputs: Sequence[Given]
    replies: int
    """To each input."""
    search: SearchOptions
    seed: int | None
    lengths: Lengths
    stops: Sequence[str]
    schema: Mapping[str, object] | None
    echo: bool
    tenant: str

    @property
    def is_scored(self) -> bool:
        return bool(self.search.sampling and self.search.sampling.log_probs is not None)


@dataclass(frozen=True, slots=True)
class ReplyDelta:
    index: int
    """Of the reply: those to the first input come first."""
    text: str
    tokens: Sequence[Placed]
    finish_reason: FinishReason | None
    warnings: Sequence[ResultWarning] = ()
    """In a reply's last piece."""
    spellings: Mapping[int, bytes] = field(default_factory=dict)
    """Of its tokens and their alternatives, if they are scored."""


@dataclass(frozen=True, slots=True)
class Summary:
    """An input counts once, however many replies it has."""

    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int


Part = ReplyDelta | Summary
