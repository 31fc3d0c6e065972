"""Finds the pauses in audio by its loudness, to cut it into windows and to skip silence."""

from collections.abc import AsyncGenerator, AsyncIterable

import numpy as np
from numpy.typing import NDArray

from attendant.runtime.bundle.media import Spectrogram
from attendant.runtime.spectrogram import FULL_SCALE, Samples

FRAME_S = 0.05
VOICE_HZ = (150, 4000)
"""The band whose loudness counts. Hum and rumble lie below it, and most of a hiss above."""
SILENT_DB = -75
"""Relative to full scale. It is a few steps of 16-bit audio."""
STEADY_DB = 4
"""A sound whose loudness never rises so far above its usual level has no syllables."""
NOISE_DB, QUIET_DB = 6, 20
"""A pause is at most the first above the noise, and at least the second below the loudest."""
PAUSE_S = 0.4
CUT_RANGE = (2 / 3, 0.98)
"""The part of a full window in which it may be cut."""
DB_PER_S = 0.7
"""How much louder a pause may be for each second that it comes later. Long windows cost less."""


async def split_windows(
    chunks: AsyncIterable[Samples], settings: Spectrogram
) -> AsyncGenerator[tuple[int, Samples]]:
    """Cut audio at pauses, into what the model reads at once. Yields each part with its offset."""
    offset, held = 0, np.zeros(0, np.int16)
    async for chunk in chunks:
        held = np.concatenate([held, chunk])
        while len(held) > settings.samples:
            first, last = (int(share * settings.samples) for share in CUT_RANGE)
            cut = first + _best_pause(held[first:last], settings.rate)
            yield offset, held[:cut]
            offset, held = offset + cut, held[cut:]
    if len(held):
        yield offset, held


def sounding(samples: Samples, rate: int) -> NDArray[np.floating]:
    """The second at which each frame starts that may hold speech. Empty for silence or a hum."""
    levels = _levels(samples, rate)
    noise, loudest = np.quantile(levels, 0.2), levels.max()
    if loudest - noise < STEADY_DB:
        return np.zeros(0)
    least = max(min(noise + NOISE_DB, loudest - QUIET_DB), SILENT_DB)
    return np.flatnonzero(levels > least) * FRAME_S


def _best_pause(samples: Samples, rate: int) -> int:
    """The sample in the middle of the quietest stretch."""
    levels = _levels(samples, rate)
    span = min(round(PAUSE_S / FRAME_S), len(levels))
    means = np.convolve(levels, np.full(span, 1 / span), "valid")
    best = np.argmin(means - DB_PER_S * FRAME_S * np.arange(len(means)))
    return min(int((best + span / 2) * FRAME_S * rate), len(samples))


def _levels(samples: Samples, rate: int) -> NDArray[np.float32]:
    """Each frame's loudness in the band of the voice, in decibels."""
    size = round(FRAME_S * rate)
    whole = np.pad(samples, (0, max(size - len(samples), 0)))
    frames = whole[: len(whole) // size * size].reshape(-1, size) / np.float32(FULL_SCALE)
    window = np.hanning(size).astype(np.float32)
    band = np.fft.rfft(frames * window)[:, slice(*(round(hz * FRAME_S) for hz in VOICE_HZ))]
    power = np.square(np.abs(band)).sum(axis=1) * 2 / (size * np.square(window).sum())
    return np.asarray(10 * np.log10(power + 10 ** (SILENT_DB / 10 - 1)))
