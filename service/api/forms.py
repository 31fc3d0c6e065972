"""Read fields however they are sent: as JSON, in the query, or in either kind of form."""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import parse_qs

from fastapi import Request
from pydantic import BaseModel, ValidationError

from attendant.core.errors import InvalidRequestError, TooLargeError, quote
from attendant.core.validation import explain, field_path, first_fault
from attendant.graphs.readers.files import File
from attendant.service.api.body import whole_body
from attendant.service.api.json_body import VALUES_BESIDE_TEXTS, parse_json
from attendant.service.api.multipart import Files, read_multipart
from attendant.service.api.state import limits_of
from attendant.service.config.schema import Limits
from attendant.service.store.scratch import Scratch

_ONE_FILE = Files(("file",), "document_bytes", "send one file at a time")
_ENCODED_CHARACTER = 12
"""The most bytes that one takes in a form. Decoding a form takes far more memory than JSON."""

Body = TypeVar("Body", bound=BaseModel)


@dataclass(frozen=True)
class Sent:
    values: Mapping[str, object]
    file: File | None = None

    def required_file(self) -> File:
        if self.file is None:
            raise InvalidRequestError(
                "file is required, in a multipart form; with curl, write -F file=@PATH",
                param="file",
            )
        return self.file

    def validated(self, schema: type[Body]) -> Body:
        """Not strictly, since a form's values are all text."""
        try:
            values = {name: value for name, value in self.values.items() if value is not None}
            return schema.model_validate(values, strict=False)
        except ValidationError as error:
            fault = first_fault(error.errors(include_input=False))
            message = explain(fault, list(schema.model_fields))
            raise InvalidRequestError(message, param=field_path(fault["loc"])) from None


@asynccontextmanager
async def sent(request: Request, texts: Collection[str] = ()) -> AsyncIterator[Sent]:
    """Only `texts` may repeat, or be empty. The file lasts until the block ends."""
    limits, query, scratch = limits_of(request), request.query_params, Scratch()
    fields = {name: query.getlist(name) for name in query}
    try:
        if request.headers.get("content-type", "").lower().startswith("multipart/"):
            form = await read_multipart(request, scratch.path, limits, _ONE_FILE)
            yield Sent(_single(fields | form.fields, texts), form.files.get("file"))
            return
        body = await whole_body(request, limits)
        is_json = "json" in request.headers.get("content-type", "").lower()
        if not (body and is_json) and not body[:64].lstrip().startswith((b"{", b"[")):
            yield Sent(_single(fields | await asyncio.to_thread(_decoded, body, limits), texts))
        elif isinstance(parsed := await asyncio.to_thread(parse_json, body, limits), dict):
            yield Sent(_single(fields, texts) | parsed)
        else:
            raise InvalidRequestError("the body should be a JSON object, or a form")
    finally:
        await scratch.remove()


def check_repeats(fields: Mapping[str, list[str]], lists: Collection[str]) -> None:
    for name, values in fields.items():
        if len(values) > 1 and name not in lists:
            raise InvalidRequestError(
                f"the field {quote(name)} is given more than once", param=name
            )


def _decoded(body: bytearray, limits: Limits) -> dict[str, list[str]]:
    most = limits.texts + VALUES_BESIDE_TEXTS
    if body.count(b"&") > most or len(body) > _ENCODED_CHARACTER * (limits.characters + most):
        raise TooLargeError(
            f"a request takes at most {limits.texts:,} texts and {limits.characters:,} characters",
            code="body_too_large",
        )
    try:
        return parse_qs(body.decode(), keep_blank_values=True, errors="strict")
    except UnicodeDecodeError:
        raise InvalidRequestError("the form is not UTF-8") from None


def _single(fields: Mapping[str, list[str]], texts: Collection[str]) -> dict[str, object]:
    check_repeats(fields, texts)
    values: dict[str, object] = {}
    for name, (first, *more) in fields.items():
        if first or name in texts:
            values[name] = [first, *more] if more else first
    return values
