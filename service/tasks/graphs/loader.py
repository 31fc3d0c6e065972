"""Loads the graph of a request: from uploaded files, from inline JSON, or from the store."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

from attendant.core.concurrency import FairSemaphore
from attendant.core.errors import DamagedError, InvalidRequestError, quote
from attendant.core.warnings import ResultWarning, Warnings
from attendant.graphs.assemble import assemble, check_edge_reading
from attendant.graphs.graph import Graph
from attendant.graphs.options import EdgeReading, ReadOptions, SizeLimits
from attendant.graphs.readers.files import File, UnpackedFiles, unpack
from attendant.graphs.readers.node_link import node_link_tables
from attendant.graphs.saved import open_graph, save_graph
from attendant.service.store.records import new_id
from attendant.service.store.store import Store
from attendant.service.tasks.graphs.jobs import Workers
from attendant.service.tasks.graphs.requests import InlineGraph

IN_PROCESS_BYTES = 2 * 2**20
"""Larger uploads are parsed in a worker process. Starting one takes longer than parsing this."""
PARSER_PROCESSES = 2
CACHED_GRAPHS = 8


@dataclass(frozen=True)
class GraphUpload:
    """Uploaded files by role, not yet parsed, in a scratch folder that lasts for the request."""

    files: Mapping[str, File]
    options: ReadOptions
    scratch: Path


@dataclass(frozen=True)
class StagedGraph:
    """A parsed upload in a temporary blob of the store, where any process can open it."""

    blob: str
    warnings: tuple[ResultWarning, ...]


@dataclass(frozen=True)
class LoadedGraph:
    graph: Graph
    warnings: Warnings
    folder: Path | None = None
    """Where a worker process saved the graph, if one parsed it."""

    def save(self, scratch: Path) -> Path:
        """Return a folder that holds the graph, writing one in `scratch` if there is none."""
        if self.folder is not None:
            return self.folder
        (folder := scratch / "graph").mkdir()
        save_graph(self.graph, folder)
        return folder

    def stage(self, store: Store, scratch: Path) -> StagedGraph:
        """Put the graph in the store, for another process. The caller has to delete the blob."""
        with store.new_blob(blob := new_id("staged"), self.save(scratch)):
            return StagedGraph(blob, tuple(self.warnings))


class GraphLoader:
    def __init__(self, workers: Workers, limits: SizeLimits) -> None:
        self.limits = limits
        self._workers, self._parsers = workers, FairSemaphore(PARSER_PROCESSES)
        self._open_cached = lru_cache(CACHED_GRAPHS)(open_blob)

    async def load(
        self,
        store: Store,
        given: str | InlineGraph | None,
        upload: GraphUpload | StagedGraph | None = None,
        reading: EdgeReading | None = None,
        name: str = "the graph",
    ) -> LoadedGraph:
        """Load the id or JSON that is `given`, or else the upload, with a model's edge reading."""
        match given, upload:
            case None, GraphUpload() as files:
                return await self.parse(files, reading)
            case None, StagedGraph() as staged:
                graph = await asyncio.to_thread(open_blob, store, staged.blob)
                return LoadedGraph(graph, Warnings(staged.warnings))
            case InlineGraph() as inline, None:
                return await asyncio.to_thread(self._from_json, inline.read_as(reading), name)
            case str() as graph_id, None:
                graph = await asyncio.to_thread(self.open_stored, store, graph_id)
                if reading is not None:
                    await asyncio.to_thread(check_edge_reading, graph, reading)
                return LoadedGraph(graph, Warnings())
        raise InvalidRequestError(
            "give one graph: as graph (an id or JSON), or upload a file, or nodes and edges",
            param="graph",
        )

    async def parse(self, upload: GraphUpload, reading: EdgeReading | None) -> LoadedGraph:
        options, scratch = upload.options.read_as(reading), upload.scratch
        files = await asyncio.to_thread(unpack, upload.files, options, self.limits, scratch)
        if files.size <= IN_PROCESS_BYTES:
            return LoadedGraph(*await asyncio.to_thread(files.read))
        async with self._parsers.slot():
            folder, warnings = await self._workers.run(partial(_parse, files, scratch), here=True)
        return LoadedGraph(await asyncio.to_thread(open_graph, folder), warnings, folder)

    def open_stored(self, store: Store, graph_id: str) -> Graph:
        """This blocks: it reads the record each time, in case another replica deleted the graph."""
        try:
            return self._open_cached(store, store.graph(graph_id).id)
        except (FileNotFoundError, DamagedError):
            store.graph(graph_id)  # Raises if it was deleted as we opened it.
            raise DamagedError(f"the graph {quote(graph_id)}") from None

    def clear_cache(self) -> None:
        """Close the stored graphs. A deleted file keeps its disk space while it is mapped."""
        self._open_cached.cache_clear()

    def _from_json(self, given: InlineGraph, name: str) -> LoadedGraph:
        limits, warnings = self.limits, Warnings()
        tables = node_link_tables(given.nodes, given.edges, given.directed, name, given, limits)
        return LoadedGraph(assemble(tables, given, limits, warnings), warnings)


def open_blob(store: Store, blob: str) -> Graph:
    with store.blob(blob) as folder:
        return open_graph(folder)


def _parse(files: UnpackedFiles, scratch: Path) -> tuple[Path, Warnings]:
    loaded = LoadedGraph(*files.read())
    return loaded.save(scratch), loaded.warnings
