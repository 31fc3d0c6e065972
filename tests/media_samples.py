"""Audio and video files, made in memory."""

import functools
import io
import subprocess
import wave
from types import SimpleNamespace

import av
import numpy as np
from PIL import Image

from attendant.export.modalities.speech import babble
from tests.programs import installed

RATE = 16_000
AUDIO_FORMATS = {
    "wav": ("wav", "pcm_s16le", RATE, "mono"),
    "float wav": ("wav", "pcm_f32le", 96_000, "stereo"),
    "mp3": ("mp3", "libmp3lame", 44_100, "stereo"),
    "flac": ("flac", "flac", 22_050, "mono"),
    "ogg": ("ogg", "libopus", 48_000, "stereo"),
    "m4a": ("ipod", "aac", 44_100, "stereo"),
    "webm": ("webm", "libopus", 48_000, "mono"),
}
VIDEO_FORMATS = {"mp4": "libx264", "webm": "libvpx-vp9", "avi": "mpeg4"}


@functools.cache
def vowels(seconds, seed=0):
    return babble(round(seconds * RATE), RATE, seed)


def noise(seconds, level=30):
    return np.random.default_rng(0).normal(0, level, round(seconds * RATE)).astype(np.int16)


def spoken(text):
    """Speech that Flite has synthesised."""
    command = [installed("flite"), "-voice", "rms", "-t", text, "-o", "/dev/stdout"]
    made = subprocess.run(command, capture_output=True, check=True).stdout
    with wave.open(io.BytesIO(made)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), np.int16)


def audio_file(samples, kind="wav", *, piped=False, start_s=0, gap_s=0):
    """`piped` cannot go back to its header, as a recorder cannot. A gap is in its middle."""
    name, codec, rate, layout = AUDIO_FORMATS[kind]
    file = io.BytesIO()
    with av.open(SimpleNamespace(write=file.write) if piped else file, "w", name) as container:
        stream = container.add_stream(codec, rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples[None]), "s16", "mono")
        frame.rate, frame.pts = RATE, start_s * RATE
        packets = [*stream.encode(frame), *stream.encode(None)]
        for packet in packets[len(packets) // 2 :] if gap_s else ():
            packet.pts = packet.dts = packet.pts + round(gap_s / packet.time_base)
        container.mux(packets)
    return file.getvalue()


def numbered_frames(count, size=(64, 48)):
    """Frame n has the grey level 2n."""
    return [Image.new("RGB", size, (2 * number,) * 3) for number in range(count)]


def video_file(frames, kind="mp4", *, rotation=0):
    with av.open(file := io.BytesIO(), "w", kind) as container:
        quality = {"qmin": "1", "qmax": "1", "bf": "2"} if kind == "avi" else {"crf": "4"}
        stream = container.add_stream(VIDEO_FORMATS[kind], 10, options={"g": "12", **quality})
        stream.width, stream.height = frames[0].size
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode(None))
    return file.getvalue()
