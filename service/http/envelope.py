"""What every request gets: a deadline, an answer to any exception, and a count."""

import asyncio
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from attendant.service.errors import DeadlineError
from attendant.service.http.errors import error_response
from attendant.service.http.state import Services

CLIENT_LEFT = 499
WHILE_DRAINING = ("/health/live", "/metrics")
GRACE_S = 1.0
"""The engine enforces the deadline first, so that a stream can still end with an error event."""


class Envelope:
    def __init__(self, app: ASGIApp, services: Services) -> None:
        self._app = app
        self._services = services

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        services, started = self._services, time.monotonic()
        scope["attendant.deadline"] = started + services.limits.deadline_s
        status: int | None = None

        async def watched_send(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            with services.traffic.request(while_draining=scope["path"] in WHILE_DRAINING):
                async with asyncio.timeout(services.limits.deadline_s + GRACE_S):
                    await self._app(scope, receive, watched_send)
        except Exception as failure:
            if status is not None:
                raise
            late = isinstance(failure, TimeoutError)
            await error_response(DeadlineError() if late else failure)(scope, receive, watched_send)
        finally:
            route = getattr(scope.get("route"), "path", "other")
            services.metrics.requests.labels(route, status or CLIENT_LEFT).inc()
            services.metrics.request_seconds.labels(route).observe(time.monotonic() - started)
