"""The interface to worker processes, which do work that is long or may take much memory."""

from collections.abc import Callable
from typing import Protocol, TypeVar

Result = TypeVar("Result")


class Workers(Protocol):
    async def run(self, work: Callable[[], Result], *, here: bool = False) -> Result:
        """Run `work` in a process, on this machine if `here`. Cancelling the call kills it."""
