"""Check a key that comes among a request's fields."""

from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager

from fastapi import Request
from starlette.types import Message

from attendant.core.errors import QueueFullError
from attendant.service.api.dialects import Dialect
from attendant.service.api.forms import Sent, sent
from attendant.service.api.state import TENANT, UNCHECKED_SLOT_BYTES, Services


@asynccontextmanager
async def admitted(
    request: Request, dialect: Dialect, texts: Collection[str] = ()
) -> AsyncIterator[Sent]:
    """Until this has found the tenant, a route can reach nothing but the limits."""
    if TENANT not in request.scope and (key := request.query_params.get(dialect.key_field)):
        _admit(request, dialect, key)
    async with AsyncExitStack() as stack:
        if TENANT in request.scope:
            form = await stack.enter_async_context(sent(request, texts))
        else:
            with ExitStack() as slots:
                form = await stack.enter_async_context(sent(_metered(request, slots), texts))
            _admit(request, dialect, form.values.get(dialect.key_field))
        yield form


def _admit(request: Request, dialect: Dialect, given: object) -> None:
    services: Services = request.app.state.services
    key = given.encode(errors="replace") if isinstance(given, str) else b""
    request.scope[TENANT] = services.access.tenant_with(key, dialect.key_advice)
    services.access.admit(request.scope[TENANT], request.scope["path"])


def _metered(request: Request, slots: ExitStack) -> Request:
    """The key may be the body's last field. A short body takes no slot, so it is never refused."""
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
