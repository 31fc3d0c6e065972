"""Merges a request's fields from its query and its body: JSON, or either kind of HTML form."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from urllib.parse import parse_qs

from fastapi import Request
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from python_multipart import multipart
from python_multipart.exceptions import FileError, FormParserError

from attendant.core.errors import InvalidRequestError, TooLargeError, first_line, quote
from attendant.core.validation import explain, field_path, first_fault
from attendant.graphs.readers.files import File
from attendant.service.api.json_body import (
    VALUES_BESIDE_TEXTS,
    ValueLimit,
    parse_body,
    parse_json,
    read_body,
    stream_body,
    text_value_limit,
)
from attendant.service.api.state import limits_of
from attendant.service.config.schema import Limits
from attendant.service.store.scratch import Scratch

MAX_PARTS = 10_000
MAX_FILES = 50
FLUSH_BYTES = 2**20
MAX_ENCODED_CHARACTER_BYTES = 12
"""In a URL-encoded form, which takes far more memory to decode than JSON of the same size."""

Schema = TypeVar("Schema", bound=BaseModel)
Explainer = Callable[[ErrorDetails, Collection[str]], str]


@dataclass(frozen=True)
class FormSpec:
    """The files that a route takes, and how it reads those fields that arrive as text."""

    files: Sequence[str] = ("file",)
    repeated_files: Collection[str] = ()
    """Those that may be sent more than once."""
    repeated_file_advice: str = "send one file at a time"
    size_limit: str = "document_bytes"
    """The field of `Limits` that bounds a multipart body."""
    value_limit: Callable[[Limits], ValueLimit] = text_value_limit
    list_fields: Collection[str] = ()
    """Each may be repeated, or hold a JSON array, or items with commas between them."""
    json_fields: Collection[str] = ()
    """Each is parsed as JSON if it starts with a bracket."""
    urlencoded: bool = True
    """If false, a body that is not multipart has to be JSON."""


ONE_FILE = FormSpec()


@dataclass(frozen=True)
class Form:
    """A request's fields and uploaded files, by name. The files lie in `scratch`."""

    values: Mapping[str, object]
    files: Mapping[str, Sequence[File]]
    scratch: Scratch

    def required_file(self, name: str = "file") -> File:
        if name not in self.files:
            raise InvalidRequestError(
                f"{name} is required, in a multipart form; with curl, write -F {name}=@PATH",
                param=name,
            )
        return self.files[name][0]

    def validated(self, schema: type[Schema]) -> Schema:
        return validate_fields(schema, self.values)


@asynccontextmanager
async def request_form(
    request: Request, texts: Collection[str] = (), spec: FormSpec = ONE_FILE
) -> AsyncIterator[Form]:
    """Read a request's fields and files. The files are deleted when the block ends.

    The body's fields override the query's. An empty field counts as left out, except those named
    in `texts`, which may also be repeated.
    """
    limits, query, scratch = limits_of(request), request.query_params, Scratch()
    content_type = request.headers.get("content-type", "").lower()
    fields = {name: query.getlist(name) for name in query}
    try:
        if content_type.startswith("multipart/"):
            form = _MultipartReader(scratch.path, limits, spec)
            await form.read(request)
            values = await asyncio.to_thread(
                _parse_fields, fields | form.fields, texts, spec, limits
            )
            yield Form(values, form.files, scratch)
            return
        body = await read_body(request)
        is_json = (body and "json" in content_type) or body[:64].lstrip().startswith((b"{", b"["))
        if spec.urlencoded and not is_json:
            fields |= await asyncio.to_thread(_decode_urlencoded, body, limits)
            parsed: object = {}
        else:
            parsed = await parse_body(body, limits, spec.value_limit(limits))
        del body  # Or it would stay in memory for the length of the block.
        if not isinstance(parsed, dict):
            kind = "form" if spec.urlencoded else "multipart form"
            raise InvalidRequestError(f"the body should be a JSON object, or a {kind}")
        yield Form(_parse_fields(fields, texts, spec, limits) | parsed, {}, scratch)
    finally:
        await scratch.remove()


def validate_fields(
    schema: type[Schema], values: Mapping[str, object], explain: Explainer = explain
) -> Schema:
    """Validate in pydantic's lax mode, since a form's values are all text. Nulls are dropped."""
    known = [info.alias or name for name, info in schema.model_fields.items()]
    given = {
        name: value for name, value in values.items() if value is not None or name not in known
    }
    try:
        return schema.model_validate(given, strict=False)
    except ValidationError as error:
        fault = first_fault(error.errors(include_input=False))
        # A tagged union puts its tag, such as "<graph>", into the path below the top level.
        path = fault["loc"]
        fault["loc"] = (*path[:1], *(part for part in path[1:] if not str(part).startswith("<")))
        raise InvalidRequestError(explain(fault, known), param=field_path(fault["loc"])) from None


def parse_json_field(name: str, text: str, limits: Limits, spec: FormSpec = ONE_FILE) -> object:
    """Parse the JSON in one field of a form. An error names the field."""
    try:
        return parse_json(text.encode(errors="surrogatepass"), limits, spec.value_limit(limits))
    except InvalidRequestError as error:
        raise InvalidRequestError(str(error).replace("the body", name, 1), param=name) from None


def _parse_fields(
    fields: Mapping[str, list[str]], texts: Collection[str], spec: FormSpec, limits: Limits
) -> dict[str, object]:
    """Turn the strings that were sent for each field into its value."""
    values: dict[str, object] = {}
    for name, (text, *more) in fields.items():
        is_list = name in spec.list_fields
        if more and not (is_list or name in texts):
            raise InvalidRequestError(
                f"the field {quote(name)} is given more than once", param=name
            )
        if more:
            values[name] = [text, *more]
        elif (is_list or name in spec.json_fields) and text.lstrip().startswith(("[", "{")):
            values[name] = parse_json_field(name, text, limits, spec)
        elif text or name in texts:
            values[name] = [item.strip() for item in text.split(",")] if is_list else text
    return values


def _decode_urlencoded(body: bytearray, limits: Limits) -> dict[str, list[str]]:
    most_fields = limits.texts + VALUES_BESIDE_TEXTS
    most_bytes = MAX_ENCODED_CHARACTER_BYTES * (limits.characters + most_fields)
    if body.count(b"&") > most_fields or len(body) > most_bytes:
        raise TooLargeError(
            f"a request takes at most {limits.texts:,} texts and {limits.characters:,} characters",
            code="body_too_large",
        )
    try:
        return parse_qs(body.decode(), keep_blank_values=True, errors="strict")
    except UnicodeDecodeError:
        raise InvalidRequestError("the form is not UTF-8") from None


class _MultipartReader:
    """Collects what python-multipart parses from one body: fields in memory, files in `folder`."""

    def __init__(self, folder: Path, limits: Limits, spec: FormSpec) -> None:
        self.fields: dict[str, list[str]] = {}
        self.files: dict[str, list[File]] = {}
        self._folder, self._spec = folder, spec
        self._parts_left, self._field_bytes_left = MAX_PARTS, limits.body_bytes
        self._has_ended = False

    async def read(self, request: Request) -> None:
        _, options = multipart.parse_options_header(request.headers["content-type"])
        if not (boundary := options.get(b"boundary")):
            raise _malformed("its content type names no boundary")
        config = {
            "UPLOAD_DIR": str(self._folder),
            "UPLOAD_DELETE_TMP": False,
            "MAX_FIELD_SIZE": self._field_bytes_left,
        }
        callbacks = self._on_field, self._on_file, self._on_end
        try:
            await self._feed(
                multipart.FormParser("multipart/form-data", *callbacks, boundary, config=config),
                stream_body(request, self._spec.size_limit),
            )
        except FileError:
            raise
        except FormParserError as error:
            is_too_large = str(error).startswith("Field exceeded")
            raise _fields_too_large() if is_too_large else _malformed(first_line(error)) from None
        if not self._has_ended:
            raise _malformed("it ends before its last boundary")

    async def _feed(self, parser: multipart.FormParser, chunks: AsyncIterator[bytes]) -> None:
        """Give the parser the body in a thread, since it writes to disk."""
        pending = bytearray()
        try:
            async for chunk in chunks:
                pending += chunk
                if len(pending) >= FLUSH_BYTES:
                    await asyncio.to_thread(parser.write, bytes(pending))
                    pending.clear()
            await asyncio.to_thread(parser.write, bytes(pending))
        finally:
            parser.parser = None  # Breaks a reference cycle that keeps an unfinished file open.

    def _on_field(self, field: multipart.Field) -> None:
        if (name := self._count_part(field)) in self._spec.files:
            if not field.value:  # How Swagger UI sends a file input that was left empty.
                return
            raise InvalidRequestError(
                f"{name} should be a file; with curl, write {name}=@PATH", param=name
            )
        self._add_field(name, field.value or b"")

    def _on_file(self, file: multipart.File) -> None:
        name, file_name = self._count_part(file), (file.file_name or b"").decode(errors="replace")
        if name not in self._spec.files:
            if file_name:
                known = " or ".join(", ".join(self._spec.files).rsplit(", ", 1))
                raise InvalidRequestError(
                    f"a file is sent as {known}, not as {quote(name)}", param=name
                )
            # Some clients give every field an empty file name.
            file.file_object.seek(0)
            self._add_field(name, file.file_object.read(self._field_bytes_left + 1))
        elif name in self.files and name not in self._spec.repeated_files:
            advice = self._spec.repeated_file_advice
            raise InvalidRequestError(f"{name} is sent twice; {advice}", param=name)
        elif file_name or file.size:  # Or it is a browser's file input that was left empty.
            if file.in_memory:
                file.flush_to_disk()
            if len(files := self.files.setdefault(name, [])) == MAX_FILES:
                raise TooLargeError(f"a request takes at most {MAX_FILES} files as {name}")
            path = Path(file.file_object.name).rename(self._folder / f"{name}-{len(files)}")
            files.append(File(path, file_name or name))
        file.close()

    def _on_end(self) -> None:
        self._has_ended = True

    def _count_part(self, part: multipart.Field | multipart.File) -> str:
        """Count the part against the limit, and return its name."""
        self._parts_left -= 1
        if self._parts_left < 0:
            raise TooLargeError(f"the form has more than {MAX_PARTS:,} parts; give a list as JSON")
        return (part.field_name or b"").decode(errors="replace")

    def _add_field(self, name: str, value: bytes) -> None:
        self._field_bytes_left -= len(value)
        if self._field_bytes_left < 0:
            raise _fields_too_large()
        try:
            self.fields.setdefault(name, []).append(value.decode())
        except UnicodeDecodeError:
            raise InvalidRequestError(f"the field {quote(name)} is not UTF-8", param=name) from None


def _fields_too_large() -> TooLargeError:
    message = "the form's fields are larger than limits.body_bytes"
    return TooLargeError(message, code="body_too_large")


def _malformed(fault: str) -> InvalidRequestError:
    message = f"the body is not a valid multipart form: {fault}"
    return InvalidRequestError(message, code="invalid_form")
