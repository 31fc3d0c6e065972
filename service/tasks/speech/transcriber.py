"""The speech task: decodes one window of audio, and again where the model loops or stops early."""

import asyncio
import zlib
from collections.abc import AsyncGenerator, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from attendant.core.warnings import Warnings
from attendant.runtime.backends.base import EncoderInput
from attendant.runtime.bundle.encoder import EncoderBundle
from attendant.runtime.bundle.transformer import Bundle
from attendant.runtime.engine.engine import Engine
from attendant.runtime.engine.request import (
    Hypothesis,
    Prompt,
    SearchOptions,
    SpeechOutput,
    SpeechParams,
)
from attendant.runtime.spectrogram import Samples, log_mel
from attendant.runtime.vocabulary import Vocabulary
from attendant.service.config.schema import ModelConfig
from attendant.service.tasks.model import LoadedModel, Task
from attendant.service.tasks.speech.activity import FRAME_S, best_pause, is_voiced, sounding
from attendant.service.tasks.speech.request import Segment, SpeechRequest, Transcript
from attendant.service.tasks.speech.words import group_words, token_starts

RETRY_TEMPERATURES = (0.2, 0.4, 0.6, 0.8)
LEAST_LOG_PROB = -1.0
NO_SPEECH_PROB = 0.6
"""Past this, a text that loops, or whose mean is below `LEAST_LOG_PROB`, was not spoken."""
DOUBTFUL_PROB = 0.3
"""Past this, a sound is no speech if it has no pitch, or if its text loops at each try."""
LOOP_TOKENS, LOOP_REPEATS = 20, 4
"""A loop is at least so many tokens, in which one phrase comes at least so many times."""
LEAD_S, MARGIN_S = 1.0, 0.3
"""The model begins within the first. After a longer silence, it is given only the second."""
UNHEARD_S = 1.5
"""So much sound after a transcript's end is decoded again, as a window of its own."""
TOKEN_S, SKIPPED_S = 0.35, 3.0
"""Speech has a token for each of the first. More sound than the second beyond that was skipped."""
SHORTEST_S = 1.0
"""Each decoding moves on by at least this, or else takes the whole window."""


@dataclass(frozen=True)
class _Window:
    """A request, and what has been found in it. Times are in seconds from the file's start."""

    request: SpeechRequest
    start_tokens: tuple[int, ...]
    sounds: NDArray[np.floating]
    """When each frame starts that may hold speech."""
    segments: list[Segment] = field(default_factory=list)
    warnings: Warnings = field(default_factory=Warnings)

    def sounds_between(self, start: float, end: float) -> NDArray[np.floating]:
        return self.sounds[(start <= self.sounds) & (self.sounds < end)]

    def samples(self, start: float, end: float, rate: int) -> Samples:
        first, last = (round(time * rate) - self.request.offset for time in (start, end))
        return self.request.samples[first:last]


@dataclass(frozen=True)
class _Attempt:
    """One decoding of a part of a window."""

    start: float
    seconds: float
    temperature: float
    output: SpeechOutput

    @property
    def best(self) -> Hypothesis:
        return self.output.hypotheses[0]

    @property
    def avg_logprob(self) -> float:
        return self.best.totals[-1] / len(self.best.tokens)


class _Span(NamedTuple):
    """The text tokens after a timestamp, by their places. Its times are within the window."""

    places: Sequence[int]
    start_s: float
    end_s: float | None
    """None if no timestamp follows."""


class Transcriber:
    def __init__(self, model: LoadedModel[Bundle, Engine]) -> None:
        self._engine, self._manifest = model.engine, model.bundle.manifest
        assert self._manifest.speech is not None
        self._speech, self._vocabulary = self._manifest.speech, model.shared(Vocabulary)
        self._rate, self._positions = (
            self._speech.spectrogram.rate,
            self._manifest.shape.max_source_tokens,
        )
        self._position_s = self._speech.spectrogram.samples / self._rate / self._positions

    async def run(self, request: SpeechRequest) -> AsyncGenerator[Transcript]:
        with self._engine.queue.slot():
            start = await asyncio.to_thread(self._start_tokens, request.options.prompt)
            sounds = await asyncio.to_thread(sounding, request.samples, self._rate)
            window = _Window(request, start, sounds + request.offset / self._rate)
            end = request.offset + len(request.samples)
            await self._transcribe(window, request.offset / self._rate, end / self._rate)
        yield Transcript(window.segments, window.warnings)

    async def _transcribe(self, window: _Window, start: float, end: float) -> None:
        """Add the segments between two times, leaving no sound out.

        The model may stop before the end, or pass over some sentences with one timestamp. What it
        has passed over is cut in two at a pause, since it would do the same again.
        """
        least_s = 0.0
        while len(sounds := window.sounds_between(start, end)) * FRAME_S > least_s:
            start = sounds[0] - MARGIN_S if sounds[0] - start > LEAD_S else start
            if (attempt := await self._decode(window, start, end)) is None:
                return
            segments, heard = await asyncio.to_thread(self._read, attempt, window.warnings)
            for segment in segments:
                if _passes_over(segment, len(window.sounds_between(start, segment.end)) * FRAME_S):
                    third = (segment.end - start) / 3
                    middle = window.samples(start + third, segment.end - third, self._rate)
                    cut = start + third + best_pause(middle, self._rate) / self._rate
                    await self._transcribe(window, start, cut)
                    start, least_s = cut, 0
                    break
                window.segments.append(segment)
                start = segment.end
            else:
                start, least_s = heard, UNHEARD_S

    def _start_tokens(self, prompt: str) -> tuple[int, ...]:
        if not prompt.strip():
            return self._manifest.start_tokens
        tokens = self._vocabulary.encode_plain(f" {prompt.strip()}")
        tokens = [token for token in tokens if token < self._manifest.end_token]
        # As in OpenAI's API, its end is kept: that is what comes just before the audio.
        kept = tokens[1 - self._engine.context // 2 :]
        return (self._speech.previous_text, *kept, *self._manifest.start_tokens)

    async def _decode(self, window: _Window, start: float, end: float) -> _Attempt | None:
        """Decode a part of the window. None if it is no speech. A loop is sampled again."""
        request, options = window.request, window.request.options
        samples = window.samples(start, end, self._rate)
        source = await asyncio.to_thread(self._features, samples)
        room = self._engine.context - len(window.start_tokens)
        prompt = Prompt(
            source, window.start_tokens, room, seed=(0,), aligned=options.word_timestamps
        )

        async def attempt(temperature: float) -> _Attempt:
            params = SpeechParams(
                speech=self._speech,
                task="translate" if options.translate else "transcribe",
                language=options.language,
                likely_language=request.likely_language,
                temperature=temperature,
            )
            beams = 1 if temperature else options.beam_size
            search = SearchOptions(beams, speech=params, early_stopping=beams == 1)
            with self._engine.submit([prompt], search, request.deadline) as outputs:
                output = await outputs.get()
            assert isinstance(output, SpeechOutput)
            return _Attempt(start, end - start, temperature, output)

        first = await attempt(options.temperature)
        loops, no_speech_prob = self._loop_start(first) is not None, first.output.no_speech_prob
        if no_speech_prob > NO_SPEECH_PROB and (loops or first.avg_logprob < LEAST_LOG_PROB):
            return None
        if no_speech_prob > DOUBTFUL_PROB and not is_voiced(samples, self._rate):
            return None
        if not loops:
            return first
        for temperature in (each for each in RETRY_TEMPERATURES if each > options.temperature):
            retry = await attempt(temperature)
            if self._loop_start(retry) is None and retry.avg_logprob > LEAST_LOG_PROB:
                return retry
        return first if no_speech_prob <= DOUBTFUL_PROB else None

    def _features(self, samples: Samples) -> EncoderInput:
        return log_mel(samples, self._speech.spectrogram).reshape(self._positions, -1)

    def _loop_start(self, attempt: _Attempt) -> int | None:
        """The place of the first token that only repeats those before it, if there is a loop."""
        places = [at for at, token in enumerate(attempt.best.tokens) if self._is_text(token)]
        found = find_loop([attempt.best.tokens[at] for at in places])
        return None if found is None else places[found]

    def _is_text(self, token: int) -> bool:
        return token < self._manifest.end_token

    def _read(self, attempt: _Attempt, warnings: Warnings) -> tuple[list[Segment], float]:
        """The segments of an attempt, and the time up to which they account for its audio."""
        best, origin = attempt.best, attempt.start
        span = f"from {origin:,.1f} to {origin + attempt.seconds:,.1f} s"
        if attempt.avg_logprob < LEAST_LOG_PROB:
            warnings.add("low_confidence", f"the model is unsure of the text {span}")
        tokens = best.tokens
        if (loop := self._loop_start(attempt)) is not None:
            warnings.add("repetition", f"the text {span} repeats itself, and may be wrong")
            tokens = tokens if best.ended else tokens[:loop]
        spans = [each for each in self._spans(tokens) if each.start_s < attempt.seconds]
        closed = [each.end_s for each in spans if each.end_s is not None]
        heard_s = closed[-1] if closed and closed[-1] >= SHORTEST_S else attempt.seconds
        if best.ended and spans and spans[-1].end_s is None:
            heard_s = attempt.seconds
        if heard_s == attempt.seconds and not best.ended and loop is None:
            warnings.add("truncated", f"the text {span} is longer than the model can write")
        spans = [each for each in spans if each.end_s is not None or heard_s == attempt.seconds]
        return list(self._segments(attempt, spans)), origin + heard_s

    def _spans(self, tokens: Sequence[int]) -> Iterator[_Span]:
        def time_at(place: int) -> float | None:
            step = tokens[place] - self._speech.first_timestamp if place < len(tokens) else -1
            return step * self._position_s if step >= 0 else None

        def is_timestamp(place: int) -> bool:
            return tokens[place] >= self._speech.first_timestamp

        for is_time, run in groupby(range(len(tokens)), is_timestamp):
            places = list(run)
            if text := [at for at in places if not is_time and self._is_text(tokens[at])]:
                yield _Span(text, time_at(places[0] - 1) or 0, time_at(places[-1] + 1))

    def _segments(self, attempt: _Attempt, spans: Sequence[_Span]) -> Iterator[Segment]:
        best, origin = attempt.best, attempt.start

        def in_file(seconds: float) -> float:
            return round(origin + min(seconds, attempt.seconds), 2)

        pieces = list(map(self._vocabulary.text_of, best.tokens))
        whole = b"".join(pieces[at] for span in spans for at in span.places)
        times: list[float] = []
        if best.attention:
            positions = max(round(attempt.seconds / self._position_s), 1)
            starts = token_starts(best.attention, positions) * self._position_s
            times = [*map(in_file, starts.tolist()), in_file(attempt.seconds)]
        for places, start_s, end_s in spans:
            own = [pieces[at] for at in places]
            if not (text := b"".join(own).decode(errors="replace")).strip():
                continue
            own_times = [times[at] for at in (*places, places[-1] + 1)] if times else []
            yield Segment(
                start=in_file(start_s),
                end=in_file(end_s or attempt.seconds),
                text=text,
                language=attempt.output.language,
                tokens=[best.tokens[at] for at in places],
                words=list(group_words(own, own_times)) if times else [],
                seek=round(origin * self._rate / self._speech.spectrogram.hop),
                temperature=attempt.temperature,
                avg_logprob=attempt.avg_logprob,
                compression_ratio=len(whole) / len(zlib.compress(whole)),
                no_speech_prob=attempt.output.no_speech_prob,
            )


def _passes_over(segment: Segment, sound_s: float) -> bool:
    """Whether a segment has too few words for the sound since the one before it."""
    is_speech = segment.no_speech_prob <= DOUBTFUL_PROB
    return is_speech and sound_s > len(segment.tokens) * TOKEN_S + SKIPPED_S


def find_loop(tokens: Sequence[int]) -> int | None:
    """Where the first loop's phrase comes for the second time, or None if there is no loop."""
    values, starts = np.array(tokens), []
    for period in range(1, len(tokens) // LOOP_REPEATS + 1):
        repeats = (values[period:] == values[:-period]).tobytes()
        least = max(LOOP_REPEATS * period, LOOP_TOKENS) - period
        if (start := repeats.find(b"\1" * least)) >= 0:
            starts.append(start + period)
    return min(starts, default=None)


def _names(name: str, config: ModelConfig, bundle: Bundle | EncoderBundle) -> list[str]:
    return ["transcription"] if isinstance(bundle, Bundle) and bundle.manifest.speech else []


SPEECH = Task(SpeechRequest, _names, lambda model: Transcriber(model).run)
