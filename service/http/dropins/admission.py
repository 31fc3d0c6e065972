"""Check a key that comes among a request's fields."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

from fastapi import Request

from attendant.service.http.dropins.dialects import Dialect
from attendant.service.http.forms import Sent, sent
from attendant.service.http.state import TENANT, Services


@asynccontextmanager
async def admitted(
    request: Request, dialect: Dialect, texts: Collection[str] = ()
) -> AsyncIterator[Sent]:
    """Until this has found the tenant, a route can reach nothing but the limits."""
    async with sent(request, texts) as form:
        if TENANT not in request.scope:
            services: Services = request.app.state.services
            given = form.values.get(dialect.key_field)
            key = given.encode(errors="replace") if isinstance(given, str) else b""
            request.scope[TENANT] = services.access.tenant_with(key, dialect.key_advice)
            services.access.admit(request.scope[TENANT], request.scope["path"])
        yield form
