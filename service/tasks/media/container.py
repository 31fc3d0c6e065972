"""Opens an upload with FFmpeg's libraries, which get its bytes and can open no file or URL."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import BinaryIO, Literal

import av
from av.container import InputContainer
from av.stream import Stream

from attendant.core.errors import InvalidRequestError, TooLargeError
from attendant.service.config.schema import Limits

Kind = Literal["audio", "video"]

DEMUXERS: dict[Kind, Mapping[str, str]] = {
    "audio": {
        "wav": "WAV",
        "mp3": "MP3",
        "flac": "FLAC",
        "ogg": "Ogg",
        "aiff": "AIFF",
        "mov": "M4A, MP4, MOV",
        "matroska": "WebM, MKV",
        "avi": "AVI",
        "mpeg": "MPEG",
    },
    "video": {"mov": "MP4, MOV", "matroska": "WebM, MKV", "avi": "AVI", "gif": "GIF"},
}
"""By FFmpeg's name, the formats that it may read. None is a playlist, which names other files."""
MISSING_S = 1.0
"""A stream may end so much sooner than its header says, and still count as whole."""


class _Bytes:
    """A file without its name, so that FFmpeg knows a format by its content alone."""

    def __init__(self, file: BinaryIO) -> None:
        self.read, self.tell, self._file = file.read, file.tell, file

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """FFmpeg tries places before a short file's start, and expects -1."""
        try:
            return self._file.seek(offset, whence)
        except OSError:
            return -1


@contextmanager
def opened(file: BinaryIO, kind: Kind, limits: Limits) -> Iterator[InputContainer]:
    """A file that has a stream of this kind. FFmpeg's errors in the block become the user's."""
    if not file.seek(0, os.SEEK_END):
        raise unreadable(kind, "the file is empty")
    file.seek(0)
    options = {
        "format_whitelist": ",".join(DEMUXERS[kind]),
        "protocol_whitelist": "none",
        **decoder_options(limits),  # Opening a file decodes its first frames.
    }
    try:
        container = av.open(_Bytes(file), "r", options=options, metadata_errors="ignore")
    except av.FFmpegError:
        formats = ", ".join(DEMUXERS[kind].values())
        raise unreadable(kind, f"it is damaged, cut short, or not one of {formats}") from None
    with container:
        if not getattr(container.streams, kind):
            raise unreadable(kind, f"the file has no {kind} track")
        try:
            yield container
        except av.FFmpegError as error:
            raise unreadable(kind, f"it is damaged ({error.strerror})") from None


def decoder_options(limits: Limits) -> dict[str, str]:
    """A video's frames may grow at any time. The limit is doubled, as FFmpeg counts its padding."""
    return {"max_pixels": str(min(2 * limits.image_pixels, 2**31 - 1))}


def stated_seconds(stream: Stream) -> float:
    """How long the file says that a stream is, or 0. Matroska keeps that in a tag."""
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    try:
        hours, minutes, seconds = map(float, stream.metadata["DURATION"].split(":"))
    except (KeyError, ValueError):
        container = stream.container
        assert isinstance(container, InputContainer)
        return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0
    return hours * 3600 + minutes * 60 + seconds


def check_whole(kind: Kind, found_s: float, stated_s: float) -> None:
    if found_s < stated_s - MISSING_S:
        raise unreadable(kind, f"it is cut short, at {found_s:,.1f} of its {stated_s:,.1f} seconds")


def check_seconds(kind: Kind, seconds: float, limits: Limits) -> None:
    if seconds > limits.media_seconds:
        raise TooLargeError(
            f"the {kind} is longer than {limits.media_seconds:,g} seconds; cut it, or raise "
            "limits.media_seconds",
            param="file",
            code=f"{kind}_too_long",
        )


def unreadable(kind: Kind, cause: str) -> InvalidRequestError:
    return InvalidRequestError(
        f"the {kind} cannot be read: {cause}", param="file", code=f"invalid_{kind}"
    )
