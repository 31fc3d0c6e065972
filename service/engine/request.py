"""What a task hands to the engine, and what it gets back."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from attendant.models.errors import AttendantError
from attendant.service.admission import current_tenant
from attendant.service.engine.bans import NO_BANS, Bans
from attendant.service.engine.grammar import Grammar
from attendant.service.logs import request_id


@dataclass(frozen=True, slots=True)
class Prompt:
    source: Sequence[int]
    """For the encoder, if the model has one."""
    start: tuple[int, ...]
    """What the decoder reads before it writes."""
    max_tokens: int
    seed: tuple[int, ...] | None = None
    tenant: str = ""
    """Prefixes are reused within a tenant only: a hit tells what someone else has sent."""
    aligned: bool = False
    """Whether a beam search keeps the cross-attention weights."""

    @property
    def most_cached(self) -> int:
        """The tokens in its row at the longest. The last that is written is never read."""
        return len(self.start) + max(self.max_tokens - 1, 0)


@dataclass(frozen=True, slots=True, kw_only=True)
class Sampling:
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    bans: Bans = NO_BANS
    ignore_eos: bool = False
    grammar: Grammar | None = None
    log_probs: int | None = None
    """If set, each token is scored, with this many alternatives."""
    score_prompt: bool = False


@dataclass(frozen=True, slots=True)
class SearchOptions:
    beam_size: int = 1
    length_penalty: float = 1.0
    sampling: Sampling | None = None
    """In place of a beam search."""
    bans: Bans = NO_BANS
    repetition_penalty: float = 1.0
    renormalize: bool = False
    """Whether the probabilities sum to 1 again after the bans and the penalty."""
    early_stopping: bool | Literal["never"] = True
    """True ends the search once `beam_size` hypotheses have. False goes on while a beam would
    beat one of them if it ended now, and "never" while it could at any length."""
    forces_end: bool = False
    """Whether the beams that reach `max_tokens` are scored as if a certain end token followed."""


@dataclass(frozen=True, slots=True)
class Hypothesis:
    tokens: tuple[int, ...]
    """With the end token, unless `max_tokens` came first."""
    score: float
    """The log-probability over length ** length_penalty."""
    ended: bool
    attention: Sequence[NDArray[np.float32]] = field(default=(), compare=False)
    """If its prompt is `aligned`: for each step, the weights over the source for the token that
    it read, and for the one that it wrote."""
    totals: Sequence[float] = field(default=(), compare=False)
    """The log-probability of its first token, of its first two, and so on."""


@dataclass(frozen=True, slots=True)
class Decoded:
    index: int
    """Which of the request's prompts this is for."""
    hypotheses: Sequence[Hypothesis]
    """One for each beam, best first."""
    cached_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Token:
    id: int
    log_prob: float | None = None
    """The model's own, before any option has changed it."""
    alternatives: Sequence[tuple[int, float]] = ()


@dataclass(frozen=True, slots=True)
class Written:
    """The next part of a sampled reply."""

    index: int
    tokens: Sequence[Token]
    is_last: bool
    ended: bool
    """By an end token or by its grammar, not by `max_tokens`."""
    cached_tokens: int = 0
    prompt: Sequence[Token] = ()
    """In the first part, if asked for: the prompt's tokens from the second on, scored."""


Outcome = Decoded | Written | AttendantError


@dataclass(eq=False)
class Request:
    prompts: Sequence[Prompt]
    options: SearchOptions
    deadline: float
    """On the clock of `time.monotonic`."""
    deliver: Callable[[Outcome], object]
    """Called on a lane's thread, until one error: once a prompt, or each step if it is sampled."""
    submitted: float = field(default_factory=time.monotonic)
    closed: bool = False
    """Any thread may set this. Each lane drops the request before its next step."""
    dropped: set[int] = field(default_factory=set)
    """The same for single prompts, once they run."""
    id: str | None = field(default_factory=request_id.get)
    tenant: str | None = field(default_factory=current_tenant.get)
    """Whose share of the rows, the cache and the time it takes."""

    def fail(self, error: AttendantError) -> None:
        if not self.closed:
            self.closed = True
            self.deliver(error)
