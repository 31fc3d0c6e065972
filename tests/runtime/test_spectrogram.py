import numpy as np
import pytest
import transformers

from attendant.runtime.bundle.media import Spectrogram
from attendant.runtime.spectrogram import log_mel
from tests.media_samples import RATE, noise


@pytest.mark.parametrize("bins", [80, 128])
@pytest.mark.parametrize("length", [1, 150, 7001, 2 * RATE - 170, 2 * RATE])
def test_it_is_that_of_transformers(bins, length):
    extractor = transformers.WhisperFeatureExtractor(bins, chunk_length=2)
    settings = Spectrogram(rate=RATE, bins=bins, fft_size=400, hop=160, samples=2 * RATE)
    sound = noise(2, 3000)[:length]
    expected = extractor(sound / 2**15, sampling_rate=RATE).input_features[0]
    np.testing.assert_allclose(log_mel(sound, settings), expected.T, atol=1e-4)
