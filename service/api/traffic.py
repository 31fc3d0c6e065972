"""The requests in flight, so that the server can stop without cutting one off."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from attendant.core.errors import UnavailableError


class Traffic:
    def __init__(self) -> None:
        self._in_flight = self._most = 0
        self._draining = False

    @contextmanager
    def request(self, *, while_draining: bool) -> Iterator[None]:
        if self._draining and not while_draining:
            raise UnavailableError("the server is stopping; try again shortly", code="draining")
        self._in_flight += 1
        self._most = max(self._most, self._in_flight)
        try:
            yield
        finally:
            self._in_flight -= 1

    def load(self) -> int:
        """The requests in flight; 1 if there are none, but were some since the last call."""
        was_busy, self._most = self._most > 0, self._in_flight
        return max(self._in_flight, was_busy)

    async def drain(self) -> None:
        """Refuse new requests, and return when the others are answered."""
        self._draining = True
        while self._in_flight:  # noqa: ASYNC110 - once in a server's life.
            await asyncio.sleep(0.05)
