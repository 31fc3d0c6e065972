"""Stream a multipart body to disk, within the limits."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from fastapi import Request
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from attendant.core.errors import InvalidRequestError, TooLargeError, first_line, quote
from attendant.graphs.readers.files import File
from attendant.service.api.json_body import stream_body
from attendant.service.config.schema import Limits

MOST_PARTS = 10_000
FLUSH_BYTES = 2**20


@dataclass
class Form:
    fields: dict[str, list[str]] = field(default_factory=dict)
    files: dict[str, File] = field(default_factory=dict)


@dataclass(frozen=True)
class Files:
    """What a route takes."""

    roles: Sequence[str]
    limit: str
    """Which of the limits holds for the whole body."""
    if_twice: str


async def read_multipart(request: Request, scratch: Path, limits: Limits, files: Files) -> Form:
    boundary = parse_options_header(request.headers["content-type"])[1].get(b"boundary")
    if not boundary:
        raise _malformed("its content type names no boundary")
    parts, pending = _Parts(scratch, limits, files), bytearray()
    try:
        parser = MultipartParser(
            boundary,
            {
                "on_header_field": lambda data, start, end: parts.header.extend(data[start:end]),
                "on_header_value": lambda data, start, end: parts.value.extend(data[start:end]),
                "on_header_end": parts.end_header,
                "on_headers_finished": parts.begin,
                "on_part_data": lambda data, start, end: parts.write(data[start:end]),
                "on_part_end": parts.end,
                "on_end": parts.close,
            },
        )
        async for chunk in stream_body(request, files.limit):
            pending += chunk
            if len(pending) >= FLUSH_BYTES:
                await asyncio.to_thread(parser.write, bytes(pending))
                pending.clear()
        await asyncio.to_thread(parser.write, bytes(pending))
    except FormParserError as error:
        raise _malformed(first_line(error)) from None
    finally:
        parts.stream.close()
    if not parts.closed:
        raise _malformed("it ends before its last boundary")
    return parts.form


class _Parts:
    def __init__(self, scratch: Path, limits: Limits, files: Files) -> None:
        self._roles, self._if_twice = files.roles, files.if_twice
        self._scratch, self._field_bytes_left = scratch, limits.body_bytes
        self._disposition: dict[bytes, bytes] = {}
        self._name, self._count = "", 0
        self.form, self.closed = Form(), False
        self.header, self.value = bytearray(), bytearray()
        self.stream: BinaryIO = BytesIO()

    def end_header(self) -> None:
        if self.header.lower() == b"content-disposition":
            self._disposition = parse_options_header(bytes(self.value))[1]
        self.header.clear()
        self.value.clear()

    def begin(self) -> None:
        self._count += 1
        if self._count > MOST_PARTS:
            raise TooLargeError(f"the form has more than {MOST_PARTS:,} parts; give a list as JSON")
        name = self._name = self._disposition.get(b"name", b"").decode(errors="replace")
        file_name, self._disposition = self._disposition.get(b"filename"), {}
        if name not in self._roles:
            if file_name:
                roles = " or ".join(", ".join(self._roles).rsplit(", ", 1))
                raise InvalidRequestError(
                    f"a file is sent as {roles}, not as {quote(name)}", param=name
                )
            self.stream = BytesIO()
            return
        if file_name is None:
            raise InvalidRequestError(
                f"{name} should be a file; with curl, write {name}=@PATH", param=name
            )
        if name in self.form.files:
            raise InvalidRequestError(f"{name} is sent twice; {self._if_twice}", param=name)
        self.form.files[name] = File(
            self._scratch / name, file_name.decode(errors="replace") or name
        )
        self.stream = self.form.files[name].path.open("wb")

    def write(self, data: bytes) -> None:
        if self._name not in self._roles:
            self._field_bytes_left -= len(data)
            if self._field_bytes_left < 0:
                raise TooLargeError(
                    "the form's fields are larger than limits.body_bytes", code="body_too_large"
                )
        self.stream.write(data)

    def end(self) -> None:
        name = self._name
        with self.stream as stream:
            if name not in self._roles:
                stream.seek(0)
                try:
                    self.form.fields.setdefault(name, []).append(stream.read().decode())
                except UnicodeDecodeError:
                    raise InvalidRequestError(
                        f"the field {quote(name)} is not UTF-8", param=name
                    ) from None
            elif not stream.tell() and self.form.files[name].name == name:
                del self.form.files[name]  # A browser's file input that was left empty.

    def close(self) -> None:
        self.closed = True


def _malformed(fault: str) -> InvalidRequestError:
    return InvalidRequestError(
        f"the body is not a valid multipart form: {fault}", code="invalid_form"
    )
