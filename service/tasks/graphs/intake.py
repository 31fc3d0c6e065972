"""Take in a graph that a request brings. A large file is parsed in a process of its own."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from attendant.core.concurrency import FairSemaphore
from attendant.core.warnings import Warnings
from attendant.graphs.graph import Graph
from attendant.graphs.options import EdgeReading, ReadOptions, SizeLimits
from attendant.graphs.readers.files import File, UnpackedFiles, unpack
from attendant.graphs.saved import open_graph, save_graph
from attendant.service.tasks.graphs.workers import Workers

INLINE_BYTES = 2 * 2**20
"""Starting a worker takes longer than parsing this much."""
PARSERS = 2


@dataclass(frozen=True)
class Upload:
    files: Mapping[str, File]
    options: ReadOptions
    scratch: Path

    def read_as(self, reading: EdgeReading | None) -> "Upload":
        return Upload(self.files, self.options.read_as(reading), self.scratch)


@dataclass(frozen=True)
class Taken:
    graph: Graph
    warnings: Warnings
    folder: Path | None = None
    """Where it is saved already, if it is."""

    def saved(self, scratch: Path) -> Path:
        return self.folder or _save(self.graph, scratch)


class Intake:
    def __init__(self, workers: Workers, limits: SizeLimits) -> None:
        self.limits = limits
        self._workers, self._turns = workers, FairSemaphore(PARSERS)

    async def read(self, upload: Upload) -> Taken:
        unpacked = await asyncio.to_thread(
            unpack, upload.files, upload.options, self.limits, upload.scratch
        )
        if unpacked.size <= INLINE_BYTES:
            return Taken(*await asyncio.to_thread(unpacked.read))
        async with self._turns.slot():
            folder, warnings = await self._workers.run(
                partial(_parse, unpacked, upload.scratch), here=True
            )
        return Taken(await asyncio.to_thread(open_graph, folder), warnings, folder)


def _parse(unpacked: UnpackedFiles, scratch: Path) -> tuple[Path, Warnings]:
    graph, warnings = unpacked.read()
    return _save(graph, scratch), warnings


def _save(graph: Graph, scratch: Path) -> Path:
    (folder := scratch / "graph").mkdir()
    save_graph(graph, folder)
    return folder
