"""Shares the cores among all lanes of all models in a process."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager


class Gate:
    """Grants cores in order of asking. A busy lane would win a plain semaphore straight back."""

    def __init__(self, cores: int) -> None:
        self.cores = self._free = cores
        self._changed = threading.Condition()
        self.queue: deque[object] = deque()

    @contextmanager
    def turn(self, threads: int) -> Iterator[None]:
        cores, ticket = min(threads, self.cores), object()
        with self._changed:
            self.queue.append(ticket)
            self._changed.wait_for(lambda: self.queue[0] is ticket and self._free >= cores)
            self.queue.popleft()
            self._free -= cores
            self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self._free += cores
                self._changed.notify_all()
