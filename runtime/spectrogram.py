"""Audio preprocessing for a speech model: Whisper's log-mel spectrogram."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import sparse

from attendant.runtime.bundle.media import Spectrogram

Samples = NDArray[np.int16]
"""One channel of sound, at the model's rate."""

FULL_SCALE = 2**15
LEAST_POWER = 1e-10
DYNAMIC_RANGE = 8
"""In powers of ten. What is quieter than the loudest bin by more than this is raised to that."""
KNEE_HZ, KNEE_MEL = 1000, 15
"""Slaney's mel scale is linear up to here, and logarithmic above."""
MELS_PER_LOG = 27 / np.log(6.4)


def log_mel(samples: Samples, settings: Spectrogram) -> NDArray[np.float32]:
    """The spectrogram of at most `settings.samples`, padded to that length, as [frames, bins]."""
    size, hop = settings.fft_size, settings.hop
    # The frames of the padding are all alike, and need no transform.
    kept = min(len(samples) + size, settings.samples)
    sound = np.pad(samples / np.float32(FULL_SCALE), (0, kept - len(samples)))
    frames = sliding_window_view(np.pad(sound, size // 2, "reflect"), size)[:kept:hop]
    spectrum = np.fft.rfft(frames * np.hanning(size + 1)[:-1].astype(np.float32))
    power = np.zeros((settings.samples // hop, settings.bins), np.float32)
    power[: len(frames)] = (np.square(spectrum.real) + np.square(spectrum.imag)) @ _filters(
        settings
    )
    levels: NDArray[np.float32] = np.log10(power.clip(min=LEAST_POWER))
    return np.asarray((levels.clip(min=levels.max() - DYNAMIC_RANGE) + 4) / 4)


@cache
def _filters(settings: Spectrogram) -> sparse.csc_array:
    """Triangles of equal area, as [frequencies, bins]. Being sparse, they start no BLAS threads."""
    highest = KNEE_MEL + np.log(settings.rate / 2 / KNEE_HZ) * MELS_PER_LOG
    mels = np.linspace(0, highest, settings.bins + 2)
    above = KNEE_HZ * np.exp((mels - KNEE_MEL) / MELS_PER_LOG)
    corners = np.where(mels < KNEE_MEL, mels * KNEE_HZ / KNEE_MEL, above)
    frequencies = np.fft.rfftfreq(settings.fft_size, 1 / settings.rate)
    triangles = [
        np.interp(frequencies, [low, peak, high], [0, 2 / (high - low), 0])
        for low, peak, high in sliding_window_view(corners, 3)
    ]
    return sparse.csc_array(np.transpose(triangles).astype(np.float32))
