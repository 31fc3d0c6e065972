"""What a task hands to the engine, and what it gets back."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from attendant.models.errors import AttendantError


@dataclass(frozen=True, slots=True)
class Prompt:
    source: Sequence[int]
    start: tuple[int, ...]
    """What the decoder reads before it writes."""
    max_tokens: int


@dataclass(frozen=True, slots=True)
class SearchOptions:
    beam_size: int = 1
    length_penalty: float = 1.0


@dataclass(frozen=True, slots=True)
class Hypothesis:
    tokens: tuple[int, ...]
    """With the end token, unless `max_tokens` came first."""
    score: float
    """The log-probability over length ** length_penalty."""
    ended: bool


@dataclass(frozen=True, slots=True)
class Decoded:
    index: int
    """Which of the request's prompts this is for."""
    hypotheses: Sequence[Hypothesis]
    """One for each beam, best first."""


@dataclass(eq=False)
class Request:
    prompts: Sequence[Prompt]
    options: SearchOptions
    deadline: float
    """On the clock of `time.monotonic`."""
    deliver: Callable[[Decoded | AttendantError], object]
    """Called on a lane's thread: once a prompt, in any order, or until one error."""
    submitted: float = field(default_factory=time.monotonic)
    closed: bool = False
    """Any thread may set this. Each lane drops the request before its next step."""

    def fail(self, error: AttendantError) -> None:
        if not self.closed:
            self.closed = True
            self.deliver(error)
