"""What an audio file's own bytes say of a loss that FFmpeg passes over without an error."""

import os
import re
import struct
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, TypeVar

import av

from attendant.service.tasks.media.container import MISSING_S, stated_seconds, unreadable

UNKNOWN_SIZE = 0x7FFF_0000
"""A recorder that cannot go back to the header of its WAV writes at least this there, or 0."""
WAV_CHUNKS = 64
OGG_HEADER, OGG_PAGE = 27, 2**16
LONGEST_FRAME = 2**12
Packet = TypeVar("Packet", bound="av.Packet[Any]")

_ID3 = re.compile(rb"ID3[\2-\4]\0.([\0-\x7f]{4})", re.DOTALL)
_FRAME_COUNT = re.compile(rb"(?:Xing|Info)\0\0\0[\1\3\5\7\11\13\15\17](.{4})", re.DOTALL)


def whole_seconds(file: BinaryIO, name: str, stream: av.AudioStream) -> float:
    """How long a file in this format should be, or 0. Raises if its bytes show a loss already."""
    if name == "mp3":
        return _mp3_seconds(file, stream.rate)
    stated = stated_seconds(stream)
    if name == "ogg" and not _ends_with_a_page(file):
        raise unreadable("audio", f"it is cut short, at {stated:,.1f} seconds")
    return _wav_seconds(file, stated) if name == "wav" else stated


def mp3_frames(packets: Iterable[Packet]) -> Iterator[Packet | None]:
    """Leave out the tags between files that were joined. Yields None where there is other junk."""
    place = tag_end = 0
    for packet in packets:
        start, packet.pts = packet.pos or place, None  # A tag's bytes would count as time.
        if tag := _ID3.search(bytes(packet)):
            tag_end = start + _tag_end(tag)
        if tag_end < place and start - place > LONGEST_FRAME and packet.size:
            yield None
        if not packet.size or start >= tag_end:
            yield packet
        place = start


def _mp3_seconds(file: BinaryIO, rate: int) -> float:
    """By a first frame that counts the others. FFmpeg's own figure may be a guess."""
    tag = _ID3.match(_read(file, 0, 10))
    count = _FRAME_COUNT.search(_read(file, _tag_end(tag) if tag else 0, 64))
    frame_samples = 1152 if rate >= 32_000 else 576
    return int.from_bytes(count[1]) * frame_samples / rate if count and rate else 0


def _tag_end(tag: re.Match[bytes]) -> int:
    return tag.end() + sum(byte << 7 * place for place, byte in enumerate(reversed(tag[1])))


def _wav_seconds(file: BinaryIO, seconds: float) -> float:
    """FFmpeg's `seconds` are for the header's size or the file's, whichever is less."""
    if not (data := _wav_data(file)) or not 0 < data[1] < UNKNOWN_SIZE:
        return seconds
    start, stated = data
    held = _size(file) - start
    if held < stated:
        return seconds * stated / max(held, 1)
    following = _read(file, start + stated + stated % 2, 4)
    is_metadata = re.fullmatch(rb"(?!RIFF)[\w ]{4}|(ID3|TAG).", following, re.DOTALL)
    if not is_metadata and seconds * (held / stated - 1) > MISSING_S:
        fault = (
            f"its header says {seconds:,.1f} seconds, but it holds {seconds * held / stated:,.1f}"
        )
        raise unreadable("audio", f"{fault}; it was not closed, or is several files in one")
    return seconds


def _wav_data(file: BinaryIO) -> tuple[int, int] | None:
    """Where the samples start, and their size by the header."""
    place = 12
    for _ in range(WAV_CHUNKS):
        name, size = struct.unpack("<4sI", _read(file, place, 8).ljust(8, b"\0"))
        if name == b"data":
            return place + 8, size
        place += 8 + size + size % 2
    return None


def _ends_with_a_page(file: BinaryIO) -> bool:
    page = b"OggS" + _read(file, max(_size(file) - OGG_PAGE, 0), OGG_PAGE).rpartition(b"OggS")[2]
    body = OGG_HEADER + sum(page[OGG_HEADER - 1 : OGG_HEADER])
    return len(page) >= body + sum(page[OGG_HEADER:body])


def _size(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size


def _read(file: BinaryIO, offset: int, count: int) -> bytes:
    """This leaves the file's position alone, on which FFmpeg relies."""
    return os.pread(file.fileno(), count, offset)
