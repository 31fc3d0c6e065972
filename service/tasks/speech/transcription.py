"""Transcribes a file of any length: cuts it into windows, which the model decodes side by side."""

import asyncio
import math
from collections import Counter, deque
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from attendant.core.errors import QueueFullError
from attendant.runtime.bundle.transformer import Bundle
from attendant.runtime.spectrogram import Samples
from attendant.service.tasks.model import Model
from attendant.service.tasks.speech.activity import split_windows
from attendant.service.tasks.speech.request import (
    SpeechOptions,
    SpeechRequest,
    Transcript,
    letters_by_language,
)

WINDOWS_AT_ONCE = 6
"""Of one file. Each holds its keys and values, so this bounds the memory of a long file."""
FULL_QUEUE_S = 1.0


async def transcribe(
    model: Model[Bundle],
    audio: AsyncGenerator[Samples],
    options: SpeechOptions,
    on_progress: Callable[[], object],
) -> AsyncGenerator[Transcript]:
    """Yield each window's transcript, in order. It has no deadline: the caller cancels it.

    A window is likely to be in the language that was spoken most before it. So until there has been
    some speech, one window runs at a time.
    """
    speech = model.bundle.manifest.speech
    assert speech is not None
    is_known, spoken = options.language or not speech.languages, Counter[str]()
    running: deque[asyncio.Task[Transcript]] = deque()

    async def oldest() -> Transcript:
        transcript = await running[0]
        running.popleft()
        on_progress()
        spoken.update(letters_by_language(transcript.segments))
        return transcript

    try:
        async with aclosing(audio), aclosing(split_windows(audio, speech.spectrogram)) as windows:
            async for offset, samples in windows:
                request = SpeechRequest(
                    samples=samples,
                    offset=offset,
                    options=options,
                    likely_language=max(spoken, key=spoken.__getitem__, default=None),
                    deadline=math.inf,
                )
                running.append(asyncio.create_task(_decode(model, request)))
                while len(running) >= (WINDOWS_AT_ONCE if is_known or spoken else 1):
                    yield await oldest()
        while running:
            yield await oldest()
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)


async def _decode(model: Model[Bundle], request: SpeechRequest) -> Transcript:
    """A full queue refuses a file at its start. Later it waits, so that no work is thrown away."""
    while True:
        try:
            return await model.answer(request)
        except QueueFullError:
            if not request.offset:
                raise
            await asyncio.sleep(FULL_QUEUE_S)
