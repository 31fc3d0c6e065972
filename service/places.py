"""A queue's places. A request that finds none is refused at once."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from attendant.service.errors import QueueFullError


class Places:
    def __init__(self, count: int, queue: str) -> None:
        self._free = threading.BoundedSemaphore(count)
        self._refusal = f"{queue} is full ({count} requests); try again shortly"

    @contextmanager
    def place(self) -> Iterator[None]:
        if not self._free.acquire(blocking=False):
            raise QueueFullError(self._refusal, code="queue_full")
        try:
            yield
        finally:
            self._free.release()
