"""What every request gets: a check of its sender, a deadline, an answer to any fault, a count."""

import asyncio
import logging
import time

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from attendant.core.concurrency import current_tenant
from attendant.core.errors import DeadlineError
from attendant.core.logs import request_id
from attendant.service.api.errors import FAULT, describe, error_response
from attendant.service.api.origins import check_host, check_origin
from attendant.service.api.state import DEADLINE, TENANT, Services

logger = logging.getLogger(__name__)

CLIENT_LEFT = 499
WHILE_DRAINING = ("/health/live", "/metrics")
UNLOGGED = (*WHILE_DRAINING, "/health/ready")
GRACE_S = 1.0
"""The engine enforces the deadline first, so that a stream can still end with an error event."""


class RequestMiddleware:
    def __init__(self, app: ASGIApp, services: Services) -> None:
        self._app = app
        self._services = services

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        services, started = self._services, time.monotonic()
        scope[DEADLINE] = started + services.limits.deadline_s
        request_id.set(Headers(scope=scope).get("x-request-id"))
        current_tenant.set(None)
        status: int | None = None

        async def watched_send(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            if not services.access.keys.tenants:
                check_host(scope, services.allowed_hosts)
            check_origin(scope, services.cors_origins)
            if not services.access.waits_for_body(scope):
                scope[TENANT] = services.access.identify(scope)
                services.access.admit(scope[TENANT], scope["path"])
            with services.traffic.request(while_draining=scope["path"] in WHILE_DRAINING):
                async with asyncio.timeout(services.limits.deadline_s + GRACE_S):
                    await self._app(scope, receive, watched_send)
        except Exception as failure:
            fault = DeadlineError() if isinstance(failure, TimeoutError) else failure
            if status is not None:  # Only a cut connection can tell the client now.
                scope[FAULT] = describe(fault)[1].error
                raise ConnectionAbortedError("the answer broke off") from None
            await error_response(fault)(scope, receive, watched_send)
        finally:
            self._record(scope, status or CLIENT_LEFT, time.monotonic() - started)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        """By the route's pattern: a path may hold a user's text."""
        metrics, route = self._services.metrics, getattr(scope.get("route"), "path_format", "other")
        metrics.requests.labels(route, status).inc()
        metrics.request_seconds.labels(route).observe(seconds)
        if (fault := scope.get(FAULT)) and scope["path"] not in UNLOGGED:
            metrics.errors.labels(fault.type, fault.code or "").inc()
        if status == 200 and route in UNLOGGED:
            return
        fields = {
            "tenant": scope.get(TENANT),
            "method": scope["method"],
            "route": route,
            "status": status,
            "ms": round(seconds * 1000, 1),
            "error": fault and (fault.code or fault.type),
        }
        logger.info("request", extra={"fields": fields})
