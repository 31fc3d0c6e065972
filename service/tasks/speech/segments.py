"""Reads Whisper's tokens: into segments with their times, and for a loop."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from attendant.core.warnings import Warnings
from attendant.runtime.bundle.transformer import Manifest
from attendant.runtime.engine.request import Hypothesis, SpeechOutput
from attendant.runtime.vocabulary import Vocabulary
from attendant.service.tasks.speech.request import Segment
from attendant.service.tasks.speech.words import group_words, token_starts

LEAST_LOG_PROB = -1.0
"""Below this mean, the model is unsure of its text."""
LOOP_REPEATS, LOOP_BYTES = 4, 40
"""In a loop, one segment comes so many times in a row, or one phrase does for so many bytes."""
SHORTEST_S = 1.0
"""A text whose last timestamp is before this accounts for all its audio, so decoding moves on."""


@dataclass(frozen=True)
class Attempt:
    """One decoding of some audio. Its times are in seconds from the start of the file."""

    start: float
    end: float
    temperature: float
    output: SpeechOutput

    @property
    def best(self) -> Hypothesis:
        return self.output.hypotheses[0]

    @property
    def avg_logprob(self) -> float:
        return self.best.totals[-1] / len(self.best.tokens)

    @property
    def is_unsure(self) -> bool:
        return self.avg_logprob < LEAST_LOG_PROB


class _Span(NamedTuple):
    """The text tokens after a timestamp, by their places among all tokens."""

    places: Sequence[int]
    start: float
    end: float | None
    """None if no timestamp follows."""


class SegmentReader:
    def __init__(self, manifest: Manifest, vocabulary: Vocabulary) -> None:
        assert manifest.speech is not None
        settings, self._vocabulary = manifest.speech.spectrogram, vocabulary
        self._end_token, self._first_timestamp = manifest.end_token, manifest.speech.first_timestamp
        self._frame_s = settings.hop / settings.rate
        self._position_s = settings.samples / settings.rate / manifest.shape.max_source_tokens

    def loop_start(self, attempt: Attempt) -> int | None:
        """The place of the first token that only repeats those before it, if there is a loop."""
        spans, pieces = list(self._spans(attempt, attempt.best.tokens)), self._pieces(attempt)
        texts = [b"".join(pieces[at] for at in span.places) for span in spans]
        owners = [at for span in spans for at in span.places for _ in pieces[at]]
        if (byte := find_loop(list(b"".join(texts)), LOOP_BYTES)) is not None:
            return owners[byte]
        repeated = find_loop(list(map(texts.index, texts)), LOOP_REPEATS)
        return None if repeated is None else spans[repeated].places[0]

    def read(self, attempt: Attempt, warnings: Warnings) -> tuple[list[Segment], float]:
        """The segments of an attempt, and the time up to which they account for its audio."""
        has_ended, loop = attempt.best.ended, self.loop_start(attempt)
        tokens = attempt.best.tokens if has_ended else attempt.best.tokens[:loop]
        spans = [each for each in self._spans(attempt, tokens) if each.start < attempt.end]
        closed = [each for each in spans if each.end is not None]
        heard = (closed[-1].end if closed else None) or attempt.start
        is_whole = heard < attempt.start + SHORTEST_S or (has_ended and closed != spans)
        segments = list(self._segments(attempt, spans if is_whole else closed))
        text = f"the text from {attempt.start:,.1f} to {attempt.end:,.1f} s"
        if segments and attempt.is_unsure:
            warnings.add("low_confidence", f"the model is unsure of {text}")
        if segments and loop is not None:
            warnings.add("repetition", f"{text} repeats itself, and may be wrong")
        elif is_whole and not has_ended and loop is None:
            warnings.add("truncated", f"{text} is longer than the model can write")
        return segments, attempt.end if is_whole else heard

    def _pieces(self, attempt: Attempt) -> list[bytes]:
        return list(map(self._vocabulary.text_of, attempt.best.tokens))

    def _spans(self, attempt: Attempt, tokens: Sequence[int]) -> Iterator[_Span]:
        times = {
            at: attempt.start + (token - self._first_timestamp) * self._position_s
            for at, token in enumerate(tokens)
            if token >= self._first_timestamp
        }
        for _, run in groupby(range(len(tokens)), times.__contains__):
            places = list(run)
            if text := [at for at in places if tokens[at] < self._end_token]:
                yield _Span(
                    text, times.get(places[0] - 1, attempt.start), times.get(places[-1] + 1)
                )

    def _segments(self, attempt: Attempt, spans: Sequence[_Span]) -> Iterator[Segment]:
        pieces, times = self._pieces(attempt), self._token_times(attempt)
        whole = b"".join(pieces[at] for span in spans for at in span.places)
        for span in spans:
            own = [pieces[at] for at in span.places]
            if not (text := b"".join(own).decode(errors="replace")).strip():
                continue
            start, end = round(span.start, 2), round(min(span.end or attempt.end, attempt.end), 2)
            words = []
            if times:
                bounds = (times[at] for at in (*span.places, span.places[-1] + 1))
                words = list(group_words(own, [min(max(time, start), end) for time in bounds]))
            yield Segment(
                start=start,
                end=end,
                text=text,
                language=attempt.output.language,
                tokens=[attempt.best.tokens[at] for at in span.places],
                words=words,
                seek=round(attempt.start / self._frame_s),
                temperature=attempt.temperature,
                avg_logprob=attempt.avg_logprob,
                compression_ratio=len(whole) / len(zlib.compress(whole)),
                no_speech_prob=attempt.output.no_speech_prob,
            )

    def _token_times(self, attempt: Attempt) -> list[float]:
        """When each token starts, and then the end. Empty unless the attention was kept."""
        if not attempt.best.attention:
            return []
        positions = max(round((attempt.end - attempt.start) / self._position_s), 1)
        starts = attempt.start + token_starts(attempt.best.attention, positions) * self._position_s
        return [round(time, 2) for time in (*starts.tolist(), attempt.end)]


def find_loop(items: Sequence[int], shortest: int) -> int | None:
    """Where a phrase first comes for the second time, in a loop of at least so many items."""
    values, starts = np.array(items), []
    for period in range(1, len(items) // LOOP_REPEATS + 1):
        repeats = (values[period:] == values[:-period]).tobytes()
        least = max(LOOP_REPEATS * period, shortest) - period
        if (start := repeats.find(b"\1" * least)) >= 0:
            starts.append(start + period)
    return min(starts, default=None)
