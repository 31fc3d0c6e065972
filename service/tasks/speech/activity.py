"""Voice activity, by loudness and pitch: where to cut audio into windows, and what is silence."""

from collections.abc import AsyncGenerator, AsyncIterable

import numpy as np
from numpy.typing import NDArray

from attendant.runtime.bundle.media import Spectrogram
from attendant.runtime.spectrogram import FULL_SCALE, Samples

FRAME_S = 0.05
VOICE_HZ = (150, 4000)
"""The band whose loudness counts. Hum and rumble lie below it, and most of a hiss above."""
PITCH_HZ = (70, 400)
PERIODICITY = 0.5
"""A frame has a pitch if its autocorrelation reaches this, at the period of one."""
SILENT_DB = -75
"""Relative to full scale. It is a few steps of 16-bit audio."""
MASKED_DB = 50
"""What lies so far below the loudest frequency may be only its leakage."""
STEADY_DB = 3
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
            cut = first + best_pause(held[first:last], settings.rate)
            yield offset, held[:cut]
            offset, held = offset + cut, held[cut:]
    if len(held):
        yield offset, held


def sounding(samples: Samples, rate: int) -> NDArray[np.floating]:
    """The second at which each frame starts that may hold speech. Empty for silence or a hum."""
    if _is_steady(powers := _powers(samples, rate)):
        return np.zeros(0)
    levels = _levels(powers)
    noise, loudest = np.quantile(levels, [0.03, 1])
    least = max(min(noise + NOISE_DB, loudest - QUIET_DB), SILENT_DB)
    return np.flatnonzero(levels > least) * FRAME_S


def best_pause(samples: Samples, rate: int) -> int:
    """The sample in the middle of the quietest stretch."""
    levels = _levels(_powers(samples, rate))
    span = min(round(PAUSE_S / FRAME_S), len(levels))
    means = np.convolve(levels, np.full(span, 1 / span), "valid")
    best = np.argmin(means - DB_PER_S * FRAME_S * np.arange(len(means)))
    return min(int((best + span / 2) * FRAME_S * rate), len(samples))


def is_voiced(samples: Samples, rate: int) -> bool:
    """Whether some of it has a pitch, as vowels have, and noise and clicks do not."""
    correlations = np.fft.irfft(_powers(samples, rate), round(FRAME_S * rate))
    lags = slice(rate // PITCH_HZ[1], rate // PITCH_HZ[0])
    is_periodic = correlations[:, lags].max(axis=1) > PERIODICITY * correlations[:, 0]
    return bool((is_periodic[1:] & is_periodic[:-1]).any())


def _is_steady(powers: NDArray[np.float32]) -> bool:
    """Each frequency is measured against its own median, so a loud tone hides no speech."""
    medians = np.median(powers, axis=0)
    least = max(medians.max() * 10 ** (-MASKED_DB / 10), 10 ** (SILENT_DB / 10) / len(medians))
    changes = (powers / (medians + least)).mean(axis=1) + 1
    return bool(changes.max() < np.quantile(changes, 0.2) * 10 ** (STEADY_DB / 10))


def _levels(powers: NDArray[np.float32]) -> NDArray[np.float32]:
    """Each frame's loudness, in decibels."""
    return np.asarray(10 * np.log10(powers.sum(axis=1) + 10 ** (SILENT_DB / 10 - 1)))


def _powers(samples: Samples, rate: int) -> NDArray[np.float32]:
    """Each frame's power spectrum, within the band of the voice."""
    size, (low, high) = round(FRAME_S * rate), (round(hz * FRAME_S) for hz in VOICE_HZ)
    whole = np.pad(samples, (0, max(size - len(samples), 0)))
    frames = whole[: len(whole) // size * size].reshape(-1, size) / np.float32(FULL_SCALE)
    window = np.hanning(size).astype(np.float32)
    powers = np.square(np.abs(np.fft.rfft(frames * window)[:, :high]))
    powers[:, :low] = 0
    return np.asarray(powers * 2 / (size * np.square(window).sum()))
