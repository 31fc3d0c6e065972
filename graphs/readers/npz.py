"""NumPy's NPZ, with the names that PyTorch Geometric uses, or as SciPy saves a matrix."""

import math
import zipfile
import zlib
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import coo_array, load_npz

from attendant.core.errors import first_line, quote, quote_all
from attendant.graphs.arrays import TEXT, Cells, vector_column
from attendant.graphs.readers.adjacency_matrix import matrix_tables
from attendant.graphs.readers.source import GraphFile
from attendant.graphs.tables import Table, Tables

SPLITS = ("train", "val", "test")
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, NotImplementedError, RuntimeError)


def unpacked_size(source: GraphFile) -> int:
    """Read the uncompressed size from the headers, and check the node and edge limits there."""
    try:
        with zipfile.ZipFile(source.path) as archive:
            nodes = max(_shape(archive, "x")[:1] + _shape(archive, "y")[:1], default=0)
            source.limits.check(nodes=nodes, edges=math.prod(_shape(archive, "edge_index")) // 2)
            return sum(member.file_size for member in archive.infolist())
    except _DAMAGE as error:
        raise source.fault(f"is a damaged archive: {first_line(error)}") from None


def _shape(archive: zipfile.ZipFile, name: str) -> tuple[int, ...]:
    """Read an array's shape from its header. It is empty if the array is absent or damaged."""
    try:
        with archive.open(f"{name}.npy") as stream:
            if np.lib.format.read_magic(stream) == (1, 0):
                return np.lib.format.read_array_header_1_0(stream)[0]
            return np.lib.format.read_array_header_2_0(stream)[0]
    except (KeyError, ValueError):
        return ()


def _read_arrays(source: GraphFile) -> dict[str, NDArray[Any]]:
    arrays = {}
    try:
        with zipfile.ZipFile(source.path) as archive:
            if not all(name.endswith(".npy") for name in archive.namelist()):
                raise source.fault("is a ZIP archive, but no xlsx or NPZ; send the tables in it")
            for member in archive.namelist():
                name = member.removesuffix(".npy")
                try:
                    arrays[name] = np.lib.format.read_array(
                        archive.open(member), allow_pickle=False
                    )
                except (ValueError, OverflowError, MemoryError) as error:
                    # A damaged header may claim any size. A true one means that memory ran out.
                    if getattr(error, "_total_size", np.inf) <= archive.getinfo(member).file_size:
                        raise
                    fault = (
                        "holds pickled objects, which are never loaded"
                        if "pickle" in str(error)
                        else f"is damaged: {first_line(error)}"
                    )
                    raise source.fault(f"has an array {quote(name)} that {fault}") from None
    except _DAMAGE as error:
        raise source.fault(f"is a damaged archive: {first_line(error)}") from None
    return arrays


def read_npz(source: GraphFile) -> Tables:
    arrays = _read_arrays(source)
    if {"format", "shape", "data"} <= arrays.keys():
        return _read_sparse_matrix(source)
    ends = _edge_index(source, arrays.pop("edge_index", None), list(arrays))
    edges = {"source": ends[0], "target": ends[1]}
    if (weights := arrays.pop("edge_weight", None)) is not None:
        if weights.size != ends.shape[1] or weights.dtype.kind not in "biuf":
            raise source.fault(
                f"should have a number in edge_weight for each of its {ends.shape[1]:,} edges"
            )
        edges["weight"] = weights.ravel().astype(np.float64)
    sized = [arrays[name] for name in ("x", "y") if name in arrays and arrays[name].ndim]
    count = len(sized[0]) if sized else int(ends.max(initial=-1)) + 1
    source.limits.check(nodes=count)
    reading = source.options.reading
    if (
        source.options.directed is None
        and not (reading and reading.directed)
        and not _symmetric(ends)
    ):
        source.warnings.add(
            "assumed_undirected",
            f"some edges of {source.name} run one way only, and were read as undirected; "
            "set directed=true to pass messages as PyTorch Geometric would",
        )
    return Tables(
        [Table(pa.table(_node_columns(source, arrays, count)), source.name, "node")],
        [Table(pa.table(edges), source.name, "edge")],
        whole_graph=True,
        positional=True,
    )


def _read_sparse_matrix(source: GraphFile) -> Tables:
    """Read an adjacency matrix that `scipy.sparse.save_npz` wrote."""
    try:
        matrix = load_npz(source.path)
        source.limits.check(nodes=max(matrix.shape), edges=matrix.data.size)
        if hasattr(matrix, "check_format"):
            matrix.check_format()
    except (ValueError, KeyError, TypeError, NotImplementedError) as error:
        raise source.fault(f"is not a valid sparse matrix: {first_line(error)}") from None
    if matrix.shape != matrix.shape[:1] * 2 or matrix.dtype.kind not in "biuf":
        raise source.fault(
            f"holds a matrix of the shape {matrix.shape}; a graph's is real and square"
        )
    return matrix_tables(coo_array(matrix), pa.array(np.arange(matrix.shape[0])), source.name)


def _edge_index(
    source: GraphFile, ends: NDArray[Any] | None, others: list[str]
) -> NDArray[np.int64]:
    if ends is None:
        raise source.fault(f"has no edge_index; its arrays are {quote_all(others)}")
    if not ends.size:
        return np.zeros((2, 0), np.int64)
    if ends.ndim != 2 or 2 not in ends.shape or ends.dtype.kind not in "iu":
        raise source.fault(
            f"has an edge_index of {ends.dtype} in the shape {ends.shape}; "
            "it should be integers, in 2 rows"
        )
    return np.ascontiguousarray(ends if len(ends) == 2 else ends.T, np.int64)


def _symmetric(ends: NDArray[np.int64]) -> bool:
    there, back = (np.sort(first << 32 | second) for first, second in (ends, ends[::-1]))
    return bool((there == back).all())


def _node_columns(
    source: GraphFile, arrays: dict[str, NDArray[Any]], count: int
) -> dict[str, Cells]:
    columns = {"id": pa.array(np.arange(count))}
    split = np.full(count, None)
    for name, array in arrays.items():
        fits = array.shape[:1] == (count,) and array.ndim <= 2 and array.size > 0 and name != "id"
        if not fits or array.dtype.kind not in (
            "biuf" if array.ndim == 2 or name == "x" else "biufU"
        ):
            if name in ("x", "y"):
                raise source.fault(
                    f"has {count:,} nodes, "
                    f"but its {name} is {array.dtype} in the shape {array.shape}"
                )
            source.warnings.add(
                "unread_column",
                f"the array {quote(name)} is not a column of the nodes, and was not read",
            )
        elif name.endswith("_mask") and name[:-5] in SPLITS and array.ndim == 1:
            split[array.astype(bool)] = name[:-5]
            columns["split"] = pa.array(split, TEXT)
        elif name in ("x", "logits") or array.size > count:
            with np.errstate(over="ignore"):
                columns[name] = vector_column(array.reshape(count, -1))
        else:
            columns[name] = _scalars(array.ravel(), gap=-1 if name == "y" else None)
    return columns


def _scalars(array: NDArray[Any], gap: int | None) -> Cells:
    if array.dtype.kind == "U":
        return pa.array(
            [text.encode(errors="replace").decode() or None for text in array.tolist()], TEXT
        )
    numbers = array.astype(np.float64 if array.dtype.kind == "f" else np.int64)
    return pa.array(numbers, mask=np.isnan(numbers) | (numbers == gap))
