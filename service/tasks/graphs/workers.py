"""Processes for work that is long or may take much memory."""

from collections.abc import Callable
from typing import Protocol, TypeVar

Result = TypeVar("Result")


class Workers(Protocol):
    async def run(self, work: Callable[[], Result], *, here: bool = False) -> Result:
        """Cancelling the call ends the work. With `here`, it can read this machine's files."""
