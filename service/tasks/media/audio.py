"""Decodes an upload's audio, a few seconds at a time, and refuses a file that has lost some."""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import BinaryIO

import av
import numpy as np

from attendant.core.warnings import Warnings
from attendant.runtime.spectrogram import Samples
from attendant.service.config.schema import Limits
from attendant.service.tasks.media.container import (
    check_seconds,
    check_whole,
    opened,
    unreadable,
)
from attendant.service.tasks.media.framing import is_junk, whole_seconds

CHUNK_S = 10
LOST_S = 0.25
"""So much may be undecodable in all, as a tag at the end of an MP3 is: less than a word."""
GAP_S = 0.1
"""A frame that starts so much later than the one before it ends comes after a gap."""
GAPLESS = ("flac", "ogg")
"""In these formats, a gap is a damaged part that the demuxer has skipped."""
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
    for _, alike in groupby(frames, lambda e: (e[1].rate, e[1].layout.name, e[1].format.name)):
        resampler = av.AudioResampler("s16", "mono", rate, frame_size=rate)
        for start, frame in alike:
            for left in range(round((start - end) * rate), 0, -rate):
                yield from _arrays(resampler.resample(None))
                resampler = av.AudioResampler("s16", "mono", rate, frame_size=rate)
                yield np.zeros(min(left, rate), np.int16)
            end, frame.pts = start + frame.samples / frame.rate, None
            yield from _arrays(resampler.resample(frame))
        yield from _arrays(resampler.resample(None))


def _arrays(frames: list[av.AudioFrame]) -> Iterator[Samples]:
    return (np.asarray(frame.to_ndarray()[0], np.int16) for frame in frames)


def _frames(
    file: BinaryIO, limits: Limits, warnings: Warnings
) -> Iterator[tuple[float, av.AudioFrame]]:
    """Each frame of the best audio track, with the second at which it starts."""
    with opened(file, "audio", limits) as container:
        stream = container.streams.best("audio")
        if not isinstance(stream, av.AudioStream) or stream.codec_context is None:
            raise unreadable("audio", "it is damaged, or in an unknown codec")
        name, origin = container.format.name, (container.start_time or 0) / av.time_base
        stated = whole_seconds(file, name, stream)
        check_seconds("audio", stated, limits)
        end, lost, place = 0.0, 0.0, None
        for packet in container.demux(stream):
            if name == "mp3" and place and packet.pos and is_junk(file, place, packet.pos):
                lost = math.inf
            place = packet.pos or place
            try:
                frames = stream.decode(packet)
            except av.FFmpegError:
                frames, lost = [], lost + float((packet.duration or 0) * packet.time_base)
            for frame in frames:
                if frame.rate < LEAST_RATE:
                    raise unreadable("audio", f"it has only {frame.rate} samples a second")
                if (gap := (frame.time or 0) - origin - end) > GAP_S:
                    if end and gap > LOST_S and len(warnings) < LISTED_GAPS:
                        span = f"from {end:,.1f} to {end + gap:,.1f} s"
                        warnings.add(
                            "audio_gap", f"the file has no audio {span}, and may be damaged"
                        )
                    end, lost = end + gap, lost + gap * (name in GAPLESS)
                start, end = end, end + frame.samples / frame.rate
                check_seconds("audio", end, limits)
                yield start, frame
            if lost > LOST_S:
                raise unreadable("audio", f"it is damaged, before {end + LOST_S:,.1f} seconds")
        check_whole("audio", end, stated)
        if not end:
            raise unreadable("audio", "it has a header, but no sound")
