import asyncio

import numpy as np
import pytest

from attendant.runtime.bundle.media import Spectrogram
from attendant.service.tasks.speech.activity import is_voiced, sounding, split_windows
from tests.media_samples import RATE, noise, vowels

TIMES = np.arange(5 * RATE) / RATE


@pytest.mark.parametrize(
    "sound",
    [np.zeros(RATE), np.ones(3), noise(5, 900), 9000 * np.sin(2 * np.pi * 440 * TIMES), TIMES * 99],
    ids=["zeros", "three samples", "hiss", "tone", "drift"],
)
def test_a_steady_sound_is_no_speech(sound):
    assert not len(sounding(sound.astype(np.int16), RATE))


@pytest.mark.parametrize("gain", [1, 1 / 200])
def test_speech_is_found_after_a_pause_however_quiet(gain):
    sound = (np.hstack([noise(3), vowels(2)]) * gain).astype(np.int16)
    assert 3 <= sounding(sound, RATE)[0] < 3.5


def test_a_louder_tone_hides_no_speech():
    sound = vowels(5) / 20 + 9000 * np.sin(2 * np.pi * 1000 * TIMES)
    assert len(sounding(sound.astype(np.int16), RATE))


def test_vowels_have_a_pitch_and_clicks_and_noise_have_none():
    clicks = noise(5)
    clicks[::9000] = 20_000
    assert [is_voiced(each, RATE) for each in (vowels(1), clicks, noise(5))] == [True, False, False]


def test_windows_end_in_pauses_and_lose_no_sample():
    sound = np.tile(np.hstack([noise(2.3, 5000), noise(0.5)]), 20)
    settings = Spectrogram(rate=RATE, bins=80, fft_size=400, hop=160, samples=10 * RATE)

    async def split():
        async def chunks():
            for chunk in np.array_split(sound, 13):
                yield chunk

        return [each async for each in split_windows(chunks(), settings)]

    offsets, windows = zip(*asyncio.run(split()), strict=True)
    np.testing.assert_array_equal(np.hstack(windows), sound)
    assert list(offsets) == np.cumsum([0, *map(len, windows)])[:-1].tolist()
    assert max(map(len, windows)) <= settings.samples
    assert all(offset / RATE % 2.8 > 2.4 for offset in offsets[1:])
