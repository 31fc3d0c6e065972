"""Whisper's search: a language and a task, and then text between pairs of timestamps.

The language is detected in the search's first step, so the encoder runs once for both.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from attendant.runtime.backends.base import Prediction
from attendant.runtime.engine.beam_search import BeamSearch
from attendant.runtime.engine.logits import Logits, log_sum_exp, refined_log_probs, sample_token
from attendant.runtime.engine.request import Prompt, SamplingParams, SearchOptions, SpeechOutput

LIKELY_ODDS = 50
"""How many times as likely another language has to be, to replace that of the audio before."""
SPARE_CANDIDATES = 6


class SpeechSearch(BeamSearch):
    """Gives the tokens that transformers gives with `return_timestamps`."""

    def __init__(self, prompt: Prompt, options: SearchOptions, end_tokens: Collection[int]) -> None:
        super().__init__(prompt, options, end_tokens)
        assert options.speech is not None
        self._params, self._speech = options.speech, options.speech.speech
        self._header = 2 if self._speech.languages else 0
        """The tokens that name the language and the task. They do not count in a score."""
        self._spare, self._wants_logits = SPARE_CANDIDATES, True
        self._suppressed = np.array(self._speech.suppressed, np.int64)
        self._rng = np.random.default_rng(prompt.seed)
        self._language, self._no_speech_prob = "en", 0.0

    def output(self, index: int, cached_tokens: int) -> SpeechOutput | None:
        if self.beams:
            return None
        start = self._header
        hypotheses = [
            replace(
                h, tokens=h.tokens[start:], attention=h.attention[start:], totals=h.totals[start:]
            )
            for h in self.hypotheses()
        ]
        return SpeechOutput(
            index, hypotheses, language=self._language, no_speech_prob=self._no_speech_prob
        )

    def _scored_length(self, length: int) -> int:
        return length - self._header

    def _allowed(self, beam: int, prediction: Prediction) -> Prediction:
        tokens, log_probs = self.beams[beam].tokens, refined_log_probs(prediction)
        if not tokens:
            self._no_speech_prob = float(np.exp(log_probs[self._speech.no_speech]))
        if len(tokens) < self._header:
            token = self._speech.tasks[self._params.task] if tokens else self._detect(log_probs)
            return Prediction([token], [0.0], None, prediction.attention)
        log_probs[self._suppressed] = -np.inf
        self._apply_timestamp_rules(log_probs, tokens[self._header :])
        if not (temperature := self._params.temperature):
            return self._best(log_probs, prediction)
        token = sample_token(log_probs, SamplingParams(temperature=temperature), self._rng.random())
        return Prediction([token], [float(log_probs[token])], None, prediction.attention)

    def _detect(self, log_probs: Logits) -> int:
        """Choose the language, and return its token."""
        languages, params = self._speech.languages, self._params
        scores = {code: log_probs[token] for code, token in languages.items()}
        if params.likely_language:
            scores[params.likely_language] += np.log(LIKELY_ODDS)
        self._language = params.language or max(scores, key=scores.__getitem__)
        return languages[self._language]

    def _apply_timestamp_rules(self, log_probs: Logits, written: Sequence[int]) -> None:
        """Ban what would break the form: a start, some text, a later end, and so on."""
        first = self._speech.first_timestamp
        others, timestamps = log_probs[:first], log_probs[first:]
        if not written:
            others[:] = timestamps[self._speech.max_first_timestamp + 1 :] = -np.inf
            return
        latest = next(token for token in reversed(written) if token >= first) - first
        if written[-1] < first:
            timestamps[: latest + 1] = -np.inf
        elif len(written) > 1 and written[-2] < first:  # A segment has ended.
            others[: min(self._end_tokens)] = timestamps[:latest] = -np.inf
        else:
            timestamps[:] = -np.inf
        # A time is spread over many tokens, which count together against the likeliest word.
        if timestamps.max() > -np.inf and log_sum_exp(timestamps) > others.max():
            others[:] = -np.inf

    def _alignment(self, weights: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.stack([weights[head] for head in self._speech.alignment_heads])
