"""What happens to every request before its route runs, and after.

Before: checks of its origin, its API key and its tenant's rate limit, and the start of its
deadline. After: an error response for any exception, the metrics, and a line in the log.
"""

import asyncio
import logging
import math
import re
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from attendant.core.concurrency import current_tenant
from attendant.core.errors import (
    DeadlineError,
    ForbiddenError,
    RateLimitError,
    UnauthorizedError,
    UnavailableError,
    quote,
)
from attendant.core.logs import request_id
from attendant.core.metrics import Metrics
from attendant.service.api.errors import ERROR_KEY, describe, dialect_of, error_response
from attendant.service.config.keys import DEFAULT_TENANT, METRICS_KEY, Keys
from attendant.service.config.schema import Config

logger = logging.getLogger(__name__)

DEADLINE = "attendant.deadline"
TENANT = "attendant.tenant"
OPEN_PATHS = {
    *("/", "/docs", "/openapi.json", "/health/live", "/health/ready"),
    *("/languages", "/frontend/settings", "/health", "/download_file/{name}"),
}
"""The routes that need no API key."""
SERVED_WHILE_DRAINING = ("/health/live", "/metrics")
PROBES = (*SERVED_WHILE_DRAINING, "/health/ready", "/health")
BUSY_PATHS = {
    **dict.fromkeys(("/v1/translate", "/v2/translate", "/translate"), "translation"),
    **dict.fromkeys(("/v1/chat/completions", "/v1/responses"), "chat"),
    "/v1/completions": "completion",
    "/v1/embeddings": "embedding",
}
"""The task of each route that may be flooded. Its refusal then costs no routing and no parsing."""
CLIENT_CLOSED_REQUEST = 499
GRACE_S = 1.0
"""The engine enforces the deadline first, so that a stream can still end with an error event."""
MINUTE_S = 60
BEARER_ADVICE = "send one as 'Authorization: Bearer KEY'"
_LOCAL_OR_ADDRESS = re.compile(r"(.+\.)?localhost|\d+(\.\d+){3}|\[.+\]|")
"""Hosts that DNS cannot redirect. The empty one comes only from clients that are not browsers."""


@dataclass
class _TokenBucket:
    tokens: float
    filled_at: float


class AccessControl:
    """Finds a request's tenant from its API key, and limits each tenant's rate."""

    def __init__(self, keys: Keys, requests_per_minute: int | None) -> None:
        self.keys = keys
        self._rate = requests_per_minute
        self._buckets: dict[str, _TokenBucket] = {}

    def authenticate(self, scope: Scope) -> str | None:
        """The request's tenant, or None if its key may be in its body, which the route checks."""
        path, key = scope["path"], _bearer(scope)
        if path == "/metrics":
            if self.keys.opens_metrics(key):
                return DEFAULT_TENANT
            raise UnauthorizedError(
                f"/metrics needs the header 'Authorization: Bearer KEY', with {METRICS_KEY}",
                code="invalid_api_key",
            )
        if not self.keys.tenants or _is_open(path):
            return DEFAULT_TENANT
        if dialect := dialect_of(path):
            return self.tenant_with(key, dialect.key_advice) if key else None
        return self.tenant_with(key, BEARER_ADVICE)

    def tenant_with(self, key: bytes, advice: str) -> str:
        """The tenant that has this key. If none has, raises a 401 whose message gives `advice`."""
        if (tenant := self.keys.tenant_of(key)) is None:
            fault = "the API key is not valid" if key else "the request has no API key"
            raise UnauthorizedError(f"{fault}; {advice}", code="invalid_api_key")
        return tenant

    def admit(self, tenant: str, path: str) -> None:
        """Count the request against its tenant's rate limit and share of the concurrency limits."""
        current_tenant.set(tenant if self.keys.is_multi_tenant else None)
        if (rate := self._rate) is None or _is_open(path) or path == "/metrics":
            return
        now = time.monotonic()
        bucket = self._buckets.setdefault(tenant, _TokenBucket(rate, now))
        bucket.tokens = min(bucket.tokens + (now - bucket.filled_at) * rate / MINUTE_S, rate)
        bucket.filled_at = now
        if bucket.tokens < 1:
            raise RateLimitError(rate, math.ceil((1 - bucket.tokens) * MINUTE_S / rate))
        bucket.tokens -= 1


class InFlightRequests:
    """Counts a replica's running requests, for autoscaling and for a graceful shutdown."""

    def __init__(self) -> None:
        self._count = self._peak = 0
        self.is_draining = False

    @contextmanager
    def track(self) -> Iterator[None]:
        self._count += 1
        self._peak = max(self._peak, self._count)
        try:
            yield
        finally:
            self._count -= 1

    def load(self) -> int:
        """The requests in flight; 1 if there are none, but were some since the last call."""
        was_busy, self._peak = self._peak > 0, self._count
        return max(self._count, was_busy)

    async def drain(self) -> None:
        """Have the middleware refuse new requests, and return when the others are answered."""
        self.is_draining = True
        while self._count:  # noqa: ASYNC110 - once in a server's life.
            await asyncio.sleep(0.05)


class Deadline:
    """When a request times out, and the timeout that then cancels its route."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self.at = seconds, time.monotonic() + seconds
        self.timeout = asyncio.timeout(seconds + GRACE_S)

    def restart(self) -> None:
        if not self.timeout.expired():
            self.at = time.monotonic() + self._seconds
            self.timeout.reschedule(asyncio.get_running_loop().time() + self._seconds + GRACE_S)


@dataclass
class RequestMiddleware:
    app: ASGIApp
    config: Config
    access: AccessControl
    in_flight: InFlightRequests
    metrics: Metrics
    check_capacity: Callable[[str], None]
    """Raises if all models for a task are full."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        started = time.monotonic()
        scope[DEADLINE] = deadline = Deadline(self.config.limits.deadline_s)
        status: int | None = None

        async def watched_send(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            self._admit(scope)
            with self.in_flight.track():
                async with deadline.timeout:
                    await self.app(scope, receive, watched_send)
        except Exception as failure:
            error = DeadlineError() if isinstance(failure, TimeoutError) else failure
            if status is not None:  # The status is sent, so only a cut connection shows the error.
                scope[ERROR_KEY] = describe(error)[1].error
                raise ConnectionAbortedError("the answer broke off") from None
            await error_response(error)(scope, receive, watched_send)
        finally:
            self._record(scope, status or CLIENT_CLOSED_REQUEST, time.monotonic() - started)

    def _admit(self, scope: Scope) -> None:
        """Raise if the request may not run. Nothing of its body has been read yet."""
        headers = Headers(scope=scope)
        request_id.set(headers.get("x-request-id"))
        current_tenant.set(None)
        if not self.access.keys.tenants:
            _check_host(headers, [*self.config.allowed_hosts, self.config.host.lower()])
        _check_origin(headers, self.config.cors_origins)
        if (tenant := self.access.authenticate(scope)) is not None:
            scope[TENANT] = tenant
            self.access.admit(tenant, scope["path"])
        if self.in_flight.is_draining and scope["path"] not in SERVED_WHILE_DRAINING:
            raise UnavailableError("the server is stopping; try again shortly", code="draining")
        if tenant is not None and (task := BUSY_PATHS.get(scope["path"])):
            self.check_capacity(task)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        """Count and log the request, by its route's pattern: a path may hold a user's text."""
        unrouted = scope["path"] if scope["path"] in BUSY_PATHS else "other"
        route = getattr(scope.get("route"), "path_format", unrouted)
        self.metrics.requests.labels(route, status).inc()
        self.metrics.request_seconds.labels(route).observe(seconds)
        if (error := scope.get(ERROR_KEY)) and scope["path"] not in PROBES:
            self.metrics.errors.labels(error.type, error.code or "").inc()
        if status == 200 and route in PROBES:
            return
        fields = {
            "tenant": scope.get(TENANT),
            "method": scope["method"],
            "route": route,
            "status": status,
            "ms": round(seconds * 1000, 1),
            "error": error and (error.code or error.type),
        }
        logger.info("request", extra={"fields": fields})


def _check_host(headers: Headers, allowed: Collection[str]) -> None:
    """Guard against DNS rebinding, by which another site's own name can lead to this server."""
    name = re.sub(r"\.?(:\d*)?$", "", headers.get("host", "").lower())
    if not (_LOCAL_OR_ADDRESS.fullmatch(name) or any(fnmatchcase(name, each) for each in allowed)):
        raise ForbiddenError(
            f"a server without API keys does not answer to the name {quote(name)}; "
            "add it to allowed_hosts, or set ATTENDANT_API_KEYS",
            code="host_not_allowed",
        )


def _check_origin(headers: Headers, allowed: Collection[str]) -> None:
    """Refuse cross-site requests. CORS alone would not: a browser posts a form without asking."""
    if (origin := headers.get("origin")) is None or origin in allowed or "*" in allowed:
        return
    # A proxy may have rewritten Host. Only the browser sets Sec-Fetch-Site.
    site, is_own_host = (
        headers.get("sec-fetch-site"),
        origin.partition("://")[2] == headers.get("host"),
    )
    if site != "same-origin" and not (site is None and is_own_host):
        raise ForbiddenError(
            f"pages of {quote(origin)} may not call this server; add that origin to cors_origins",
            code="origin_not_allowed",
        )


def _is_open(path: str) -> bool:
    return path in OPEN_PATHS or path.startswith(("/download_file/", "/playground/"))


def _bearer(scope: Scope) -> bytes:
    header: bytes = dict(scope["headers"]).get(b"authorization", b"")
    scheme, _, key = header.partition(b" ")
    return key.strip() if scheme.lower() in (b"bearer", b"deepl-auth-key") else b""
