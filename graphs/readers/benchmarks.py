"""The folders that public benchmarks come in: Planetoid, LINQS and TU. Any file may be gzipped."""

import gzip
import pickle
from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from attendant.core.errors import GraphError, first_line
from attendant.graphs.arrays import TEXT, vectors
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


def find_file(folder: Path, ending: str) -> Path | None:
    """In the folder, or in its `raw`, where PyTorch Geometric keeps them."""
    patterns = (f"{place}*{ending}{packed}" for place in ("", "raw/") for packed in ("", ".gz"))
    return next((file for pattern in patterns for file in sorted(folder.glob(pattern))), None)


def read_planetoid(folder: Path) -> Tables:
    """The columns are `x`, `y`, and the public `split`."""
    return _guarded(_planetoid, folder)


def read_tu(folder: Path) -> Tables:
    """The columns are `graph`, its `y`, and `node_label` and `x` where the set has them."""
    return _guarded(_tu, folder)


def _guarded(read: Callable[[Path], Tables], folder: Path) -> Tables:
    try:
        return read(folder)
    except (pickle.UnpicklingError, ValueError, IndexError, EOFError, AttributeError) as error:
        raise GraphError(f"the data set in {folder} is damaged: {first_line(error)}") from None


def _planetoid(folder: Path) -> Tables:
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
    nodes = {"x": vectors(x), "y": pa.array(y, mask=y < 0), "split": pa.array(split, TEXT)}
    return _tables(folder, nodes, np.arange(count), np.array(sorted(pairs)))


def _tu(folder: Path) -> Tables:
    owners = _numbers(folder, "_graph_indicator.txt", int).ravel()
    nodes = {
        "graph": pa.array(owners),
        "y": pa.array(_numbers(folder, "_graph_labels.txt", int)[owners - 1, 0]),
    }
    if find_file(folder, "_node_labels.txt"):
        kinds = _numbers(folder, "_node_labels.txt", int)[:, 0]
        nodes["node_label"] = pa.array([f"type {kind}" for kind in kinds], TEXT)
    if find_file(folder, "_node_attributes.txt"):
        nodes["x"] = vectors(_numbers(folder, "_node_attributes.txt", float))
    return _tables(folder, nodes, np.arange(len(owners)) + 1, _numbers(folder, "_A.txt", int) - 1)


def _tables(
    folder: Path, columns: dict[str, Any], ids: NDArray[Any], pairs: NDArray[Any]
) -> Tables:
    return Tables(
        Table(pa.table({"id": ids} | columns), str(folder), "node"),
        Table(pa.table({"source": pairs[:, 0], "target": pairs[:, 1]}), str(folder), "edge"),
        whole_graph=True,
        positional=True,
    )


def _content(folder: Path, ending: str) -> BytesIO:
    if (file := find_file(folder, ending)) is None:
        raise GraphError(f"{folder} lacks a file whose name ends in {ending}")
    return BytesIO(
        gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
    )


def _numbers(folder: Path, ending: str, kind: type) -> NDArray[Any]:
    return np.loadtxt(_content(folder, ending), kind, delimiter=",", ndmin=2, encoding="utf-8-sig")


class _ArrayUnpickler(pickle.Unpickler):
    """Planetoid is published as pickles. They may name arrays and lists, and nothing that runs."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _PLANETOID_CLASSES:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}, which is not loaded")
        return super().find_class(_PLANETOID_CLASSES[module, name], name)
