"""One reply to one prompt, chosen and handed over a token at a time."""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from attendant.export.runtime.step import Prediction, Query
from attendant.service.engine.bans import Banner
from attendant.service.engine.drafts import Drafter
from attendant.service.engine.request import Prompt, Sampling, Token, Written
from attendant.service.engine.sampling import COLDEST, ban, choose, penalise, refined_logits, scored
from attendant.service.engine.search import Beam

CANDIDATES = 8
"""As many as the graph scores in fp32 anyway."""


class Sampler:
    def __init__(self, prompt: Prompt, sampling: Sampling, end_tokens: Collection[int]) -> None:
        self._prompt = prompt
        self._sampling = sampling
        self._end_tokens = list(end_tokens)
        self._chance = np.random.default_rng(prompt.seed)
        self._grammar = sampling.grammar and sampling.grammar.copy()
        self._written: Counter[int] = Counter()
        self._length = 0
        self._seen = set(prompt.start)
        self._prompt_scores: list[Token] = []
        self._newest: list[Token] = []
        self._ended = False
        self._drafter = Drafter(prompt.start)
        self._drafts: Sequence[int] = ()
        bans = sampling.bans
        self._banner = Banner(bans, prompt.start, end_tokens) if bans else None
        self._free_from = max(bans.fewest_tokens(len(prompt.start)), bool(bans.suppressed_first))
        self._is_plain = sampling.temperature < COLDEST and not (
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
        """One, which holds only the newest token."""

    def unread(self, beam: Beam) -> tuple[int, ...]:
        return beam.tokens

    def query(self, row: int, tokens: Sequence[int]) -> Query:
        sampling = self._sampling
        want_logits = not self._takes_the_best or sampling.log_probs is not None
        return Query(row, tokens, CANDIDATES, want_logits, last_only=not sampling.score_prompt)

    def draft(self, boldness: int, most: int) -> Sequence[int]:
        """Guesses for the next step. Only a greedy reply follows them often enough."""
        is_worth_it = self._takes_the_best and self._sampling.log_probs is None
        self._drafts = self._drafter.draft(boldness, most) if is_worth_it else ()
        return self._drafts

    def read(self, start: int, prediction: Prediction) -> None:
        if self._sampling.score_prompt:
            assert prediction.logits is not None
            following = self._prompt.start[start + 1 : start + 1 + len(prediction.logits)]
            self._prompt_scores += [
                scored(token, logits, self._sampling.log_probs or 0)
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

    def outcome(self, index: int, cached_tokens: int) -> Written:
        scores, self._prompt_scores = self._prompt_scores, []
        return Written(index, self._newest, not self.beams, self._ended, cached_tokens, scores)

    @property
    def _takes_the_best(self) -> bool:
        """Whether the graph's own choice stands, so that no logits need leave it."""
        return self._is_plain and self._length >= self._free_from

    def _write(self, prediction: Prediction) -> None:
        token = prediction.tokens[0] if self._takes_the_best else self._choose(prediction)
        alternatives = self._sampling.log_probs
        self._newest += [
            Token(token)
            if alternatives is None
            else scored(token, refined_logits(prediction), alternatives)
        ]
        self._length += 1
        self._written[token] += 1
        self._seen.add(token)
        self._drafter.tokens.append(token)
        self._ended = token in self._end_tokens and not self._sampling.ignore_eos
        if self._grammar and not self._ended:
            self._ended = self._grammar.completes_with(token)
        goes_on = not self._ended and self._length < self._prompt.max_tokens
        self.beams = [Beam((token,), 0.0, 0)] if goes_on else []

    def _choose(self, prediction: Prediction) -> int:
        logits = refined_logits(prediction)
        penalise(logits, self._sampling, self._written, self._seen)
        if self._banner:
            ban(logits, self._banner.after(tuple(self._drafter.tokens[len(self._prompt.start) :])))
        if self._grammar:
            logits[~self._grammar.allowed()] = -np.inf
        return choose(logits, self._sampling, self._chance)
