"""Beam search over one prompt. Greedy decoding is a beam of one."""

from collections.abc import Collection, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from attendant.runtime.backends.base import Prediction, Query
from attendant.runtime.engine.logits import (
    BanProcessor,
    Logits,
    ban,
    log_sum_exp,
    penalise_repeats,
    refined_log_probs,
)
from attendant.runtime.engine.request import BeamSearchOutput, Hypothesis, Prompt, SearchOptions

MOST_SPARE = 32
"""Up to so many banned tokens, the graph is asked for more candidates; beyond, for logits."""


class Beam(NamedTuple):
    """One live sequence of a search."""

    tokens: tuple[int, ...]
    log_prob: float
    parent: int
    """The index of the beam that this one grew from, among those of the step before."""
    attention: tuple[NDArray[np.float32], ...] = ()
    totals: tuple[float, ...] = ()
    """`log_prob` as it was after each token."""


class BeamSearch:
    """Gives the hypotheses and the scores of transformers' beam search."""

    def __init__(self, prompt: Prompt, options: SearchOptions, end_tokens: Collection[int]) -> None:
        self._prompt = prompt
        self._options = options
        self._end_tokens = end_tokens
        self._finished: list[Hypothesis] = []
        self.beams = [Beam((), 0.0, 0)]
        """Empty once the search is over."""
        self.candidates = (1 + len(self._end_tokens)) * options.beam_size
        """Enough that a full set of beams goes on, even if each of them could end here."""
        self._bans = (
            BanProcessor(options.bans, prompt.start, self._end_tokens) if options.bans else None
        )
        self._rescores = options.repetition_penalty != 1 or options.renormalize
        self._banned: Sequence[Collection[int]] = [()]
        """For each beam, the tokens that may not come next."""
        self._spare, self._wants_logits = 0, self._rescores
        if self._bans:
            self._update_bans(self._bans)

    def query(self, row: int, tokens: Sequence[int]) -> Query:
        count, aligned = self.candidates + self._spare, self._prompt.aligned
        return Query(row, tokens, count, self._wants_logits, aligned, last_only=True)

    def draft(self, draft_factor: int, most: int) -> Sequence[int]:
        return ()

    def observe_prefill(self, start: int, prediction: Prediction) -> None:
        """All beams share the prompt, so its scores do not count."""

    def advance(self, predictions: Sequence[Prediction]) -> None:
        width = self._options.beam_size
        if self._spare or self._wants_logits:
            predictions = [self._allowed(*each) for each in enumerate(predictions)]
        ranked = sorted(
            (-(beam.log_prob + log_prob), parent, token)
            for parent, (beam, prediction) in enumerate(zip(self.beams, predictions, strict=True))
            for token, log_prob in zip(prediction.tokens, prediction.log_probs, strict=True)
        )
        length = len(self.beams[0].tokens) + 1
        goes_on = length < self._prompt.max_tokens or self._options.forces_end
        beams: list[Beam] = []
        for rank, (cost, parent, token) in enumerate(ranked[: self.candidates]):
            tokens = (*self.beams[parent].tokens, token)
            ended = token in self._end_tokens
            attention, totals = self.beams[parent].attention, (*self.beams[parent].totals, -cost)
            if (weights := predictions[parent].attention) is not None:
                attention += (self._alignment(weights[:, :, -1]),)
            if not ended and goes_on:
                beams.append(Beam(tokens, -cost, parent, attention, totals))
                if len(beams) == width:
                    break
            elif rank < width:
                score = self._score(-cost, length)
                self._finished.append(Hypothesis(tokens, score, ended, attention, totals))
        self.beams = beams if len(self._finished) < width or self._may_improve(beams) else []
        if length == self._prompt.max_tokens:
            self._finished += [
                Hypothesis(tokens, self._score(total, length + 1), False, attention, totals)
                for tokens, total, _, attention, totals in self.beams
            ]
            self.beams = []
        elif self._bans:
            self._update_bans(self._bans)

    def output(self, index: int, cached_tokens: int) -> BeamSearchOutput | None:
        return None if self.beams else BeamSearchOutput(index, self.hypotheses(), cached_tokens)

    def hypotheses(self) -> list[Hypothesis]:
        ranked = sorted(self._finished, key=lambda hypothesis: -hypothesis.score)
        return ranked[: self._options.beam_size]

    def _score(self, log_prob: float, length: int) -> float:
        score: float = log_prob / self._scored_length(length) ** self._options.length_penalty
        return score

    def _scored_length(self, length: int) -> int:
        """As in transformers, the tokens that an encoder-decoder is made to write count too."""
        return length + (len(self._prompt.start) - 1 if len(self._prompt.source) else 0)

    def _may_improve(self, beams: Sequence[Beam]) -> bool:
        """Whether a beam may yet beat the worst of a full set of hypotheses."""
        options = self._options
        if options.early_stopping is True or not beams:
            return False
        length = len(beams[0].tokens)
        if options.early_stopping == "never" and options.length_penalty > 0:
            length = self._prompt.max_tokens + options.forces_end
        return self._score(beams[0].log_prob, length) > self.hypotheses()[-1].score

    def _update_bans(self, bans: BanProcessor) -> None:
        self._banned = [bans.after(beam.tokens) for beam in self.beams]
        most = max(map(len, self._banned), default=0)
        self._wants_logits = self._rescores or most > MOST_SPARE
        self._spare = 0 if self._wants_logits else most

    def _allowed(self, beam: int, prediction: Prediction) -> Prediction:
        """A beam's candidates after the bans and the penalty."""
        banned = self._banned[beam] if self._bans else ()
        if prediction.logits is None:
            scores = dict(zip(prediction.tokens, prediction.log_probs, strict=True))
            tokens = [token for token in scores if token not in banned] or list(scores)
            return Prediction(tokens, [scores[t] for t in tokens], None, prediction.attention)
        log_probs = refined_log_probs(prediction)
        seen = {*self._prompt.start, *self.beams[beam].tokens}
        penalise_repeats(log_probs, self._options.repetition_penalty, seen)
        ban(log_probs, banned)
        if self._options.renormalize:
            log_probs -= log_sum_exp(log_probs)
        return self._best(log_probs, prediction)

    def _best(self, log_probs: Logits, prediction: Prediction) -> Prediction:
        """The candidates by these log-probabilities, in place of the prediction's own."""
        # Few tokens beat the last of the graph's candidates, unless too many of those are banned.
        listed = np.sort(log_probs[list(prediction.tokens)])[-self.candidates :]
        best = np.flatnonzero(log_probs >= max(listed[0], np.finfo(np.float32).min))
        if len(best) > self.candidates:
            best = best[np.argpartition(log_probs[best], -self.candidates)[-self.candidates :]]
        return Prediction(best.tolist(), log_probs[best].tolist(), None, prediction.attention)

    def _alignment(self, weights: NDArray[np.float32]) -> NDArray[np.float32]:
        """Reduce cross-attention, [layers, heads, source tokens], to two alignments.

        The first is for the token that the step read, and the second for the one that it wrote.
        """
        layers, heads, _ = weights.shape
        return _head_weights(layers, heads) @ weights.reshape(layers * heads, -1)


@cache
def _head_weights(layers: int, heads: int) -> NDArray[np.float32]:
    """How `_alignment` averages the heads, as [2, layers * heads].

    The first layers attend to the source of the token that they read, and the last but one to that
    of the token to write. That was measured on t5-small alone.
    """
    chosen = np.zeros((2, layers), np.float32)
    chosen[0, : max(layers // 3, 1)] = chosen[1, max(layers - 2, 0)] = 1
    means: NDArray[np.float32] = chosen / chosen.sum(1, keepdims=True) / heads
    return means.repeat(heads, axis=1)
