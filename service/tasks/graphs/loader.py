"""Loads the graph of a request: from uploaded files, from inline JSON, or from the store."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from attendant.core.concurrency import FairSemaphore
from attendant.core.errors import InvalidRequestError
from attendant.core.warnings import ResultWarning, Warnings
from attendant.graphs.assemble import addition_options, assemble, check_edge_reading
from attendant.graphs.options import EdgeReading, ReadOptions, SizeLimits
from attendant.graphs.overlay import Overlay
from attendant.graphs.readers.files import File, UnpackedFiles, unpack
from attendant.graphs.readers.node_link import node_link_tables
from attendant.graphs.saved import open_graph, save_graph
from attendant.service.store.records import AppendRecord, new_id
from attendant.service.store.store import Store
from attendant.service.tasks.graphs.requests import InlineGraph
from attendant.service.tasks.graphs.stored import StoredGraphs, open_blob
from attendant.service.tasks.jobs import Result, Workers

IN_PROCESS_BYTES = 2 * 2**20
"""Larger uploads are parsed in a worker process. Starting one takes longer than parsing this."""
PARSER_PROCESSES = 2


@dataclass(frozen=True)
class GraphUpload:
    """Uploaded files by role, not yet parsed, in a scratch folder that lasts for the request."""

    files: Mapping[str, Sequence[File]]
    options: ReadOptions
    scratch: Path


@dataclass(frozen=True)
class StagedGraph:
    """A parsed upload in a temporary blob of the store, where any process can open it."""

    blob: str
    warnings: tuple[ResultWarning, ...]


@dataclass(frozen=True)
class LoadedGraph:
    graph: Overlay
    warnings: Warnings
    folder: Path | None = None
    """Where a worker process saved the graph, if one parsed it."""

    def save(self, scratch: Path) -> Path:
        """Return a folder that holds the graph, writing one in `scratch` if there is none."""
        if self.folder is not None:
            return self.folder
        (folder := scratch / "graph").mkdir()
        save_graph(self.graph.base, folder)
        return folder

    def stage(self, store: Store, scratch: Path) -> StagedGraph:
        """Put the graph in the store, for another process. The caller has to delete the blob."""
        with store.new_blob(blob := new_id("staged"), self.save(scratch)):
            return StagedGraph(blob, tuple(self.warnings))


class GraphLoader:
    def __init__(self, workers: Workers, limits: SizeLimits) -> None:
        self.limits = limits
        self._workers, self._parsers = workers, FairSemaphore(PARSER_PROCESSES)
        self.stored = StoredGraphs()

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
                return LoadedGraph(Overlay(graph), Warnings(staged.warnings))
            case InlineGraph() as inline, None:
                return await asyncio.to_thread(self._from_json, inline.read_as(reading), name)
            case str() as graph_id, None:
                stored = await asyncio.to_thread(self.stored.open, store, graph_id)
                if reading is not None:
                    await asyncio.to_thread(check_edge_reading, stored.graph.base, reading)
                return LoadedGraph(stored.graph, Warnings())
        raise InvalidRequestError(
            "give one graph: as graph (an id or JSON), or upload a file, or nodes and edges",
            param="graph",
        )

    async def parse(self, upload: GraphUpload, reading: EdgeReading | None) -> LoadedGraph:
        options, scratch = upload.options.read_as(reading), upload.scratch
        files = await asyncio.to_thread(unpack, upload.files, options, self.limits, scratch)
        if files.cost <= IN_PROCESS_BYTES:
            return await asyncio.to_thread(_read, files)
        folder, warnings = await self.in_worker(partial(_parse, files, scratch))
        return LoadedGraph(Overlay(await asyncio.to_thread(open_graph, folder)), warnings, folder)

    async def append(
        self, store: Store, graph_id: str, given: InlineGraph | None, upload: GraphUpload | None
    ) -> tuple[AppendRecord, Warnings]:
        """Append JSON or an upload to a stored graph, which it is read like."""
        base, limits = (
            (await asyncio.to_thread(self.stored.open, store, graph_id)).graph.base,
            self.limits,
        )
        match given, upload:
            case InlineGraph() as inline, None:
                options = addition_options(base, inline)
                arguments = inline.nodes, inline.edges, None, "the body", options, limits
                tables = await asyncio.to_thread(node_link_tables, *arguments)
                return await asyncio.to_thread(
                    self.stored.append, store, graph_id, tables, options, limits
                )
            case None, GraphUpload(files, read_options, scratch):
                read_options = addition_options(base, read_options)
                unpacked = await asyncio.to_thread(unpack, files, read_options, limits, scratch)
                work = partial(_append_files, store, graph_id, unpacked, read_options, limits)
                if unpacked.cost <= IN_PROCESS_BYTES:
                    return await asyncio.to_thread(work, self.stored)
                return await self.in_worker(work)
        raise InvalidRequestError("give nodes or edges to append: either as JSON, or as files")

    async def in_worker(self, work: Callable[[], Result]) -> Result:
        """Run work on an upload in a process on this machine, a few at a time."""
        async with self._parsers.slot():
            return await self._workers.run(work, here=True)

    def _from_json(self, given: InlineGraph, name: str) -> LoadedGraph:
        limits, warnings = self.limits, Warnings()
        tables = node_link_tables(given.nodes, given.edges, given.directed, name, given, limits)
        return LoadedGraph(Overlay(assemble(tables, given, limits, warnings)), warnings)


def _read(files: UnpackedFiles) -> LoadedGraph:
    graph, warnings = files.read()
    return LoadedGraph(Overlay(graph), warnings)


def _append_files(
    store: Store,
    graph_id: str,
    files: UnpackedFiles,
    options: ReadOptions,
    limits: SizeLimits,
    stored: StoredGraphs | None = None,
) -> tuple[AppendRecord, Warnings]:
    tables, warnings = files.tables()
    record, more = (stored or StoredGraphs()).append(store, graph_id, tables, options, limits)
    return record, Warnings(warnings + more)


def _parse(files: UnpackedFiles, scratch: Path) -> tuple[Path, Warnings]:
    loaded = _read(files)
    return loaded.save(scratch), loaded.warnings
