"""Run a model. Small graphs that arrive while another runs go together, as one disjoint graph."""

import asyncio
from collections import deque
from dataclasses import dataclass

from attendant.core.metrics import Metrics
from attendant.runtime.gcn.runner import GcnInput, GcnOutput
from attendant.service.tasks.graphs.compute import Compute
from attendant.service.tasks.graphs.model import SMALL_CELLS, GraphModel


@dataclass(frozen=True)
class _Waiting:
    work: GcnInput
    embeddings: bool
    output: asyncio.Future[GcnOutput]


class Batcher:
    def __init__(self, compute: Compute, metrics: Metrics) -> None:
        self._compute, self._metrics = compute, metrics
        self._waiting: dict[GraphModel, deque[_Waiting]] = {}
        self._drains: set[asyncio.Task[None]] = set()

    async def run(self, model: GraphModel, work: GcnInput, embeddings: bool = False) -> GcnOutput:
        if not model.is_small(work):
            return await self._compute.large(
                lambda spread: model.runner.run(work, spread, embeddings)
            )
        if model not in self._waiting:
            self._waiting[model] = deque()
            self._drains.add(drain := asyncio.create_task(self._drain(model)))
            drain.add_done_callback(self._drains.discard)
        waiting = _Waiting(work, embeddings, asyncio.get_running_loop().create_future())
        self._waiting[model].append(waiting)
        return await waiting.output

    async def _drain(self, model: GraphModel) -> None:
        try:
            while batch := self._next_batch(model):
                self._metrics.batch_graphs.observe(len(batch))
                await self._settle(model, batch)
        finally:
            del self._waiting[model]

    def _next_batch(self, model: GraphModel) -> list[_Waiting]:
        queue, batch, cells = self._waiting[model], [], 0
        while queue and cells < SMALL_CELLS:
            if not (waiting := queue.popleft()).output.done():
                batch.append(waiting)
                cells += model.cells(waiting.work)
        return batch

    async def _settle(self, model: GraphModel, batch: list[_Waiting]) -> None:
        def run() -> list[GcnOutput]:
            with self._compute.core_limiter.turn(1):
                embeddings = any(waiting.embeddings for waiting in batch)
                return model.runner.run_together([waiting.work for waiting in batch], embeddings)

        try:
            outputs = await asyncio.to_thread(run)
        except Exception as failure:
            for waiting in batch:
                if not waiting.output.done():
                    waiting.output.set_exception(failure)
        else:
            for waiting, output in zip(batch, outputs, strict=True):
                if not waiting.output.done():
                    waiting.output.set_result(output)
