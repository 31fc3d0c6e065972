import io
import wave

import numpy as np
import pytest
from scipy.signal import correlate

from attendant.core.errors import InvalidRequestError, TooLargeError
from attendant.core.warnings import Warnings
from attendant.service.config.schema import Limits
from attendant.service.tasks.media.audio import check_audio, read_audio
from tests.media_samples import AUDIO_FORMATS, RATE, audio_file, numbered_frames, video_file, vowels

SOUND = vowels(6)


@pytest.fixture
def read(tmp_path):
    def read(data, **limits):
        (path := tmp_path / "upload").write_bytes(data)
        with path.open("rb") as file:
            seconds = max(check_audio(file, Limits(**limits), warnings := Warnings()))
            samples = np.hstack([*read_audio(file, RATE, Limits(**limits))])
        assert len(samples) / RATE == pytest.approx(seconds, abs=0.01)
        return samples, [warning.code for warning in warnings]

    return read


@pytest.mark.parametrize(
    ("kind", "piped"),
    [
        *((kind, False) for kind in AUDIO_FORMATS),
        *((kind, True) for kind in ("wav", "mp3", "webm")),
    ],
)
def test_each_format_gives_the_sound_that_went_in(read, kind, piped):
    found, warnings = read(audio_file(SOUND, kind, piped=piped))
    found, expected = (each / np.linalg.norm(each.astype(float)) for each in (found, SOUND))
    likeness = correlate(found, expected)
    assert (likeness.max() > 0.95, warnings) == (True, [])
    assert abs(likeness.argmax() + 1 - len(SOUND)) < 0.03 * RATE


def test_files_that_were_joined_may_differ_in_their_rate(read):
    other = AUDIO_FORMATS | {"mp3": ("mp3", "libmp3lame", 22_050, "mono")}
    first = audio_file(SOUND, "mp3")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tests.media_samples.AUDIO_FORMATS", other)
        second = audio_file(SOUND, "mp3")
    assert len(read(first + second)[0]) / RATE == pytest.approx(12, abs=0.2)


@pytest.mark.parametrize("kind", AUDIO_FORMATS)
def test_half_a_file_is_refused(read, kind):
    data = audio_file(SOUND, kind)
    with pytest.raises(InvalidRequestError, match="cut short"):
        read(data[: len(data) // 2])


@pytest.mark.parametrize(
    ("kind", "piped"),
    [("mp3", False), ("mp3", True), ("flac", False), ("ogg", False), ("m4a", False)],
)
def test_a_file_with_a_hole_is_refused(read, kind, piped):
    data = bytearray(audio_file(SOUND, kind, piped=piped))
    fifth = len(data) // 5
    data[2 * fifth : 3 * fifth] = bytes(fifth)
    with pytest.raises(InvalidRequestError, match="it is damaged, before"):
        read(data)


def test_tags_and_padding_around_an_mp3_are_no_damage(read):
    data, cover = audio_file(SOUND, "mp3"), np.random.default_rng(0).bytes(3 << 14)
    assert len(read(data + bytes(20_000))[0]) / RATE == pytest.approx(6, abs=0.1)
    joined, warnings = read(data + b"ID3\3\0\0\0\3\0\0" + cover + data)
    assert (len(joined) / RATE, warnings) == (pytest.approx(12, abs=0.2), [])


def test_a_wav_is_judged_by_the_size_of_its_samples(read):
    data = audio_file(SOUND)
    assert len(read(data[:4] + (10**7).to_bytes(4, "little") + data[8:])[0]) == len(SOUND)
    assert len(read(data + b"LIST" + (10**5).to_bytes(4, "little") + bytes(10**5))[0]) == len(SOUND)
    for longer in (data + data, data + SOUND.tobytes()):
        with pytest.raises(InvalidRequestError, match=r"header says 6.0 seconds, but it holds 12"):
            read(longer)


@pytest.mark.parametrize("kind", ["webm", "ogg", "m4a"])
def test_a_part_of_a_stream_may_start_late(read, kind):
    assert len(read(audio_file(SOUND, kind, start_s=100))[0]) / RATE == pytest.approx(6, abs=0.1)


def test_channels_of_opposite_phase_do_not_cancel(read):
    with wave.open(file := io.BytesIO(), "wb") as stereo:
        stereo.setparams((2, 2, RATE, 0, "NONE", ""))
        stereo.writeframes(np.stack([SOUND, -SOUND], axis=1).tobytes())
    np.testing.assert_array_equal(read(file.getvalue())[0], SOUND)


def test_a_pause_in_a_recording_keeps_the_times_after_it(read):
    found, warnings = read(audio_file(SOUND, "webm", gap_s=2.5))
    assert len(found) / RATE == pytest.approx(8.5, abs=0.05)
    assert (found[round(3.2 * RATE) : round(5.3 * RATE)].any(), warnings) == (False, ["audio_gap"])


def test_what_is_no_audio_is_refused_with_its_cause(read):
    for data, cause in {
        b"": "the file is empty",
        b"Good morning.\n" * 99: "not one of WAV",
        video_file(numbered_frames(3)): "has no audio track",
    }.items():
        with pytest.raises(InvalidRequestError, match=cause):
            read(data)


def test_a_playlist_does_not_lead_to_another_file(read, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.mp3").write_bytes(audio_file(SOUND, "mp3"))
    hls = "#EXTM3U\n#EXT-X-TARGETDURATION:6\n#EXTINF:6,\nother.mp3\n#EXT-X-ENDLIST\n"
    for playlist in ("ffconcat version 1.0\nfile other.mp3\n", hls):
        with pytest.raises(InvalidRequestError, match="not one of WAV"):
            read(playlist.encode())


@pytest.mark.parametrize("piped", [False, True])
def test_the_limit_holds_whether_or_not_the_header_has_the_length(read, piped):
    with pytest.raises(TooLargeError, match="longer than 5 seconds"):
        read(audio_file(SOUND, "webm", piped=piped), media_seconds=5)


@pytest.mark.parametrize("kind", AUDIO_FORMATS)
def test_random_damage_gives_sound_or_one_of_our_errors(read, kind):
    chance, whole, refused = np.random.default_rng(0), audio_file(vowels(1), kind), 0
    for trial in range(24):
        data = np.frombuffer(whole, np.uint8).copy()
        data[chance.integers(0, 80 if trial % 2 else len(data), 6)] = chance.integers(0, 256, 6)
        try:
            read(data[: None if trial else 20].tobytes(), media_seconds=60)
        except (InvalidRequestError, TooLargeError):
            refused += 1
    assert 0 < refused < 24
