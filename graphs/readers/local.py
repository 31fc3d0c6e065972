"""Read a graph from local paths, which may also be a Planetoid, LINQS or TU data set's folder."""

import gzip
import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from attendant.core.errors import GraphError, first_line
from attendant.core.warnings import Warnings
from attendant.graphs.arrays import TEXT, vector_column
from attendant.graphs.assemble import assemble
from attendant.graphs.graph import Graph
from attendant.graphs.options import ReadOptions, SizeLimits
from attendant.graphs.readers.files import File, unpack
from attendant.graphs.tables import Table, Tables

PLANETOID_VALIDATION = 500
_PLANETOID_CLASSES = {
    ("numpy.core.multiarray", "_reconstruct"): "numpy._core.multiarray",
    ("numpy._core.multiarray", "_reconstruct"): "numpy._core.multiarray",
    ("numpy", "ndarray"): "numpy",
    ("numpy", "dtype"): "numpy",
    ("scipy.sparse.csr", "csr_matrix"): "scipy.sparse",
    ("scipy.sparse._csr", "csr_matrix"): "scipy.sparse",
    ("collections", "defaultdict"): "collections",
    ("__builtin__", "list"): "builtins",
    ("builtins", "list"): "builtins",
}

NO_LIMITS = SizeLimits(sys.maxsize, 2**31 - 1, 2**30 - 1, sys.maxsize)
"""Local files are limited only by the 32-bit indices of the adjacency matrix."""


@dataclass(frozen=True)
class GraphDataset:
    """A graph, with its label and split columns if the format defines them."""

    graph: Graph
    warnings: Warnings
    label: str | None = None
    """Where the format says which column it is."""
    split_column: str | None = None


def read_paths(paths: Sequence[Path], options: ReadOptions) -> GraphDataset:
    """Read one file, a data set's folder, or a node table and an edge table."""
    if len(paths) == 1 and paths[0].is_dir():
        return _read_folder(paths[0], options)
    roles = {"file": paths} if len(paths) == 1 else {"nodes": paths[:1], "edges": paths[1:]}
    return read_files(roles, options)


def read_files(roles: Mapping[str, Sequence[Path]], options: ReadOptions) -> GraphDataset:
    """Read files by their roles: `file`, or `nodes` and `edges`."""
    files = {role: [File(path, path.name) for path in paths] for role, paths in roles.items()}
    with TemporaryDirectory(prefix="attendant-graph-") as scratch:
        return GraphDataset(*unpack(files, options, NO_LIMITS, Path(scratch)).read())


def _read_folder(folder: Path, options: ReadOptions) -> GraphDataset:
    if _find_file(folder, ".allx"):
        return _read_benchmark(_read_planetoid, folder, options, "split")
    if _find_file(folder, "_graph_indicator.txt"):
        options = options.model_copy(update={"graph_column": "graph"})
        return _read_benchmark(_read_tu, folder, options, None)
    content, cites = _find_file(folder, ".content"), _find_file(folder, ".cites")
    if content and cites:
        ends = {"header": False, "source_column": "1", "target_column": "0"}  # Cited, then citing.
        loaded = read_paths([content, cites], options.model_copy(update=ends))
        return GraphDataset(loaded.graph, loaded.warnings, "-1")
    raise GraphError(
        f"{folder} holds no Planetoid, LINQS or TU data set; name a graph's file, "
        "or a table of nodes and a table of edges"
    )


def _find_file(folder: Path, ending: str) -> Path | None:
    """Find a file, gzipped or not, in the folder or in `raw`, where PyTorch Geometric puts it."""
    patterns = (f"{place}*{ending}{packed}" for place in ("", "raw/") for packed in ("", ".gz"))
    return next((file for pattern in patterns for file in sorted(folder.glob(pattern))), None)


def _read_benchmark(
    read: Callable[[Path], Tables], folder: Path, options: ReadOptions, split_column: str | None
) -> GraphDataset:
    try:
        tables, warnings = read(folder), Warnings()
    except (pickle.UnpicklingError, ValueError, IndexError, EOFError, AttributeError) as error:
        raise GraphError(f"the data set in {folder} is damaged: {first_line(error)}") from None
    return GraphDataset(assemble(tables, options, NO_LIMITS, warnings), warnings, "y", split_column)


def _read_planetoid(folder: Path) -> Tables:
    """Read the columns `x`, `y`, and the public `split`."""
    part = {
        name: _ArrayUnpickler(_content(folder, f".{name}"), encoding="latin1").load()
        for name in ("y", "allx", "ally", "tx", "ty", "graph")
    }
    test = _numbers(folder, ".test.index", int).ravel()
    known, training = len(part["ally"]), len(part["y"])
    # CiteSeer's test nodes leave gaps, which are nodes without features or a label.
    count = max(known, test.max() + 1)
    x, y = np.zeros((count, part["allx"].shape[1]), np.float32), np.full(count, -1)
    x[:known], x[test] = part["allx"].toarray(), part["tx"].toarray()
    y[:known], y[test] = part["ally"].argmax(1), part["ty"].argmax(1)
    split = np.full(count, None)
    split[:training], split[training:][:PLANETOID_VALIDATION], split[test] = "train", "val", "test"
    # The lists repeat some edges and hold a few loops; the published graph has neither.
    pairs = {
        (node, other) for node, others in part["graph"].items() for other in others if node != other
    }
    nodes = {"x": vector_column(x), "y": pa.array(y, mask=y < 0), "split": pa.array(split, TEXT)}
    return _tables(folder, nodes, np.arange(count), np.array(sorted(pairs)))


def _read_tu(folder: Path) -> Tables:
    """Read the columns `graph`, its label `y`, and `node_label` and `x` if the set has them."""
    owners = _numbers(folder, "_graph_indicator.txt", int).ravel()
    nodes = {
        "graph": pa.array(owners),
        "y": pa.array(_numbers(folder, "_graph_labels.txt", int)[owners - 1, 0]),
    }
    if _find_file(folder, "_node_labels.txt"):
        kinds = _numbers(folder, "_node_labels.txt", int)[:, 0]
        nodes["node_label"] = pa.array([f"type {kind}" for kind in kinds], TEXT)
    if _find_file(folder, "_node_attributes.txt"):
        nodes["x"] = vector_column(_numbers(folder, "_node_attributes.txt", float))
    return _tables(folder, nodes, np.arange(len(owners)) + 1, _numbers(folder, "_A.txt", int) - 1)


def _tables(
    folder: Path, columns: dict[str, Any], ids: NDArray[Any], pairs: NDArray[Any]
) -> Tables:
    return Tables(
        [Table(pa.table({"id": ids} | columns), str(folder), "node")],
        [Table(pa.table({"source": pairs[:, 0], "target": pairs[:, 1]}), str(folder), "edge")],
        whole_graph=True,
        positional=True,
    )


def _content(folder: Path, ending: str) -> BytesIO:
    if (file := _find_file(folder, ending)) is None:
        raise GraphError(f"{folder} lacks a file whose name ends in {ending}")
    return BytesIO(
        gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
    )


def _numbers(folder: Path, ending: str, kind: type) -> NDArray[Any]:
    return np.loadtxt(_content(folder, ending), kind, delimiter=",", ndmin=2, encoding="utf-8-sig")


class _ArrayUnpickler(pickle.Unpickler):
    """Loads Planetoid's pickles, allowing only array and list classes, so that no code runs."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _PLANETOID_CLASSES:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}, which is not loaded")
        return super().find_class(_PLANETOID_CLASSES[module, name], name)
