"""Keeps long CPU work off the event loop, and spares short work the switch to a thread."""

import asyncio
from collections.abc import Callable, Iterable
from typing import TypeVar

INLINE_SIZE = 1000
"""In characters or token ids. Tokenizing this many takes about as long as a switch of threads."""

Result = TypeVar("Result")


def is_short(sizes: Iterable[int]) -> bool:
    """Whether inputs of these sizes are few and small enough to tokenize on the event loop."""
    return sum(size + 1 for size in sizes) <= INLINE_SIZE


async def offload(work: Callable[[], Result], *, inline: bool) -> Result:
    """Call `work` in a thread, or with `inline` directly."""
    return work() if inline else await asyncio.to_thread(work)
