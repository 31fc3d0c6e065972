"""The requests in flight, so that the server can stop without cutting one off."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from attendant.service.errors import UnavailableError


class Traffic:
    def __init__(self) -> None:
        self._in_flight = 0
        self._draining = False

    @contextmanager
    def request(self, *, while_draining: bool) -> Iterator[None]:
        if self._draining and not while_draining:
            raise UnavailableError("the server is stopping; try again shortly", code="draining")
        self._in_flight += 1
        try:
            yield
        finally:
            self._in_flight -= 1

    async def drain(self) -> None:
        """Refuse new requests, and return when the others are answered."""
        self._draining = True
        while self._in_flight:  # noqa: ASYNC110 - once in a server's life.
            await asyncio.sleep(0.05)
