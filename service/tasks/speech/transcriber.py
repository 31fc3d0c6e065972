"""The speech task: decodes one window of audio, and again where the model loops or stops early."""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from attendant.core.warnings import Warnings
from attendant.runtime.backends.base import EncoderInput
from attendant.runtime.bundle.encoder import EncoderBundle
from attendant.runtime.bundle.transformer import Bundle
from attendant.runtime.engine.engine import Engine
from attendant.runtime.engine.request import (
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
from attendant.service.tasks.speech.segments import Attempt, SegmentReader

RETRY_TEMPERATURES = (0.2, 0.4, 0.6, 0.8)
NO_SPEECH_PROB = 0.6
"""Past this, a text that loops, or that the model is unsure of, was not spoken."""
DOUBTFUL_PROB = 0.3
"""Past this, a sound is no speech if it has no pitch, or if its text loops at each try."""
LEAD_S, MARGIN_S = 1.0, 0.3
"""The model begins within the first. After a longer silence, it is given only the second."""
UNHEARD_S = 1.5
"""So much sound after a transcript's end is decoded again, as a window of its own."""
TOKEN_S, SKIPPED_S = 0.35, 3.0
"""Speech has a token for each of the first. More sound than the second beyond that was skipped."""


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


class Transcriber:
    def __init__(self, model: LoadedModel[Bundle, Engine]) -> None:
        self._engine, self._manifest = model.engine, model.bundle.manifest
        assert self._manifest.speech is not None
        self._speech, self._vocabulary = self._manifest.speech, model.shared(Vocabulary)
        self._rate, self._positions = (
            self._speech.spectrogram.rate,
            self._manifest.shape.max_source_tokens,
        )
        self._reader = SegmentReader(self._manifest, self._vocabulary)

    async def run(self, request: SpeechRequest) -> AsyncGenerator[Transcript]:
        with self._engine.queue.slot():
            start = await asyncio.to_thread(self._start_tokens, request.options.prompt)
            sounds = await asyncio.to_thread(sounding, request.samples, self._rate)
            window = _Window(request, start, sounds + request.offset / self._rate)
            end = request.offset + len(request.samples)
            await self._transcribe(window, request.offset / self._rate, end / self._rate)
        yield Transcript(window.segments, window.warnings)

    async def _transcribe(
        self, window: _Window, start: float, end: float, least_s: float = 0
    ) -> None:
        """Add the segments between two times, if there is more sound there than `least_s`.

        The model may stop before the end, or pass over some sentences with one timestamp. What it
        has passed over is cut in two at a pause, since it would do the same again.
        """
        if len(sounds := window.sounds_between(start, end)) * FRAME_S <= least_s:
            return
        start = sounds[0] - MARGIN_S if sounds[0] - start > LEAD_S else start
        if (attempt := await self._decode(window, start, end)) is None:
            return
        segments, heard = await asyncio.to_thread(self._reader.read, attempt, window.warnings)
        for segment in segments:
            if _passes_over(segment, len(window.sounds_between(start, segment.end)) * FRAME_S):
                third = (segment.end - start) / 3
                middle = window.samples(start + third, segment.end - third, self._rate)
                cut = start + third + best_pause(middle, self._rate) / self._rate
                await self._transcribe(window, start, cut)
                await self._transcribe(window, cut, end)
                return
            window.segments.append(segment)
            start = segment.end
        await self._transcribe(window, heard, end, UNHEARD_S)

    def _start_tokens(self, prompt: str) -> tuple[int, ...]:
        if not prompt.strip():
            return self._manifest.start_tokens
        tokens = self._vocabulary.encode_plain(f" {prompt.strip()}")
        tokens = [token for token in tokens if token < self._manifest.end_token]
        # As in OpenAI's API, its end is kept: that is what comes just before the audio.
        kept = tokens[1 - self._engine.context // 2 :]
        return (self._speech.previous_text, *kept, *self._manifest.start_tokens)

    async def _decode(self, window: _Window, start: float, end: float) -> Attempt | None:
        """Decode a part of the window. None if it is no speech. A loop is sampled again."""
        request, options = window.request, window.request.options
        samples = window.samples(start, end, self._rate)
        source = await asyncio.to_thread(self._features, samples)
        room = self._engine.context - len(window.start_tokens)
        prompt = Prompt(
            source, window.start_tokens, room, seed=(0,), aligned=options.word_timestamps
        )

        async def attempt(temperature: float) -> Attempt:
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
            return Attempt(start, end, temperature, output)

        first = await attempt(options.temperature)
        loops, no_speech_prob = (
            self._reader.loop_start(first) is not None,
            first.output.no_speech_prob,
        )
        if no_speech_prob > NO_SPEECH_PROB and (loops or first.is_unsure):
            return None
        if no_speech_prob > DOUBTFUL_PROB and not is_voiced(samples, self._rate):
            return None
        if not loops:
            return first
        for temperature in (each for each in RETRY_TEMPERATURES if each > options.temperature):
            retry = await attempt(temperature)
            if self._reader.loop_start(retry) is None and not retry.is_unsure:
                return retry
        return first if no_speech_prob <= DOUBTFUL_PROB else None

    def _features(self, samples: Samples) -> EncoderInput:
        return log_mel(samples, self._speech.spectrogram).reshape(self._positions, -1)


def _passes_over(segment: Segment, sound_s: float) -> bool:
    """Whether a segment has too few words for the sound since the one before it."""
    is_speech = segment.no_speech_prob <= DOUBTFUL_PROB
    return is_speech and sound_s > len(segment.tokens) * TOKEN_S + SKIPPED_S


def _names(name: str, config: ModelConfig, bundle: Bundle | EncoderBundle) -> list[str]:
    return ["transcription"] if isinstance(bundle, Bundle) and bundle.manifest.speech else []


SPEECH = Task(SpeechRequest, _names, lambda model: Transcriber(model).run)
