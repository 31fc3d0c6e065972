"""Samples the frames of an uploaded video, and decodes little else of it."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from threading import Event

import av
import numpy as np
from av.container import InputContainer
from PIL import Image

from attendant.core.errors import TooLargeError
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
    """Empty for a format in which decoding has to start at the beginning."""

    def key_before(self, number: int) -> int | None:
        """The time from which a frame can be decoded."""
        count = bisect_right(self.key_frames, self.frames[number])
        return self.key_frames[count - 1] if count else None

    def decoded_for(self, numbers: Sequence[int]) -> int:
        """How many frames have to be decoded to get these."""
        firsts = (bisect_left(self.frames, self.key_before(n) or self.frames[0]) for n in numbers)
        spans = zip(firsts, pairwise([-1, *numbers]), strict=True)
        return sum(number + 1 - max(first, before + 1) for first, (before, number) in spans)


def sample_frames(
    path: Path, images: Images, limits: Limits, cancelled: Event, warnings: Warnings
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
            stream = _track(container)
            _check_work(index.decoded_for(numbers), stream.width * stream.height, limits)
            stream.codec_context.options = decoder_options(limits)
            decoded = _decode(container, index, numbers, cancelled)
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
        if not packet.is_discard:  # Or an edit list has cut it out.
            frames.append(shown)
        if packet.is_keyframe and container.format.name not in UNSEEKABLE:
            key_frames.append(shown)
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


def _check_work(frames: int, frame_pixels: int, limits: Limits) -> None:
    if frames * frame_pixels > limits.video_pixels:
        raise TooLargeError(
            f"{frames:,} frames of {frame_pixels:,} pixels would have to be decoded, which is past "
            "limits.video_pixels; send a shorter or a smaller video",
            param="file",
            code="video_too_large",
        )


def _decode(
    container: InputContainer, index: _Index, numbers: Sequence[int], cancelled: Event
) -> Iterator[av.VideoFrame]:
    """The frames with these numbers. Where a key frame lies before the next, it seeks to that."""
    stream, can_seek = _track(container), container.format.name not in UNSEEKABLE
    frames, number = container.decode(stream), -1
    for wanted in numbers:
        key = index.key_before(wanted)
        if number >= 0 and key is not None and key > index.frames[number + 1]:
            container.seek(key, stream=stream)
            frames = container.decode(stream)
        for frame in frames:
            if cancelled.is_set():
                raise CancelledError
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
