"""Decodes an upload's audio, a few seconds at a time, and refuses a file that has lost some."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import BinaryIO

import av
import numpy as np

from attendant.core.errors import InvalidRequestError
from attendant.core.warnings import Warnings
from attendant.runtime.spectrogram import Samples
from attendant.service.config.schema import Limits
from attendant.service.tasks.media.container import (
    check_seconds,
    check_whole,
    opened,
    unreadable,
)
from attendant.service.tasks.media.framing import mp3_frames, whole_seconds

CHUNK_S = 10
LOST_S = 0.25
"""So much may be undecodable in all, as a tag at the end of an MP3 is: less than a word."""
GAP_S = 0.1
"""A frame that starts so much later than the one before it ends comes after a gap."""
GAPLESS = ("flac", "ogg")
"""In these formats, a gap is a damaged part that the demuxer has skipped."""
CANCELLED = 0.1
"""Channels cancel if their mean has less than this share of the power of their difference."""
LISTED_GAPS = 20
LEAST_RATE = 1000


def check_audio(file: BinaryIO, limits: Limits, warnings: Warnings) -> Iterator[float]:
    """Decode the file and keep nothing. Yields the seconds so far, now and then and at the end."""
    for _, frames in groupby(_frames(file, limits, warnings), key=lambda each: each[0] // CHUNK_S):
        yield max(start + frame.samples / frame.rate for start, frame in frames)


def read_audio(file: BinaryIO, rate: int, limits: Limits) -> Iterator[Samples]:
    """The audio in one channel, with silence in its gaps, so that times are those of a player."""
    ready: list[Samples] = []
    count = 0
    for samples in _resampled(_frames(file, limits, Warnings()), rate):
        ready.append(samples)
        if (count := count + len(samples)) >= CHUNK_S * rate:
            yield np.concatenate(ready)
            ready, count = [], 0
    if ready:
        yield np.concatenate(ready)


def _resampled(frames: Iterator[tuple[float, av.AudioFrame]], rate: int) -> Iterator[Samples]:
    end = 0.0
    # Files that were joined may change their rate or their channels.
    for (_, layout, _), alike in groupby(frames, lambda each: _format_of(each[1])):
        new_resampler = partial(
            av.AudioResampler, "s16p", "stereo" if layout == "stereo" else "mono", rate, rate
        )
        resampler = new_resampler()
        for start, frame in alike:
            if (silence := round((start - end) * rate)) > 0:
                yield from map(_mixed, resampler.resample(None))
                yield from (np.zeros(min(n, rate), np.int16) for n in range(silence, 0, -rate))
                resampler = new_resampler()
            end, frame.pts = start + frame.samples / frame.rate, None
            yield from map(_mixed, resampler.resample(frame))
        yield from map(_mixed, resampler.resample(None))


def _format_of(frame: av.AudioFrame) -> tuple[int, str, str]:
    return (
        frame.rate,
        "stereo" if frame.layout.nb_channels == 2 else frame.layout.name,
        frame.format.name,
    )


def _mixed(frame: av.AudioFrame) -> Samples:
    """One channel. Two that cancel each other, from a wrongly wired microphone, are subtracted."""
    channels = frame.to_ndarray().astype(np.float32)
    mean, difference = channels.mean(axis=0), (channels[0] - channels[-1]) / 2
    cancels = np.square(mean).sum() < np.square(difference).sum() * CANCELLED
    return np.asarray((difference if cancels else mean).round(), np.int16)


def _frames(
    file: BinaryIO, limits: Limits, warnings: Warnings
) -> Iterator[tuple[float, av.AudioFrame]]:
    """Each frame of the best audio track, with the second at which it starts."""
    with opened(file, "audio", limits) as container:
        stream = container.streams.best("audio")
        if not isinstance(stream, av.AudioStream) or stream.codec_context is None:
            raise unreadable("audio", "it is damaged, or in an unknown codec")
        name, origin = container.format.name, (container.start_time or 0) / av.time_base
        # Some formats count their length from 0, and not from their first frame.
        stated = whole_seconds(file, name, stream) - max(origin, 0)
        check_seconds("audio", stated, limits)
        packets, end, lost = container.demux(stream), 0.0, 0.0
        for packet in mp3_frames(packets) if name == "mp3" else packets:
            if packet is None:
                raise _damaged(end)
            try:
                frames = stream.decode(packet)
            except av.FFmpegError:
                frames, lost = [], lost + float((packet.duration or 0) * packet.time_base)
            for frame in frames:
                if frame.rate < LEAST_RATE:
                    raise unreadable("audio", f"it has only {frame.rate} samples a second")
                start = (frame.time or 0) - origin
                if start - end <= GAP_S:
                    start = end
                elif name in GAPLESS:
                    lost += start - end
                elif end and start - end > LOST_S and len(warnings) < LISTED_GAPS:
                    span = f"from {end:,.1f} to {start:,.1f} s"
                    warnings.add("audio_gap", f"the file has no audio {span}, and may be damaged")
                end = start + frame.samples / frame.rate
                check_seconds("audio", end, limits)
                yield start, frame
            if lost > LOST_S:
                raise _damaged(end)
        check_whole("audio", end, stated)
        if not end:
            raise unreadable("audio", "it has a header, but no sound")


def _damaged(seconds: float) -> InvalidRequestError:
    return unreadable("audio", f"it is damaged, before {seconds + LOST_S:,.1f} seconds")
