"""Read a JSON body within the limits, each checked before the memory is spent."""

import asyncio
import json
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np
from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError

from attendant.core.errors import InvalidRequestError, TooLargeError, shorten
from attendant.service.api.body import whole_body
from attendant.service.api.json_decoder import YieldingDecoder
from attendant.service.api.state import limits_of
from attendant.service.config.schema import Limits

INLINE_BYTES = 65536
PROBED_BYTES = 2**20
"""Measuring a body takes five times its size, and most that fail do so this early."""
VALUES_BESIDE_TEXTS = 10_000
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))


@dataclass(frozen=True)
class ValueLimit:
    """A small value costs 30 times its bytes once parsed, so their number has a limit as well."""

    most: int
    way_out: str
    code: str


class JsonRoute(APIRoute):
    """A route whose body is JSON whatever its content type says: `curl -d` calls it a form.

    Its endpoint takes `body` and `request`, and is called directly. That spares FastAPI's
    solving of dependencies, and its second check of the answer.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        if self.body_field is None:
            return super().get_route_handler()
        schema: Any = self.body_field.field_info.annotation

        async def handle(request: Request) -> Response:
            parsed = await read_json(request, self.value_limit(limits_of(request)))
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

    def value_limit(self, limits: Limits) -> ValueLimit | None:
        return None


async def read_json(request: Request, values: ValueLimit | None = None) -> object:
    limits = limits_of(request)
    body = await whole_body(request, limits)
    if len(body) <= INLINE_BYTES:
        return parse_json(body, limits, values)
    return await asyncio.to_thread(parse_json, body, limits, values)


def parse_json(body: bytes | bytearray, limits: Limits, values: ValueLimit | None = None) -> object:
    """By default the body may hold as many values as a request of texts needs."""
    values = values or ValueLimit(
        limits.texts + VALUES_BESIDE_TEXTS,
        f"a request takes at most {limits.texts:,} texts",
        "too_many_texts",
    )
    try:
        encoding = json.detect_encoding(body)
        if len(body) > PROBED_BYTES and encoding == "utf-8":
            _check_structure(bytes(body[:PROBED_BYTES]), limits, values)
        text = body.decode(encoding)
        _check_structure(text.encode(), limits, values)
        return json.loads(
            text,
            cls=YieldingDecoder,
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


def _check_structure(data: bytes, limits: Limits, values: ValueLimit) -> None:
    """Measure the depth and count the values without parsing: drop all but the structure."""
    most_values = values.most
    if len(data) <= most_values and data.count(b"[") + data.count(b"{") <= limits.json_depth:
        return
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NOT_STRUCTURE), np.uint8)
    quotes = marks == ord('"')
    marks = marks[~(np.logical_xor.accumulate(quotes) | quotes)]

    # Each value accounts for at most three marks, so this prefix decides one limit or the other.
    head = marks[: 3 * most_values + limits.json_depth + 1]
    opens, closes = np.isin(head, list(b"[{")), np.isin(head, list(b"]}"))
    if np.max((opens.view(np.int8) - closes).cumsum(dtype=np.int32), initial=0) > limits.json_depth:
        raise InvalidRequestError(
            f"the body is nested more than {limits.json_depth} levels deep", code="json_too_deep"
        )
    if len(marks) > len(head) or np.count_nonzero(head == ord(",")) > most_values:
        raise TooLargeError(
            f"the body holds more than {most_values:,} values; {values.way_out}", code=values.code
        )


def _unique_keys(seen: dict[str, str], pairs: list[tuple[str, object]]) -> dict[str, object]:
    """With `seen`, a million objects share one copy of each key."""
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
