"""Reads a request's body within the limits, each of which is checked before the memory is spent."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np
from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect

from attendant.core.errors import BodyTimeoutError, InvalidRequestError, TooLargeError, shorten
from attendant.service.api.state import limits_of
from attendant.service.config.schema import Limits

WINDOW = 2**16
"""The most JSON that is parsed at once. A larger body goes to a thread, which takes it in parts."""
PROBED_BYTES = 2**20
"""A body's start is checked first, since checking takes five times its size in memory."""
VALUES_BESIDE_TEXTS = 10_000
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))


@dataclass(frozen=True)
class ValueLimit:
    """The most values in a JSON body, and the advice and error code for a body with more.

    A limit on bytes is not enough: once parsed, a small value takes 30 times its size.
    """

    most: int
    advice: str
    code: str


def text_value_limit(limits: Limits) -> ValueLimit:
    """The limit for a request that holds a list of texts, and little else."""
    advice = f"a request takes at most {limits.texts:,} texts"
    return ValueLimit(limits.texts + VALUES_BESIDE_TEXTS, advice, "too_many_texts")


def term_value_limit(limits: Limits) -> ValueLimit:
    """The limit for a request with a glossary or a lock, which have a value for each entry."""
    return ValueLimit(limits.characters, "send fewer entries", "body_too_large")


class JsonRoute(APIRoute):
    """A route whose body is JSON whatever its content type says: `curl -d` calls it a form.

    Its endpoint takes `body` and `request`, and is called directly. That saves the time of
    FastAPI's dependency injection, and of its second validation of the response.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        if self.body_field is None:
            return super().get_route_handler()
        schema: Any = self.body_field.field_info.annotation

        async def handle(request: Request) -> Response:
            limits = limits_of(request)
            parsed = await parse_body(await read_body(request), limits, self.value_limit(limits))
            try:
                body = schema.model_validate(parsed)
            except ValidationError as error:
                faults = error.errors(include_url=False)
                raise RequestValidationError(
                    [fault | {"loc": ("body", *fault["loc"])} for fault in faults]
                ) from None
            answer: Response | BaseModel = await self.endpoint(body=body, request=request)
            if isinstance(answer, Response):
                return answer
            return Response(answer.model_dump_json(by_alias=True), media_type="application/json")

        return handle

    def value_limit(self, limits: Limits) -> ValueLimit:
        return text_value_limit(limits)


async def stream_body(request: Request, limit_name: str) -> AsyncIterator[bytes]:
    """The body's chunks as they arrive, up to the size that the named field of `Limits` gives."""
    limits = limits_of(request)
    most = getattr(limits, limit_name)
    too_large = TooLargeError(
        f"the body is larger than the limit of {most:,} bytes (limits.{limit_name})",
        code="body_too_large",
    )
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > most:
        raise too_large
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise InvalidRequestError("the body has a Content-Encoding; send it uncompressed")
    size, chunks = 0, request.stream()
    try:
        while True:
            async with asyncio.timeout(limits.body_timeout_s):
                if not (chunk := await anext(chunks, b"")):
                    return
            if (size := size + len(chunk)) > most:
                raise too_large
            yield chunk
    except TimeoutError:
        raise BodyTimeoutError(
            f"nothing of the body came for {limits.body_timeout_s:g} s, after {size:,} bytes "
            "(limits.body_timeout_s); send it again",
            code="body_timeout",
        ) from None
    except ClientDisconnect:
        raise InvalidRequestError("the connection closed before the body's end") from None


async def read_body(request: Request) -> bytearray:
    body = bytearray()
    async for chunk in stream_body(request, "body_bytes"):
        body += chunk
    return body


async def parse_body(body: bytearray, limits: Limits, values: ValueLimit) -> object:
    """Parse JSON without holding up the event loop."""
    if len(body) <= WINDOW:
        return parse_json(body, limits, values)
    return await asyncio.to_thread(parse_json, body, limits, values)


def parse_json(body: bytes | bytearray, limits: Limits, values: ValueLimit | None = None) -> object:
    """Parse UTF-8, UTF-16 or UTF-32, and refuse repeated keys, NaN and Infinity."""
    values = values or text_value_limit(limits)
    try:
        encoding = json.detect_encoding(body)
        if len(body) > PROBED_BYTES and encoding == "utf-8":
            _check_structure(bytes(body[:PROBED_BYTES]), limits, values)
        text = body.decode(encoding)
        _check_structure(text.encode(), limits, values)
        return json.loads(
            text,
            cls=WindowedDecoder,
            object_pairs_hook=partial(_unique_keys, {}),
            parse_constant=_no_constants,
        )
    except UnicodeDecodeError as error:
        raise _invalid(f"byte {error.start} is not {error.encoding}; send UTF-8") from None
    except json.JSONDecodeError as error:
        raise _invalid(str(error) if body.strip() else "it is empty") from None
    except RecursionError:
        raise InvalidRequestError("the body is nested too deeply", code="json_too_deep") from None
    except ValueError:
        raise _invalid("a number has too many digits") from None


# The standard library does the parsing. It, jiter and pydantic-core all hold the GIL for a whole
# document, which stops the event loop and the engines for a second on 25 MB, and none can limit
# the number of values before it has built them. This class and `_check_structure` add those two.
class WindowedDecoder(json.JSONDecoder):
    """Decodes one JSON text, and lets other threads run by giving the C scanner a window at a time.

    An array or object that does not end in the window is walked by the library's Python code.
    """

    scan_once: Callable[[str, int], tuple[Any, int]]

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._scan_whole, self.scan_once = self.scan_once, self._scan
        self._window, self._start = "", -1
        self._keys: dict[str, str] = {}

    def _scan(self, text: str, at: int) -> tuple[Any, int]:
        if len(text) <= WINDOW or not text.startswith(("[", "{"), at):
            return self._scan_whole(text, at)
        while True:
            with suppress(json.JSONDecodeError, StopIteration):
                value, end = self._scan_whole(self._window, at - self._start)
                return value, self._start + end
            if self._start == at:
                break
            self._window, self._start = text[at : at + WINDOW], at
        walkers: Any = json.decoder
        found: tuple[Any, int] = (
            walkers.JSONArray((text, at + 1), self._scan)
            if text[at] == "["
            else walkers.JSONObject(
                (text, at + 1), self.strict, self._scan, None, self.object_pairs_hook, self._keys
            )
        )
        return found


def _check_structure(data: bytes, limits: Limits, values: ValueLimit) -> None:
    """Check the depth and the number of values, from the brackets and commas outside strings."""
    if len(data) <= values.most and data.count(b"[") + data.count(b"{") <= limits.json_depth:
        return
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NOT_STRUCTURE), np.uint8)
    quotes = marks == ord('"')
    marks = marks[~(np.logical_xor.accumulate(quotes) | quotes)]

    # Each value accounts for at most three marks, so this prefix decides one limit or the other.
    head = marks[: 3 * values.most + limits.json_depth + 1]
    opens, closes = np.isin(head, list(b"[{")), np.isin(head, list(b"]}"))
    if np.max((opens.view(np.int8) - closes).cumsum(dtype=np.int32), initial=0) > limits.json_depth:
        raise InvalidRequestError(
            f"the body is nested more than {limits.json_depth} levels deep", code="json_too_deep"
        )
    if len(marks) > len(head) or np.count_nonzero(head == ord(",")) > values.most:
        raise TooLargeError(
            f"the body holds more than {values.most:,} values; {values.advice}", code=values.code
        )


def _unique_keys(seen: dict[str, str], pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Build an object. `seen` interns its keys, so a million objects share one copy of each."""
    fields: dict[str, object] = {}
    for key, value in pairs:
        if key in fields:
            raise _invalid(f"the key {shorten(key)!r} is repeated")
        fields[seen.setdefault(key, key)] = value
    return fields


def _no_constants(name: str) -> NoReturn:
    raise _invalid(f"{name} is not a number in JSON")


def _invalid(fault: str) -> InvalidRequestError:
    return InvalidRequestError(f"the body is not valid JSON: {fault}", code="invalid_json")
