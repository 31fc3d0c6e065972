"""Where a request's outcomes cross from the lanes' threads to the event loop."""

import asyncio
from contextlib import suppress

from attendant.models.errors import AttendantError
from attendant.service.engine.request import Decoded, Outcome, Written


class Inbox:
    def __init__(self) -> None:
        self.dropped: set[int] = set()
        """Add a prompt's index to end its decoding. A token or two of it may still arrive."""
        self._loop = asyncio.get_running_loop()
        self._outcomes: asyncio.Queue[Outcome] = asyncio.Queue()

    def deliver(self, outcome: Outcome) -> None:
        """From any thread."""
        with suppress(RuntimeError):  # The loop has closed, so nobody waits.
            self._loop.call_soon_threadsafe(self._outcomes.put_nowait, outcome)

    async def take(self) -> Decoded | Written:
        if isinstance(outcome := await self._outcomes.get(), AttendantError):
            raise outcome
        return outcome
