"""Authenticate a request whose API key is one of its fields, as DeepL and LibreTranslate allow."""

from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager

from fastapi import Request
from starlette.types import Message

from attendant.core.errors import QueueFullError
from attendant.service.api.errors import Dialect
from attendant.service.api.forms import Form, request_form
from attendant.service.api.middleware import TENANT
from attendant.service.api.state import UNCHECKED_SLOT_BYTES, Services


@asynccontextmanager
async def authenticated_form(
    request: Request, dialect: Dialect, texts: Collection[str] = ()
) -> AsyncIterator[Form]:
    """Read a request's fields and check its key, unless a header has already given the tenant.

    `texts` names the fields that hold the user's text. Until the tenant is known, a route can reach
    nothing but the limits.
    """
    if TENANT not in request.scope and (key := request.query_params.get(dialect.key_field)):
        _admit(request, dialect, key)
    async with AsyncExitStack() as stack:
        if TENANT in request.scope:
            form = await stack.enter_async_context(request_form(request, texts))
        else:
            with ExitStack() as slots:
                form = await stack.enter_async_context(
                    request_form(_metered(request, slots), texts)
                )
            _admit(request, dialect, form.values.get(dialect.key_field))
        yield form


def _admit(request: Request, dialect: Dialect, given: object) -> None:
    services: Services = request.app.state.services
    key = given.encode(errors="replace") if isinstance(given, str) else b""
    request.scope[TENANT] = services.access.tenant_with(key, dialect.key_advice)
    services.access.admit(request.scope[TENANT], request.scope["path"])


def _metered(request: Request, slots: ExitStack) -> Request:
    """Bound the unauthenticated bytes in memory: the key may be the body's last field.

    Each `UNCHECKED_SLOT_BYTES` received take one slot of a shared limit, so a short body is never
    refused.
    """
    services: Services = request.app.state.services
    unpaid = 0

    async def receive() -> Message:
        nonlocal unpaid
        message = await request.receive()
        due, unpaid = divmod(unpaid + len(message.get("body", b"")), UNCHECKED_SLOT_BYTES)
        try:
            for _ in range(due):
                slots.enter_context(services.unchecked.slot())
        except QueueFullError:
            raise QueueFullError(
                "too many large bodies wait for their key to be read; try again shortly, or send "
                "the key as 'Authorization: Bearer KEY'",
                code="queue_full",
            ) from None
        return message

    return Request(request.scope, receive)
