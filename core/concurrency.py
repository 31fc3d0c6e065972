"""Concurrency limits that no one tenant can fill, and keeping long work off the event loop."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import TypeVar

from attendant.core.errors import QueueFullError

INLINE_SIZE = 1000
"""In characters or token ids. Tokenizing this many takes about as long as a switch of threads."""
Result = TypeVar("Result")

current_tenant: ContextVar[str | None] = ContextVar("current_tenant", default=None)
"""Whose request the running task serves. None if the server has one tenant, who may use all."""


class _Slots:
    """Counts the slots that each tenant holds. Only the event loop's thread may use it."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.taken = 0
        self.by_tenant: Counter[str | None] = Counter()

    def _has_room(self, tenant: str | None) -> bool:
        held = 0 if tenant is None else self.by_tenant[tenant]
        return held < self.count - self.taken

    def _add(self, tenant: str | None, slots: int) -> None:
        self.taken += slots
        self.by_tenant[tenant] += slots


class ConcurrencyLimit(_Slots):
    """Refuses a request that finds no slot."""

    def __init__(self, count: int, queue: str) -> None:
        super().__init__(count)
        self._queue = queue

    def check(self) -> None:
        if self._has_room(current_tenant.get()):
            return
        if self.taken >= self.count:
            fault = f"{self._queue} is full ({self.count} requests)"
        else:
            held = self.by_tenant[current_tenant.get()]
            fault = f"your tenant's share of {self._queue} is full ({held} requests)"
        raise QueueFullError(f"{fault}; try again shortly", code="queue_full")

    @contextmanager
    def slot(self) -> Iterator[None]:
        self.check()
        self._add(tenant := current_tenant.get(), 1)
        try:
            yield
        finally:
            self._add(tenant, -1)


class FairSemaphore(_Slots):
    """Makes a request wait for a slot. Tenants that wait take turns."""

    def __init__(self, count: int) -> None:
        super().__init__(count)
        self._waiting: dict[str | None, list[asyncio.Event]] = {}

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        tenant, granted = current_tenant.get(), asyncio.Event()
        self._waiting.setdefault(tenant, []).append(granted)
        self._grant()
        try:
            await granted.wait()
            yield
        finally:
            if granted.is_set():
                self._add(tenant, -1)
                self._waiting[tenant] = self._waiting.pop(tenant)
                self._grant()
            else:
                self._waiting[tenant].remove(granted)

    def _grant(self) -> None:
        """Hand out the free slots. A tenant that has just given one back comes last."""
        for tenant, waiting in self._waiting.items():
            while waiting and self._has_room(tenant):
                self._add(tenant, 1)
                waiting.pop(0).set()


def is_short(sizes: Iterable[int]) -> bool:
    """Whether inputs of these sizes are few and small enough to tokenize on the event loop."""
    return sum(size + 1 for size in sizes) <= INLINE_SIZE


async def offload(work: Callable[[], Result], *, inline: bool) -> Result:
    """Call `work` in a thread, or with `inline` directly."""
    return work() if inline else await asyncio.to_thread(work)
