"""A request's body as it arrives, up to a limit."""

import asyncio
from collections.abc import AsyncIterator

from fastapi import Request
from starlette.requests import ClientDisconnect

from attendant.core.errors import BodyTimeoutError, InvalidRequestError, TooLargeError
from attendant.service.config.schema import Limits


async def chunks_of(request: Request, limits: Limits, limit_name: str) -> AsyncIterator[bytes]:
    most = getattr(limits, limit_name)
    too_large = TooLargeError(
        f"the body is larger than the limit of {most:,} bytes (limits.{limit_name})",
        code="body_too_large",
    )
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > most:
        raise too_large
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise InvalidRequestError("the body has a Content-Encoding; send it uncompressed")
    size, chunks = 0, request.stream()
    try:
        while True:
            async with asyncio.timeout(limits.body_timeout_s):
                if not (chunk := await anext(chunks, b"")):
                    return
            if (size := size + len(chunk)) > most:
                raise too_large
            yield chunk
    except TimeoutError:
        raise BodyTimeoutError(
            f"nothing of the body came for {limits.body_timeout_s:g} s, after {size:,} bytes "
            "(limits.body_timeout_s); send it again",
            code="body_timeout",
        ) from None
    except ClientDisconnect:
        raise InvalidRequestError("the connection closed before the body's end") from None


async def whole_body(request: Request, limits: Limits) -> bytearray:
    body = bytearray()
    async for chunk in chunks_of(request, limits, "body_bytes"):
        body += chunk
    return body
