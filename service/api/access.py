"""Who a request is from, and whether they may make it now."""

import math
import time
from dataclasses import dataclass

from starlette.types import Scope

from attendant.core.concurrency import current_tenant
from attendant.core.errors import RateLimitError, UnauthorizedError
from attendant.service.api.dialects import dialect_of
from attendant.service.config.keys import DEFAULT_TENANT, METRICS_KEY, Keys

OPEN_PATHS = frozenset({"/", "/docs", "/openapi.json", "/health/live", "/health/ready"}) | {
    "/languages",
    "/frontend/settings",
    "/download_file/{name}",
}
MINUTE_S = 60
BEARER_ADVICE = "send one as 'Authorization: Bearer KEY'"


@dataclass
class _Bucket:
    requests: float
    filled: float


class Access:
    """A tenant may spend a minute's requests at once, and gets them back evenly."""

    def __init__(self, keys: Keys, requests_per_minute: int | None = None) -> None:
        self.keys = keys
        self._rate = requests_per_minute
        self._buckets: dict[str, _Bucket] = {}

    def identify(self, scope: Scope) -> str:
        """The request's tenant. Nothing of its body has been read yet."""
        if _is_open(scope["path"]):
            return DEFAULT_TENANT
        key = _bearer(scope)
        if scope["path"] == "/metrics":
            if not self.keys.opens_metrics(key):
                raise UnauthorizedError(
                    f"/metrics needs the header 'Authorization: Bearer KEY', with {METRICS_KEY}",
                    code="invalid_api_key",
                )
            return DEFAULT_TENANT
        dialect = dialect_of(scope["path"])
        return self.tenant_with(key, dialect.key_advice if dialect else BEARER_ADVICE)

    def waits_for_body(self, scope: Scope) -> bool:
        """Whether the key has to be among the fields, so that the route checks it."""
        if not self.keys.tenants or _is_open(scope["path"]) or _bearer(scope):
            return False
        return dialect_of(scope["path"]) is not None

    def tenant_with(self, key: bytes, advice: str) -> str:
        if (tenant := self.keys.tenant_of(key)) is None:
            fault = "the API key is not valid" if key else "the request has no API key"
            raise UnauthorizedError(f"{fault}; {advice}", code="invalid_api_key")
        return tenant

    def admit(self, tenant: str, path: str) -> None:
        """From here on, the request counts against its tenant's rate, and its share of limits."""
        current_tenant.set(tenant if self.keys.are_shared else None)
        if (rate := self._rate) is None or _is_open(path) or path == "/metrics":
            return
        now = time.monotonic()
        bucket = self._buckets.setdefault(tenant, _Bucket(rate, now))
        bucket.requests = min(bucket.requests + (now - bucket.filled) * rate / MINUTE_S, rate)
        bucket.filled = now
        if bucket.requests < 1:
            raise RateLimitError(rate, math.ceil((1 - bucket.requests) * MINUTE_S / rate))
        bucket.requests -= 1


def _is_open(path: str) -> bool:
    return path in OPEN_PATHS or path.startswith(("/download_file/", "/playground/"))


def _bearer(scope: Scope) -> bytes:
    header: bytes = dict(scope["headers"]).get(b"authorization", b"")
    scheme, _, key = header.partition(b" ")
    return key.strip() if scheme.lower() in (b"bearer", b"deepl-auth-key") else b""
