"""The threads on which graph models run, and the bound on the requests that wait for them."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from attendant.core.concurrency import ConcurrencyLimit, FairSemaphore
from attendant.runtime.engine.core_limiter import CoreLimiter
from attendant.runtime.gcn.runner import Block, RunBlocks

Result = TypeVar("Result")


class _AbandonedError(Exception):
    """Nobody waits for the result any more."""


class Compute:
    def __init__(self, core_limiter: CoreLimiter, threads: int, most_requests: int) -> None:
        self.core_limiter = core_limiter
        self.queue = ConcurrencyLimit(most_requests, "the queue of graph requests")
        self._large_turns = FairSemaphore(1)
        self._large = ThreadPoolExecutor(1, "large-graph")
        self._blocks = ThreadPoolExecutor(threads, "graph-block")

    async def large(self, work: Callable[[RunBlocks], Result]) -> Result:
        """One at a time, which bounds their memory. Other requests get the cores between blocks."""
        abandoned = threading.Event()

        def take_turn(task: Block) -> None:
            if abandoned.is_set():
                raise _AbandonedError
            with self.core_limiter.turn(1):
                task()

        def spread(tasks: Sequence[Block]) -> None:
            list((self._blocks.map if len(tasks) > 1 else map)(take_turn, tasks))

        try:
            async with self._large_turns.slot():
                return await asyncio.get_running_loop().run_in_executor(self._large, work, spread)
        finally:
            abandoned.set()
