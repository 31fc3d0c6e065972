"""Responses other than plain JSON: server-sent events, downloads, and warnings in a header."""

from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import aclosing
from typing import Any
from urllib.parse import quote

from fastapi import Response
from pydantic import BaseModel
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from attendant.core.warnings import ResultWarning
from attendant.service.api.errors import ERROR_KEY, FAULTS, ErrorResponse, describe


class EventStream(StreamingResponse):
    """Sends each model as an event, and then `[DONE]` or an error. It always closes `events`.

    The status waits for the first event, so a request that is refused still gets its 4xx.
    """

    media_type = "text/event-stream"

    def __init__(self, events: AsyncGenerator[BaseModel]) -> None:
        self._events = events
        self._first: BaseModel | None = None
        self._error: ErrorResponse | None = None
        super().__init__(self._lines(), headers={"Cache-Control": "no-cache"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._events):
            self._first = await anext(self._events)
            await super().__call__(scope, receive, send)
        if self._error:
            scope[ERROR_KEY] = self._error.error

    async def _lines(self) -> AsyncGenerator[str]:
        event = self._first
        try:
            while event is not None:
                yield self._format(event)
                event = await anext(self._events, None)
        except Exception as failure:
            self._error = describe(failure)[1]
        if ending := self._ending():
            yield ending

    def _format(self, event: BaseModel) -> str:
        return _line(event)

    def _ending(self) -> str:
        return _line(self._error) if self._error else "data: [DONE]\n\n"


class NamedEventStream(EventStream):
    """Names each event by its `type`. The events themselves tell of the end, or of an error."""

    def _format(self, event: BaseModel) -> str:
        return f"event: {vars(event)['type']}\n{_line(event)}"

    def _ending(self) -> str:
        return ""


WHOLE_OR_STREAMED: dict[int | str, dict[str, Any]] = {
    200: {"content": {EventStream.media_type: {}}},
    **FAULTS,
}
"""The `responses` of a route that runs a model and can stream."""


def _line(event: BaseModel) -> str:
    # Some clients split lines at these too, and JSON leaves them unescaped.
    data = event.model_dump_json()
    for character in "\x85\u2028\u2029":
        data = data.replace(character, f"\\u{ord(character):04x}")
    return f"data: {data}\n\n"


def warning_header(warnings: Iterable[ResultWarning]) -> dict[str, str]:
    """The `X-Warnings` header. It has only the codes, since a message quotes the user's text."""
    codes = ", ".join(dict.fromkeys(warning.code for warning in warnings))
    return {"X-Warnings": codes} if codes else {}


def attachment(name: str, media_type: str, data: bytes, more: Mapping[str, str] = {}) -> Response:
    """A download with `more` headers. It is sandboxed, so a user's HTML never runs as our page."""
    plain = "".join(c if c.isascii() and (c.isalnum() or c in ".-_ ") else "_" for c in name)
    headers = {
        "Content-Type": media_type,
        "Content-Disposition": f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name)}",
        "X-Content-Type-Options": "nosniff",
        "Content-Security-Policy": "sandbox",
    }
    return Response(data, headers={**headers, **more})
