"""Runs GCNs on threads: small inputs in dynamic batches, large ones alone and in blocks."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from attendant.core.concurrency import FairSemaphore
from attendant.core.metrics import Metrics
from attendant.runtime.engine.core_limiter import CoreLimiter
from attendant.runtime.gcn.runner import Block, GcnInput, GcnOutput, RunBlocks
from attendant.service.tasks.graphs.models import BATCH_COST, GraphModel

Result = TypeVar("Result")


class _AbandonedError(Exception):
    """Stops a large computation whose request was cancelled."""


@dataclass(frozen=True)
class _Waiting:
    gcn_input: GcnInput
    embeddings: bool
    output: asyncio.Future[GcnOutput]


class GraphExecutor:
    def __init__(self, core_limiter: CoreLimiter, metrics: Metrics) -> None:
        self._core_limiter, self._metrics = core_limiter, metrics
        self._waiting: dict[GraphModel, deque[_Waiting]] = {}
        self._batch_loops: set[asyncio.Task[None]] = set()
        self._large_slot = FairSemaphore(1)
        self._large_thread = ThreadPoolExecutor(1, "large-graph")
        self._block_threads = ThreadPoolExecutor(core_limiter.cores, "graph-block")

    async def run(self, model: GraphModel, gcn_input: GcnInput, embeddings: bool) -> GcnOutput:
        """Run one input. Small ones that arrive while a batch runs form the next batch."""
        if model.cost(gcn_input) > BATCH_COST:
            return await self.run_large(partial(model.runner.run, gcn_input, embeddings=embeddings))
        if model not in self._waiting:
            self._waiting[model] = deque()
            self._batch_loops.add(loop := asyncio.create_task(self._run_batches(model)))
            loop.add_done_callback(self._batch_loops.discard)
        waiting = _Waiting(gcn_input, embeddings, asyncio.get_running_loop().create_future())
        self._waiting[model].append(waiting)
        return await waiting.output

    async def run_large(self, compute: Callable[[RunBlocks], Result]) -> Result:
        """Run one at a time, to bound memory. Other requests get the cores between its blocks."""
        abandoned = threading.Event()

        def run_block(block: Block) -> None:
            if abandoned.is_set():
                raise _AbandonedError
            with self._core_limiter.turn(1):
                block()

        def run_blocks(blocks: Sequence[Block]) -> None:
            list((self._block_threads.map if len(blocks) > 1 else map)(run_block, blocks))

        try:
            async with self._large_slot.slot():
                return await asyncio.wrap_future(self._large_thread.submit(compute, run_blocks))
        finally:
            abandoned.set()

    async def _run_batches(self, model: GraphModel) -> None:
        try:
            while batch := self._next_batch(model):
                self._metrics.batch_graphs.observe(len(batch))
                try:
                    outputs = await asyncio.to_thread(self._run_batch, model, batch)
                except Exception as failure:
                    for waiting in batch:
                        if not waiting.output.done():
                            waiting.output.set_exception(failure)
                else:
                    for waiting, output in zip(batch, outputs, strict=True):
                        if not waiting.output.done():
                            waiting.output.set_result(output)
        finally:
            del self._waiting[model]

    def _next_batch(self, model: GraphModel) -> list[_Waiting]:
        queue, batch, cost = self._waiting[model], [], 0
        while queue and cost < BATCH_COST:
            if not (waiting := queue.popleft()).output.done():
                batch.append(waiting)
                cost += model.cost(waiting.gcn_input)
        return batch

    def _run_batch(self, model: GraphModel, batch: list[_Waiting]) -> list[GcnOutput]:
        embeddings = any(waiting.embeddings for waiting in batch)
        with self._core_limiter.turn(1):
            return model.runner.run_batch([waiting.gcn_input for waiting in batch], embeddings)
