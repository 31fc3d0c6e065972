"""Drops the request headers that would change Ray Serve's routing or timeouts, or make it fail.

This runs in front of Serve's own request handling, which gives every response its `X-Request-ID`,
and answers 500 if the client's is not UTF-8.
"""

import re

from starlette.middleware import Middleware
from starlette.types import ASGIApp, Receive, Scope, Send

_SERVE_HEADERS = re.compile(
    rb"x[-_](request[-_](timeout[-_]seconds|disconnect[-_]disabled)|session[-_]id)|serve[-_].*"
)
_REQUEST_ID = re.compile(rb"[!-~]{1,200}")


class HeaderFilter:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if "headers" in scope:
            scope["headers"] = [header for header in scope["headers"] if _passes(*header)]
        await self._app(scope, receive, send)


def _passes(name: bytes, value: bytes) -> bool:
    if name == b"x-request-id":
        return _REQUEST_ID.fullmatch(value) is not None
    return _SERVE_HEADERS.fullmatch(name) is None


def middlewares() -> list[Middleware]:
    """Serve's proxy imports this by the name that `quiet_ray` gives it."""
    return [Middleware(HeaderFilter)]
