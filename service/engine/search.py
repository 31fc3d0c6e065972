"""Beam search over one prompt. Greedy decoding is a beam of one."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from attendant.export.runtime.step import Prediction, Query
from attendant.service.engine.request import Decoded, Hypothesis, Prompt, SearchOptions


class Beam(NamedTuple):
    tokens: tuple[int, ...]
    log_prob: float
    parent: int
    """The index of the beam that this one grew from, among those of the step before."""
    attention: tuple[NDArray[np.float32], ...] = ()
    totals: tuple[float, ...] = ()
    """`log_prob` as it was after each token."""


class BeamSearch:
    """Ends once `beam_size` hypotheses have, like transformers with `early_stopping=True`."""

    def __init__(
        self,
        prompt: Prompt,
        options: SearchOptions,
        end_token: int,
        other_ends: Collection[int] = (),
    ) -> None:
        self._prompt = prompt
        self._options = options
        self._end_tokens = {end_token, *other_ends}
        self._finished: list[Hypothesis] = []
        self.beams = [Beam((), 0.0, 0)]
        """Empty once the search is over."""
        self.candidates = 2 * options.beam_size
        """Enough that a full set of beams goes on, even if each of them could end here."""

    def unread(self, beam: Beam) -> tuple[int, ...]:
        """The tokens of a beam that the model has yet to read."""
        return beam.tokens[-1:] or self._prompt.start

    def query(self, row: int, tokens: Sequence[int]) -> Query:
        spare = len(self._options.banned) + bool(self._options.unique_run) * self.candidates
        return Query(row, tokens, self.candidates + spare, want_attention=self._prompt.aligned)

    def draft(self, boldness: int, most: int) -> Sequence[int]:
        return ()

    def read(self, start: int, prediction: Prediction) -> None:
        """All beams share the prompt, so its scores do not count."""

    def advance(self, predictions: Sequence[Prediction]) -> None:
        width = self._options.beam_size
        ranked = sorted(
            (-(beam.log_prob + log_prob), parent, token)
            for parent, (beam, prediction) in enumerate(zip(self.beams, predictions, strict=True))
            for token, log_prob in zip(prediction.tokens, prediction.log_probs, strict=True)
        )
        if self._options.banned or self._options.unique_run:
            ranked = [each for each in ranked if self._allows(*each[1:])] or ranked
        length = len(self.beams[0].tokens) + 1
        # As in transformers, the tokens that an encoder-decoder is made to write count too.
        forced = len(self._prompt.start) - 1 if self._prompt.source else 0
        beams: list[Beam] = []
        for rank, (cost, parent, token) in enumerate(ranked[: self.candidates]):
            tokens = (*self.beams[parent].tokens, token)
            ended = token in self._end_tokens
            attention, totals = self.beams[parent].attention, (*self.beams[parent].totals, -cost)
            if (weights := predictions[parent].attention) is not None:
                attention += (_read_and_written(weights[:, :, -1]),)
            if not ended and length < self._prompt.max_tokens:
                beams.append(Beam(tokens, -cost, parent, attention, totals))
                if len(beams) == width:
                    break
            elif rank < width:
                score = -cost / (forced + length) ** self._options.length_penalty
                self._finished.append(Hypothesis(tokens, score, ended, attention, totals))
        self.beams = beams if len(self._finished) < width else []

    def outcome(self, index: int, cached_tokens: int) -> Decoded | None:
        return None if self.beams else Decoded(index, self.hypotheses(), cached_tokens)

    def hypotheses(self) -> list[Hypothesis]:
        ranked = sorted(self._finished, key=lambda hypothesis: -hypothesis.score)
        return ranked[: self._options.beam_size]

    def _allows(self, parent: int, token: int) -> bool:
        size, tokens = self._options.unique_run, self.beams[parent].tokens
        run = (*tokens, token)[-size:]
        repeats = size and any(tokens[at : at + size] == run for at in range(len(tokens)))
        return not repeats and token not in self._options.banned


def _read_and_written(weights: NDArray[np.float32]) -> NDArray[np.float32]:
    """The first layers look at the source of the token that they read, and the last but one at
    that of the token to write. That was measured on t5-small alone."""
    first, late = weights[: max(len(weights) // 3, 1)], weights[max(len(weights) - 2, 0)]
    return np.stack([first.mean((0, 1)), late.mean(0)])
