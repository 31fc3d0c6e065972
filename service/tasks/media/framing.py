"""What an audio file's own bytes say of a loss that FFmpeg passes over without an error."""

import os
from typing import BinaryIO

import av

from attendant.service.tasks.media.container import stated_seconds, unreadable

LONGEST_FRAME = 2**12
TAGS = (b"ID3", b"TAG")
UNKNOWN_SIZE = 0x7FFF_0000
"""A recorder that cannot go back to the header of its WAV writes at least this there."""
OGG_HEADER, OGG_PAGE = 27, 2**16


def whole_seconds(file: BinaryIO, name: str, stream: av.AudioStream) -> float:
    """How long a file in this format should be, or 0. Raises if an Ogg file ends within a page."""
    stated, size = stated_seconds(stream), _size(file)
    if name == "wav" and (start := _read(file, 0, 8)).startswith(b"RIFF"):
        written = int.from_bytes(start[4:], "little")
        return stated * written / size if size < written < UNKNOWN_SIZE else stated
    if name == "ogg":
        page = b"OggS" + _read(file, max(size - OGG_PAGE, 0), OGG_PAGE).rpartition(b"OggS")[2]
        body = OGG_HEADER + sum(page[OGG_HEADER - 1 : OGG_HEADER])
        if len(page) < body + sum(page[OGG_HEADER:body]):
            raise unreadable("audio", f"it is cut short, at {stated:,.1f} seconds")
    # Without a frame that counts the others, FFmpeg guesses an MP3's length from its first ones.
    return 0 if name == "mp3" and not stream.start_time else stated


def is_junk(file: BinaryIO, start: int, end: int) -> bool:
    """Whether the bytes from one frame of an MP3 to the next hold more than that frame.

    Files that were joined have a tag there.
    """
    is_large = end - start > LONGEST_FRAME
    return is_large and not any(tag in _read(file, start, LONGEST_FRAME) for tag in TAGS)


def _size(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size


def _read(file: BinaryIO, offset: int, count: int) -> bytes:
    """This leaves the file's position alone, on which FFmpeg relies."""
    return os.pread(file.fileno(), count, offset)
