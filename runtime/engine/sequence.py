"""A sequence group: one prompt and its beams, from admission to the last token."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from attendant.runtime.backends.base import BLOCK_TOKENS, Prediction, Query
from attendant.runtime.engine.beam_search import Beam
from attendant.runtime.engine.request import BeamSearchOutput, Prompt, Request, SamplerOutput

LONG_PROMPT_TOKENS = 2048
"""From this position on attention is most of a prefill's cost, and chunks are half as long."""


class Search(Protocol):
    """Chooses a prompt's next tokens: a `BeamSearch` or a `Sampler`."""

    beams: list[Beam]
    """The live sequences. Empty once the search is over."""

    def query(self, row: int, tokens: Sequence[int]) -> Query:
        """Ask the model for what `advance` will need."""

    def draft(self, draft_factor: int, most: int) -> Sequence[int]:
        """Propose up to `most` tokens for speculative decoding, or none."""

    def observe_prefill(self, start: int, prediction: Prediction) -> None:
        """See the model's output for the prefill chunk that begins at position `start`."""

    def advance(self, predictions: Sequence[Prediction]) -> None:
        """Replace `beams`, given one prediction for each."""

    def output(self, index: int, cached_tokens: int) -> BeamSearchOutput | SamplerOutput | None:
        """What the last `advance` has produced for the request, if anything."""


@dataclass(eq=False)
class SequenceGroup:
    request: Request
    index: int
    """Which of the request's prompts it decodes."""
    search: Search
    cache_bytes: int
    """The KV cache reserved for all of its beams."""
    capacity: int
    """The tokens that this reservation covers, in each row."""
    rows: list[int] = field(default_factory=list)
    """The KV cache row of each beam."""
    computed: int = 0
    """The tokens whose keys and values are in each of its rows."""
    cached_tokens: int = 0
    """Those of them that came from the prefix cache."""
    last_token_time: float | None = None
    short_context: int | None = None
    """The model's: with LongRoPE, a sequence that outgrows it is computed again."""
    prefill_tokens: int = BLOCK_TOKENS
    """The back end's."""
    is_allocated: bool = False
    """Whether the cache has room for its whole prefill. A preempted group waits for that again."""
    sampled: list[int] = field(default_factory=list)
    """The tokens of a sampled reply so far. A beam keeps its own."""
    recomputed: list[tuple[int, ...]] = field(default_factory=list)
    """After `recompute`: each beam's whole text, which takes the prompt's place as its prefill."""

    @property
    def prompt(self) -> Prompt:
        return self.request.prompts[self.index]

    @property
    def prefills(self) -> Sequence[Sequence[int]]:
        return self.recomputed or [self.prompt.start]

    @cached_property
    def block_hashes(self) -> list[bytes]:
        """Of its prefill. Beams that are computed again have one each, and use no prefix cache."""
        prefill, *others = self.prefills
        is_long = len(prefill) > (self.short_context or math.inf)
        return [] if others else block_hashes(prefill, self.prompt.cache_salt + "\0long" * is_long)

    @property
    def prefill_left(self) -> int:
        """The prefill's tokens that are not in the KV cache yet."""
        return max(len(self.prefills[0]) - self.computed, 0)

    @property
    def scores_prompt(self) -> bool:
        """Whether it needs the logits of every token of its prompt."""
        return bool((sampling := self.request.options.sampling) and sampling.score_prompt)

    @property
    def outgrows_short_context(self) -> bool:
        return self.computed == self.short_context and not self.prefill_left

    def recompute(self) -> None:
        """Start again from empty rows, with all that has been written as the prefill."""
        written = (self.sampled or beam.tokens for beam in self.search.beams)
        self.recomputed = [(*self.prompt.start, *tokens) for tokens in written]
        self.computed, self.is_allocated = 0, False
        vars(self).pop("block_hashes", None)

    @property
    def is_finished(self) -> bool:
        return self.request.closed or self.index in self.request.aborted or not self.search.beams

    def next_chunk(self, beam: int = 0) -> Sequence[int]:
        """The next prefill chunk. Its end depends only on its position, so load changes no bit."""
        size = BLOCK_TOKENS if self.scores_prompt else self.prefill_tokens
        size //= 1 if self.computed < LONG_PROMPT_TOKENS else 2
        return self.prefills[beam][self.computed : self.computed + size]

    def queries(self, draft_factor: int) -> list[Query]:
        """Its part of the next step: a prefill chunk, or each beam's newest token."""
        if self.prefill_left:
            chunks = (self.search.query(r, self.next_chunk(at)) for at, r in enumerate(self.rows))
            return [replace(chunk, length=len(self.prefills[0])) for chunk in chunks]
        beams = zip(self.rows, self.search.beams, strict=True)
        queries = [self.search.query(row, beam.tokens[-1:]) for row, beam in beams]
        most = self.capacity - self.computed - 1
        if self.short_context and self.computed < self.short_context:
            most = min(most, self.short_context - self.computed - 1)
        if draft_factor and (drafts := self.search.draft(draft_factor, most)):
            return [replace(queries[0], drafts=drafts)]
        return queries


def block_hashes(tokens: Sequence[int], salt: str = "") -> list[bytes]:
    """The prefix cache's key for each whole block: a hash of the salt and all tokens so far."""
    digest, hashes = hashlib.sha256(f"{salt}\0".encode()), []
    for end in range(BLOCK_TOKENS, len(tokens) + 1, BLOCK_TOKENS):
        digest.update(np.array(tokens[end - BLOCK_TOKENS : end], np.int32).tobytes())
        hashes.append(digest.digest())
    return hashes
