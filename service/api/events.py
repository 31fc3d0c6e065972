"""Streams a response as server-sent events."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from pydantic import BaseModel
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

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
                yield _line(event)
                event = await anext(self._events, None)
        except Exception as failure:
            self._error = describe(failure)[1]
            yield _line(self._error)
        else:
            yield "data: [DONE]\n\n"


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
