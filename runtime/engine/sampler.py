"""Sampling and greedy decoding of one reply, whose tokens are delivered as they come."""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from attendant.core.errors import AttendantError
from attendant.runtime.backends.base import GREEDY, Prediction, Query, TokenChoice
from attendant.runtime.engine.beam_search import Beam
from attendant.runtime.engine.logits import (
    GREEDY_TEMPERATURE,
    BanProcessor,
    ban,
    edits_for,
    penalise,
    refined_logits,
    sample_token,
    with_log_probs,
)
from attendant.runtime.engine.request import Prompt, SampledToken, SamplerOutput, SamplingParams
from attendant.runtime.engine.speculative import NgramProposer

CANDIDATES = 8
"""The likeliest tokens that each step returns. The graph scores so many in fp32 anyway."""


class Sampler:
    def __init__(
        self, prompt: Prompt, sampling: SamplingParams, end_tokens: Collection[int]
    ) -> None:
        self._prompt = prompt
        self._sampling = sampling
        self._end_tokens = list(end_tokens)
        self._rng = np.random.default_rng(prompt.seed)
        self._uniform = self._rng.random()
        self._grammar = sampling.grammar and sampling.grammar.copy()
        self._written: Counter[int] = Counter()
        self._length = 0
        self._seen = set(prompt.start)
        self._prompt_scores: list[SampledToken] = []
        self._newest: list[SampledToken] = []
        self._ended = False
        self._proposer = NgramProposer(prompt.start)
        self._drafts: Sequence[int] = ()
        bans = sampling.bans
        self._bans = BanProcessor(bans, prompt.start, end_tokens) if bans else None
        self._free_from = max(bans.fewest_tokens(len(prompt.start)), bool(bans.suppressed_first))
        self._is_plain = sampling.temperature < GREEDY_TEMPERATURE and not (
            sampling.grammar
            or sampling.logit_bias
            or sampling.presence_penalty
            or sampling.frequency_penalty
            or sampling.repetition_penalty != 1
            or bans.suppressed
            or bans.bad_words
            or bans.no_repeat_ngram_size
        )
        self.beams = [Beam((), 0.0, 0)]
        """A single beam, which holds only the newest token."""

    def query(self, row: int, tokens: Sequence[int]) -> Query:
        sampling = self._sampling
        want_logits = not self._is_argmax or sampling.log_probs is not None
        choice = None if sampling.score_prompt else self._choice
        return Query(
            row, tokens, CANDIDATES, want_logits, last_only=not sampling.score_prompt, choice=choice
        )

    def draft(self, draft_factor: int, most: int) -> Sequence[int]:
        """Only a greedy reply accepts draft tokens often enough to be worth proposing them."""
        is_worth_it = self._is_argmax and self._sampling.log_probs is None
        self._drafts = self._proposer.draft(draft_factor, most) if is_worth_it else ()
        return self._drafts

    def observe_prefill(self, start: int, prediction: Prediction) -> None:
        if self._sampling.score_prompt:
            assert prediction.logits is not None
            following = self._prompt.start[start + 1 : start + 1 + len(prediction.logits)]
            self._prompt_scores += [
                with_log_probs(token, logits, self._sampling.log_probs or 0)
                for token, logits in zip(following, prediction.logits, strict=False)
            ]

    def advance(self, predictions: Sequence[Prediction]) -> None:
        (prediction,) = predictions
        self.beams, self._newest = [], []
        if self._prompt.max_tokens:
            self._write(prediction)
        for draft, following in zip(self._drafts, prediction.after_drafts, strict=False):
            if not self.beams or self._newest[-1].id != draft:
                break
            self._write(following)

    def output(self, index: int, cached_tokens: int) -> SamplerOutput:
        scores, self._prompt_scores = self._prompt_scores, []
        return SamplerOutput(
            index, self._newest, not self.beams, self._ended, cached_tokens, scores
        )

    @property
    def _is_argmax(self) -> bool:
        """Whether the next token is simply the likeliest, so that no logits are needed."""
        return self._is_plain and self._length >= self._free_from

    def _write(self, prediction: Prediction) -> None:
        self._newest.append(self._next_token(prediction))
        token, self._uniform = self._newest[-1].id, self._rng.random()
        self._length += 1
        self._written[token] += 1
        self._seen.add(token)
        self._proposer.tokens.append(token)
        self._ended = token in self._end_tokens and not self._sampling.ignore_eos
        if self._grammar and not self._ended:
            self._ended = self._grammar.completes_with(token)
        goes_on = not self._ended and self._length < self._prompt.max_tokens
        self.beams = [Beam((token,), 0.0, 0)] if goes_on else []

    def _next_token(self, prediction: Prediction) -> SampledToken:
        alternatives = self._sampling.log_probs
        if prediction.sampled:
            token, log_prob = prediction.sampled
            best = list(zip(prediction.tokens, prediction.log_probs, strict=True))[:alternatives]
            return (
                SampledToken(token) if alternatives is None else SampledToken(token, log_prob, best)
            )
        token = prediction.tokens[0] if self._is_argmax else self._choose(prediction)
        if alternatives is None:
            return SampledToken(token)
        return with_log_probs(token, refined_logits(prediction), alternatives)

    def _choice(self) -> TokenChoice | None:
        """What `_choose` does, for the back end to do. With None, `_choose` raises the fault."""
        sampling = self._sampling
        if self._is_argmax and sampling.log_probs is None:
            return GREEDY
        try:
            allowed = self._grammar.allowed() if self._grammar else None
        except AttendantError:
            return None
        temperature = sampling.temperature * (sampling.temperature >= GREEDY_TEMPERATURE)
        return TokenChoice(
            temperature=temperature,
            top_k=sampling.top_k,
            top_p=sampling.top_p,
            min_p=sampling.min_p,
            uniform=self._uniform if temperature else 0,
            edits=edits_for(sampling, self._written, self._seen, self._banned()),
            allowed=allowed,
            alternatives=sampling.log_probs,
        )

    def _banned(self) -> set[int]:
        if self._bans is None:
            return set()
        return self._bans.after(tuple(self._proposer.tokens[len(self._prompt.start) :]))

    def _choose(self, prediction: Prediction) -> int:
        logits = refined_logits(prediction)
        penalise(logits, self._sampling, self._written, self._seen)
        if banned := self._banned():
            ban(logits, banned)
        if self._grammar:
            logits[~self._grammar.allowed()] = -np.inf
        return sample_token(logits, self._sampling, self._uniform)
