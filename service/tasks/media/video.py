"""Samples the frames of an uploaded video, and decodes little else of it."""

import time
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from PIL import Image

from attendant.core.errors import DeadlineError, TooLargeError
from attendant.core.warnings import Warnings
from attendant.runtime.bundle.media import Images
from attendant.runtime.pixels import Pixels, fitted
from attendant.service.config.schema import Limits
from attendant.service.tasks.media.container import (
    check_seconds,
    check_whole,
    decoder_options,
    opened,
    stated_seconds,
    unreadable,
)
from attendant.service.tasks.media.images import check_size

UNSEEKABLE = ("avi", "gif")
"""Their packets do not say when each frame is shown, or which frames stand alone."""


@dataclass(frozen=True)
class _Index:
    """The presentation time of each frame, and of each key frame, in order."""

    frames: Sequence[int]
    key_frames: Sequence[int]


def sample_frames(
    path: Path, images: Images, limits: Limits, deadline: float, warnings: Warnings
) -> Pixels:
    """Frames at even steps through the video, as transformers' video processors choose them."""
    assert images.frames is not None
    with path.open("rb") as file:
        with opened(file, "video", limits) as container:
            index = _read_index(container, limits)
        count = len(index.frames)
        if count < images.frames:
            message = f"the model reads {images.frames} frames; this video's {count} were repeated"
            warnings.add("frames_repeated", message)
        wanted = [step * count // images.frames for step in range(images.frames)]
        with opened(file, "video", limits) as container:
            numbers = sorted(set(wanted))
            _track(container).codec_context.options = decoder_options(limits)
            decoded = _decode(container, index, numbers, deadline)
            fit = (_fitted(frame, images, limits) for frame in decoded)
            frames = dict(zip(numbers, fit, strict=True))
    return np.stack([frames[number] for number in wanted])


def _track(container: InputContainer) -> av.VideoStream:
    stream = container.streams.best("video")
    if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
        raise unreadable("video", "it is damaged, or in an unknown codec")
    if stream.disposition & av.stream.Disposition.attached_pic:
        raise unreadable("video", "the file has a cover picture, but no video track")
    return stream


def _read_index(container: InputContainer, limits: Limits) -> _Index:
    """Read the packets without decoding them, and check the limits."""
    stream, frames, key_frames, end = _track(container), [], [], 0.0
    if not stream.width:
        raise unreadable("video", "it is damaged, or its frames are far past limits.image_pixels")
    check_size("video", stream.width, stream.height, limits.image_pixels)
    check_seconds("video", stated := stated_seconds(stream), limits)
    for packet in filter(lambda packet: packet.size, container.demux(stream)):
        shown = packet.pts if packet.pts is not None else packet.dts or 0
        end = max(end, float((shown + (packet.duration or 0)) * packet.time_base))
        frames += [shown] * (not packet.is_discard)
        key_frames += [shown] * packet.is_keyframe
        if max(len(frames), stream.frames) > limits.video_frames:
            raise TooLargeError(
                f"the video has more than {limits.video_frames:,} frames; cut it, or raise "
                "limits.video_frames",
                param="file",
                code="video_too_long",
            )
    check_whole("video", end, stated)
    if not frames:
        raise unreadable("video", "it has a header, but no frames")
    return _Index(sorted(frames), sorted(key_frames))


def _decode(
    container: InputContainer, index: _Index, numbers: Sequence[int], deadline: float
) -> Iterator[av.VideoFrame]:
    """The frames with these numbers. Where a key frame lies before the next, it seeks to that."""
    stream, can_seek = _track(container), container.format.name not in UNSEEKABLE
    frames, number = container.decode(stream), -1
    for wanted in numbers:
        keys = index.key_frames[: bisect_right(index.key_frames, index.frames[wanted])]
        if can_seek and number >= 0 and keys and keys[-1] > index.frames[number + 1]:
            container.seek(keys[-1], stream=stream)
            frames = container.decode(stream)
        for frame in frames:
            if time.monotonic() > deadline:
                raise DeadlineError("send a shorter or a smaller video")
            has_time = can_seek and frame.pts is not None
            number = bisect_right(index.frames, frame.pts or 0) - 1 if has_time else number + 1
            if frame.is_corrupt:
                raise unreadable("video", f"it is damaged, at frame {number + 1:,}")
            if number >= wanted:
                yield frame
                break
        else:
            raise unreadable("video", f"it is damaged: frame {wanted + 1:,} cannot be decoded")


def _fitted(frame: av.VideoFrame, images: Images, limits: Limits) -> Pixels:
    """A phone stores its frames as its sensor lay, with the turn that a player gives them."""
    check_size("video", frame.width, frame.height, limits.image_pixels)
    image = Image.fromarray(frame.to_ndarray(format="rgb24"))
    return fitted(image.rotate(frame.rotation, expand=True), images)
