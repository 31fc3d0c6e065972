"""Results in order, though some of them take a while longer."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Later(Generic[T]):
    start: Callable[[], Coroutine[Any, Any, T]]


async def in_order(items: AsyncGenerator[T | Later[T]], most: int) -> AsyncGenerator[T]:
    """Up to `most` of the later ones run at once. Closing the generator cancels them."""
    waiting: deque[T | asyncio.Task[T]] = deque()
    tasks: set[asyncio.Task[T]] = set()

    async def first() -> T:
        head = waiting.popleft()
        if not isinstance(head, asyncio.Task):
            return head
        result: T = await head
        tasks.remove(head)
        return result

    try:
        async with aclosing(items):
            async for item in items:
                if isinstance(item, Later):
                    tasks.add(task := asyncio.create_task(item.start()))
                    waiting.append(task)
                else:
                    waiting.append(item)
                while waiting and (len(tasks) >= most or not _is_running(waiting[0])):
                    yield await first()
        while waiting:
            yield await first()
    finally:
        for task in tasks:
            if not task.cancel() and not task.cancelled():
                task.exception()  # Or asyncio logs it, with words of the user's.


def _is_running(item: object) -> bool:
    return isinstance(item, asyncio.Task) and not item.done()
