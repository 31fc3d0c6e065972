"""The attention task: check what is asked, read the texts, and run the graph that shows weights."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from attendant.export.bundle import Extent, Side
from attendant.export.runtime.attention import AttentionViewer
from attendant.service.admission import ConcurrencyLimit
from attendant.service.attention.job import Job, Map, Maps, Tokens
from attendant.service.engine.gate import Gate
from attendant.service.errors import InvalidRequestError, TooLargeError

Read = Callable[[Job], Awaitable[tuple[Tokens, Tokens]]]
"""Gives the encoder's tokens and the decoder's."""


class Inspector:
    """It runs one request at a time, on one thread, which bounds what it takes from serving."""

    def __init__(
        self,
        folder: Path,
        extent: Extent,
        read: Read,
        queue: ConcurrencyLimit,
        gate: Gate,
    ) -> None:
        self._viewer = AttentionViewer(folder, extent, threads=1)
        self._extent, self._read, self._queue, self._gate = extent, read, queue, gate
        self._thread = ThreadPoolExecutor(1, "attention")

    async def attend(self, job: Job) -> Maps:
        _check_range("layers", job.layers, min(self._extent.layers.values()))
        _check_range("heads", job.heads, self._extent.heads)
        with self._queue.slot():
            source, target = await self._read(job)
            ends: dict[Side, tuple[Tokens, Tokens]] = {
                "encoder": (source, source),
                "decoder": (target, target),
                "cross": (target, source),
            }
            self._check_size(job, {side: len(q.ids) * len(k.ids) for side, (q, k) in ends.items()})

            def run() -> Maps:
                with self._gate.turn(1):
                    found = self._viewer.weights(
                        source.ids,
                        target.ids,
                        segments=source.segments,
                        layers=job.layers,
                        heads=job.heads,
                    )
                return {s: Map(ends[s][0].pieces, ends[s][1].pieces, found[s]) for s in found}

            return await asyncio.get_running_loop().run_in_executor(self._thread, run)

    def _check_size(self, job: Job, cells: dict[Side, int]) -> None:
        heads = len(job.heads or range(self._extent.heads))
        weights = sum(
            cells[side] * heads * len(job.layers or range(layers))
            for side, layers in self._extent.layers.items()
        )
        if weights > job.most_weights:
            raise TooLargeError(
                f"the answer would hold {weights:,} weights, and the limit is "
                f"{job.most_weights:,}; name fewer layers or heads, or shorten the input",
                code="too_many_weights",
            )


def _check_range(name: str, chosen: Sequence[int] | None, count: int) -> None:
    if any(not -count <= number < count for number in chosen or ()):
        raise InvalidRequestError(
            f"the model's {name} are 0 to {count - 1}, or -{count} to -1 from the last", param=name
        )
