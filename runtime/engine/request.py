"""What a task hands to the engine, and what it gets back."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, cast

import numpy as np
from numpy.typing import NDArray

from attendant.core.concurrency import current_tenant
from attendant.core.errors import AttendantError
from attendant.core.logs import request_id
from attendant.runtime.backends.base import EncoderInput
from attendant.runtime.bundle.media import Speech
from attendant.runtime.engine.grammar import Grammar

Tokens = tuple[int, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Bans:
    """Rules about the tokens that may not come next. The prefill counts as part of the text."""

    min_length: int = 0
    """No end token comes while the text is shorter."""
    min_tokens: int = 0
    """Nor while fewer have been written."""
    no_repeat_ngram_size: int = 0
    suppressed: Tokens = ()
    suppressed_first: Tokens = ()
    bad_words: tuple[Tokens, ...] = ()
    """Each has at least two tokens. The last one never follows the others."""

    def __bool__(self) -> bool:
        return self != NO_BANS

    def fewest_tokens(self, start: int) -> int:
        """The tokens to be written before an end token, after a prefill of this length."""
        return max(self.min_length - start, self.min_tokens)


NO_BANS = Bans()


@dataclass(frozen=True, slots=True)
class Prompt:
    source: EncoderInput
    """The encoder's input. Empty for a decoder-only model."""
    start: tuple[int, ...]
    """The decoder's prefill: a decoder-only model's prompt, or the start tokens."""
    max_tokens: int
    seed: tuple[int, ...] | None = None
    cache_salt: str = ""
    """Only prompts with the same salt share prefixes: a hit tells what someone else has sent."""
    aligned: bool = False
    """Whether a beam search keeps the cross-attention weights."""

    @property
    def source_ids(self) -> Sequence[int]:
        """`source`, for a prompt that is known to be text."""
        return cast(Sequence[int], self.source)

    @property
    def max_cached(self) -> int:
        """The most decoder tokens that it can put in the KV cache. The last one never goes in."""
        return len(self.start) + max(self.max_tokens - 1, 0)


@dataclass(frozen=True, slots=True, kw_only=True)
class SamplingParams:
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


@dataclass(frozen=True, slots=True, kw_only=True)
class SpeechParams:
    """How a speech model's transcript begins, and how its tokens are chosen."""

    speech: Speech
    task: str = "transcribe"
    language: str | None = None
    """If None, the model detects it."""
    likely_language: str | None = None
    """That of the audio before. It is kept unless another is far likelier."""
    temperature: float = 0
    """Above 0, one beam is sampled."""


@dataclass(frozen=True, slots=True)
class SearchOptions:
    beam_size: int = 1
    length_penalty: float = 1.0
    sampling: SamplingParams | None = None
    """If set, the reply is sampled, and there is no beam search."""
    speech: SpeechParams | None = None
    """If set, the search writes a transcript with timestamps."""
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
    """A finished sequence of a beam search."""

    tokens: tuple[int, ...]
    """With the end token, unless `max_tokens` came first."""
    score: float
    """The log-probability over length ** length_penalty."""
    ended: bool
    attention: Sequence[NDArray[np.float32]] = field(default=(), compare=False)
    """If its prompt is `aligned`: for each step, the weights over the source for the token that
    it read, and for the one that it wrote. In a transcript, those of each alignment head."""
    totals: Sequence[float] = field(default=(), compare=False)
    """The log-probability of its first token, of its first two, and so on."""


@dataclass(frozen=True, slots=True)
class BeamSearchOutput:
    index: int
    """Which of the request's prompts this is for."""
    hypotheses: Sequence[Hypothesis]
    """One for each beam, best first."""
    cached_tokens: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class SpeechOutput(BeamSearchOutput):
    """Its hypotheses leave out the tokens for the language and the task."""

    language: str
    no_speech_prob: float


@dataclass(frozen=True, slots=True)
class SampledToken:
    id: int
    log_prob: float | None = None
    """The model's log-probability, before temperature or any penalty."""
    alternatives: Sequence[tuple[int, float]] = ()


@dataclass(frozen=True, slots=True)
class SamplerOutput:
    """The next part of a sampled reply."""

    index: int
    tokens: Sequence[SampledToken]
    is_last: bool
    ended: bool
    """Whether an end token or the grammar ended it, and not `max_tokens`."""
    cached_tokens: int = 0
    prompt: Sequence[SampledToken] = ()
    """In the first part, if asked for: the prompt's tokens from the second on, scored."""


Output = BeamSearchOutput | SamplerOutput | AttendantError


@dataclass(eq=False)
class Request:
    """One or more prompts with the same options, as the engine queues them."""

    prompts: Sequence[Prompt]
    options: SearchOptions
    deadline: float
    """On the clock of `time.monotonic`."""
    deliver: Callable[[Output], object]
    """Called on a worker's thread with each output, or with the error that ends the request."""
    submitted: float = field(default_factory=time.monotonic)
    closed: bool = False
    """Any thread may set this. Each worker drops the request before its next step."""
    aborted: set[int] = field(default_factory=set)
    """The indices of single prompts to drop in the same way, once they run."""
    id: str | None = field(default_factory=request_id.get)
    tenant: str | None = field(default_factory=current_tenant.get)
    """The tenant whose share of the rows, the KV cache and the time it takes."""

    def fail(self, error: AttendantError) -> None:
        if not self.closed:
            self.closed = True
            self.deliver(error)
