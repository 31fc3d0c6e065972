"""The interface between the engine and a back end: a step's plan, its output, and the KV cache.

The engine knows a sequence only by its row, a small integer. How a row's keys and values lie in
memory is up to the back end.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from attendant.runtime.bundle.transformer import Shape

MAX_DRAFTS = 7
"""The most draft tokens that speculative decoding verifies for one sequence in a step."""
BLOCK_TOKENS = 64
"""The size of a prefill chunk, and of a block of the prefix cache."""

EncoderInput = Sequence[int] | NDArray[np.float32]
"""Token ids, or features such as image patches or audio frames, as [positions, features]."""


def blank_source(shape: Shape) -> EncoderInput:
    """The least that a model's encoder can read. It is empty for a decoder-only model."""
    if shape.source_features:
        return np.zeros((shape.max_source_tokens, shape.source_features), np.float32)
    return [0] if shape.max_source_tokens else []


@dataclass(frozen=True, slots=True)
class TokenChoice:
    """How to choose a sequence's next token, for a back end that does so. The default is greedy."""

    temperature: float = 0
    top_k: int = 0
    top_p: float = 1
    min_p: float = 0
    uniform: float = 0
    """The random number, from 0 to 1, that picks among the tokens in their order."""
    edits: Mapping[int, tuple[float, float, float]] = field(default_factory=dict)
    """By token: a bias, a repetition penalty's factor, and a penalty, applied in that order."""
    allowed: NDArray[np.bool_] | None = None
    alternatives: int | None = None
    """If set, the token is scored, with this many of the likeliest."""


GREEDY = TokenChoice()


@dataclass(frozen=True, slots=True)
class Query:
    """What one sequence asks of a step: append these tokens, and predict the next."""

    row: int
    tokens: Sequence[int]
    """One token while decoding, or a chunk of the prompt during prefill."""
    candidates: int = 2
    """How many of the likeliest next tokens to return."""
    want_logits: bool = False
    want_attention: bool = False
    last_only: bool = False
    """Whether to return the logits of the last token alone, and not of the whole chunk."""
    drafts: Sequence[int] = ()
    """Speculative tokens to verify. They are not part of the row until `KVCache.accept`."""

    length: int = 0
    """During prefill, the length that the sequence will have after it. LongRoPE depends on that."""
    choice: Callable[[], TokenChoice | None] | None = None
    """A back end that samples calls this, and may then return the token in place of logits."""

    @property
    def scored(self) -> int:
        """How many of its tokens and drafts, counted from the last, need the output layer."""
        wants_all = self.want_logits and not self.last_only
        return (len(self.tokens) if wants_all else 1) + len(self.drafts)


@dataclass(frozen=True, slots=True)
class Prediction:
    """The model's answer to one `Query`."""

    tokens: Sequence[int]
    """The likeliest tokens to follow the query's last one, best first."""
    log_probs: Sequence[float]
    logits: NDArray[np.float32] | None = None
    """[query tokens, vocabulary]"""
    attention: NDArray[np.float32] | None = None
    """Cross-attention weights, [layers, heads, query tokens, source tokens]."""
    after_drafts: Sequence["Prediction"] = ()
    """For each draft token, what follows if it and those before it are right."""
    sampled: tuple[int, float] | None = None
    """The token that `Query.choice` chose, and its log-probability if it was to be scored."""


@dataclass(frozen=True, slots=True)
class StepPlan:
    """All that the model runs in one step."""

    sources: Mapping[int, EncoderInput]
    """By row, the encoder's input for each sequence that has just joined the batch."""
    queries: Sequence[Query]
    """In the order of their rows."""


@dataclass(frozen=True, slots=True)
class RowCopy:
    """Make `to_row` equal to `from_row`. In one batch of copies, no row is read and written."""

    from_row: int
    to_row: int
    shared: int | None = None
    """If the rows are beams of one prompt: how many first tokens they have in common already."""


class KVCache(Protocol):
    """The keys and values of one worker's sequences."""

    tokens: int
    """The context length: the most decoder tokens that a row holds."""

    short_context: int | None
    """With LongRoPE: a sequence that grows past this length has to be computed again."""

    def row_bytes(self, source_tokens: int, target_tokens: int) -> int:
        """The memory that a sequence of these lengths takes, for the engine to reserve."""

    def used_bytes(self) -> int:
        """The memory that holds the running sequences' tokens. Any thread may call this."""

    def allocate(self, row: int, length: int) -> bool:
        """Make room for a row to reach this length. False if another has to be freed first."""

    def copy(self, copies: Sequence[RowCopy]) -> None:
        """Fork beams, or move sequences to other rows."""

    def accept(self, row: int, drafts: int) -> None:
        """Make the first so many draft tokens of the last step part of the row."""

    def restore_prefix(self, row: int, block_hashes: Sequence[bytes]) -> int:
        """Extend a row with its prompt's blocks from the prefix cache. Returns the tokens added."""

    def save_prefix(self, row: int, block_hashes: Sequence[bytes]) -> None:
        """Offer the prefix cache the whole blocks of its prompt that a row has computed."""

    def free(self, rows: Collection[int]) -> None:
        """Empty these rows, for other sequences to use."""

    def trim(self) -> None:
        """Give the memory that no sequence uses back to the system."""


@dataclass(frozen=True)
class Traits:
    """What suits a back end. The defaults are those of a cache of rows, and of a CPU."""

    prefill_tokens: int = BLOCK_TOKENS
    """The most prompt tokens in one step. Decoding sequences wait while they are computed."""
    takes_drafts: bool = True
    preempts: bool = False
    """Whether sequences take their cache as they grow, and give way to older ones if it is full."""


class Backend(Protocol):
    """Runs a model over a KV cache. One thread at a time may call it."""

    threads: int
    """The cores that a step keeps busy."""
    has_encoder: bool
    traits: Traits

    @property
    def cache(self) -> KVCache: ...

    def warm_up(self) -> None:
        """Do what would make the first steps slow, on the thread that will run them."""

    def step(self, plan: StepPlan) -> dict[int, Prediction]:
        """Returns a prediction for each query, by row. If it raises, any part may be run again."""


@dataclass(frozen=True)
class WorkerBackends:
    """A worker's two back ends over one KV cache. A session's thread count cannot be changed."""

    all_threads: Backend
    """For a step during which the model's other workers are idle."""
    one_thread: Backend
