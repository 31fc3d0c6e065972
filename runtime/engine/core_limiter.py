"""Shares the cores among all workers of all models in a process."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass


@dataclass
class Turn:
    """One grant of cores."""

    end: float
    """Until when its holder may keep the cores, for further steps."""
    steps: int = 1


class CoreLimiter:
    """Grants cores in order of asking. A busy worker would win a semaphore straight back."""

    def __init__(self, cores: int) -> None:
        self.cores = self._free = cores
        self._changed = threading.Condition()
        self.queue: deque[object] = deque()
        self._steps_s: deque[float] = deque([0], maxlen=cores)
        """How long a step took in each of the last turns."""

    @contextmanager
    def turn(self, threads: int) -> Iterator[Turn]:
        cores, ticket = min(threads, self.cores), object()
        with self._changed:
            self.queue.append(ticket)
            has_waited = len(self.queue) > 1 or self._free < cores
            self._changed.wait_for(lambda: self.queue[0] is ticket and self._free >= cores)
            self.queue.popleft()
            self._free -= cores
            began = time.monotonic()
            turn = Turn(began + (max(self._steps_s) if has_waited else 0))
            self._changed.notify_all()
        try:
            yield turn
        finally:
            with self._changed:
                self._free += cores
                self._steps_s.append((time.monotonic() - began) / turn.steps)
                self._changed.notify_all()


class TimeSlice:
    """Lets a worker keep its cores for several steps, as long in all as the one it waited for.

    With a turn for each step, a model with short steps would run at the pace of the slowest.
    """

    def __init__(self, core_limiter: CoreLimiter) -> None:
        self._core_limiter = core_limiter
        self._held = ExitStack()
        self._turn: Turn | None = None
        self._threads = 0

    @contextmanager
    def step(self, threads: int) -> Iterator[None]:
        if self._turn and threads == self._threads:
            self._turn.steps += 1
        else:
            self.release()
            self._turn, self._threads = (
                self._held.enter_context(self._core_limiter.turn(threads)),
                threads,
            )
        began = time.monotonic()
        yield
        now = time.monotonic()
        if now + (now - began) > self._turn.end:
            self.release()

    def release(self) -> None:
        self._turn = None
        self._held.close()
