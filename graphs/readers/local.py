"""Read a graph from paths on this machine. Only here may a path be a benchmark's folder."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from attendant.core.errors import GraphError
from attendant.core.warnings import Warnings
from attendant.graphs.assemble import assemble
from attendant.graphs.graph import Graph
from attendant.graphs.options import ReadOptions, SizeLimits
from attendant.graphs.readers.benchmarks import find_file, read_planetoid, read_tu
from attendant.graphs.readers.files import File, unpack

NO_LIMITS = SizeLimits(sys.maxsize, 2**31 - 1, 2**30 - 1, sys.maxsize)
"""But for the 32 bits of an index."""


@dataclass(frozen=True)
class Loaded:
    graph: Graph
    warnings: Warnings
    label: str | None = None
    """Where the format says which column it is."""
    split_column: str | None = None


def read_paths(paths: Sequence[Path], options: ReadOptions) -> Loaded:
    """One file, a table of nodes and one of edges, or a folder."""
    if len(paths) == 1 and paths[0].is_dir():
        return _read_folder(paths[0], options)
    roles = ("file",) if len(paths) == 1 else ("nodes", "edges")
    files = {role: File(path, path.name) for role, path in zip(roles, paths, strict=True)}
    with TemporaryDirectory(prefix="attendant-graph-") as scratch:
        return Loaded(*unpack(files, options, NO_LIMITS, Path(scratch)).read())


def _read_folder(folder: Path, options: ReadOptions) -> Loaded:
    warnings = Warnings()
    if find_file(folder, ".allx"):
        return Loaded(
            assemble(read_planetoid(folder), options, NO_LIMITS, warnings), warnings, "y", "split"
        )
    if find_file(folder, "_graph_indicator.txt"):
        options = options.model_copy(update={"graph_column": "graph"})
        return Loaded(assemble(read_tu(folder), options, NO_LIMITS, warnings), warnings, "y")
    content, cites = find_file(folder, ".content"), find_file(folder, ".cites")
    if content and cites:
        ends = {"header": False, "source_column": "1", "target_column": "0"}  # Cited, then citing.
        loaded = read_paths([content, cites], options.model_copy(update=ends))
        return Loaded(loaded.graph, loaded.warnings, "-1")
    raise GraphError(
        f"{folder} holds no Planetoid, LINQS or TU data set; name a graph's file, "
        "or a table of nodes and a table of edges"
    )
