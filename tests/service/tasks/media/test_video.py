from concurrent.futures import CancelledError
from threading import Event

import numpy as np
import pytest
from PIL import Image
from transformers.video_utils import VideoMetadata, default_sample_indices_fn

from attendant.core.errors import InvalidRequestError, TooLargeError
from attendant.core.warnings import Warnings
from attendant.runtime.bundle.media import Images
from attendant.service.config.schema import Limits
from attendant.service.tasks.media.video import sample_frames
from tests.media_samples import VIDEO_FORMATS, audio_file, numbered_frames, video_file, vowels

IMAGES = Images(resize=(16, 16), resample=2, crop=(16, 16), scales=(1,), shifts=(0,), frames=6)


@pytest.fixture
def sample(tmp_path):
    def sample(data, cancelled=None, **limits):
        (path := tmp_path / "upload").write_bytes(data)
        frames = sample_frames(
            path, IMAGES, Limits(**limits), cancelled or Event(), warnings := Warnings()
        )
        return frames, [warning.code for warning in warnings]

    return sample


@pytest.mark.parametrize("kind", VIDEO_FORMATS)
@pytest.mark.parametrize("count", [6, 17, 119])
def test_it_takes_the_frames_that_transformers_takes(sample, kind, count):
    frames, warnings = sample(video_file(numbered_frames(count), kind))
    expected = default_sample_indices_fn(VideoMetadata(total_num_frames=count), num_frames=6)
    np.testing.assert_allclose(frames.mean(axis=(1, 2, 3)) / 2, expected, atol=0.6)
    assert not warnings


def test_the_frames_of_a_short_gif_are_repeated(sample, tmp_path):
    first, *others = numbered_frames(99)[::49]
    first.save(tmp_path / "a.gif", save_all=True, append_images=others, duration=100)
    frames, warnings = sample((tmp_path / "a.gif").read_bytes())
    assert (frames[:, 0, 0, 0].tolist(), warnings) == (
        [0, 0, 98, 98, 196, 196],
        ["frames_repeated"],
    )


def test_a_phones_video_is_turned_upright(sample):
    upright = Image.linear_gradient("L").resize((48, 64)).convert("RGB")
    turned = video_file([upright.rotate(90, expand=True)] * 6, rotation=-90)
    difference = sample(turned)[0].astype(int) - sample(video_file([upright] * 6))[0]
    assert np.abs(difference).max() < 5


@pytest.mark.parametrize(
    ("limit", "complaint"),
    [
        ({"video_frames": 29}, "more than 29 frames"),
        ({"media_seconds": 2}, "longer than 2 seconds"),
        ({"image_pixels": 3000}, "64 by 48 pixels"),
    ],
)
@pytest.mark.parametrize("kind", VIDEO_FORMATS)
def test_each_limit_is_named(sample, kind, limit, complaint):
    with pytest.raises(TooLargeError, match=complaint):
        sample(video_file(numbered_frames(30), kind), **limit)


@pytest.mark.parametrize("kind", VIDEO_FORMATS)
def test_frames_far_past_the_limit_are_not_decoded(sample, kind):
    with pytest.raises((InvalidRequestError, TooLargeError), match="image_pixels"):
        sample(video_file(numbered_frames(6), kind), image_pixels=500)


def test_only_the_frames_that_are_decoded_count_as_work(sample):
    limit = {"video_pixels": 60 * 64 * 48}
    assert len(sample(video_file(numbered_frames(119)), **limit)[0]) == 6
    with pytest.raises(TooLargeError, match="100 frames of 3,072 pixels"):
        sample(video_file(numbered_frames(119), "avi"), **limit)


def test_decoding_stops_when_it_is_cancelled(sample):
    (cancelled := Event()).set()
    with pytest.raises(CancelledError):
        sample(video_file(numbered_frames(30)), cancelled)


def test_what_is_no_whole_video_is_refused_with_its_cause(sample):
    webm = video_file(numbered_frames(119), "webm")
    for data, cause in {
        b"": "the file is empty",
        b"Good morning.\n" * 99: "not one of MP4",
        audio_file(vowels(1), "m4a"): "has no video track",
        webm[: len(webm) // 2]: "cut short, at",
    }.items():
        with pytest.raises(InvalidRequestError, match=cause):
            sample(data)


@pytest.mark.parametrize("kind", VIDEO_FORMATS)
def test_random_damage_gives_frames_or_one_of_our_errors(sample, kind):
    chance, whole, refused = np.random.default_rng(0), video_file(numbered_frames(30), kind), 0
    for _ in range(40):
        data = np.frombuffer(whole, np.uint8).copy()
        data[chance.integers(0, len(data), 12)] = chance.integers(0, 256, 12)
        try:
            assert sample(data.tobytes())[0].shape == (6, 16, 16, 3)
        except (InvalidRequestError, TooLargeError):
            refused += 1
    assert 0 < refused < 40
