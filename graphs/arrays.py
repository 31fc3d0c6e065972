"""Type aliases for the NumPy, SciPy and Arrow arrays of a graph, and conversions between them."""

from typing import TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import csr_array

Floats: TypeAlias = NDArray[np.float32]
Doubles: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.integer]
Mask: TypeAlias = NDArray[np.bool_]

Cells: TypeAlias = pa.Array
"""One column of a table. An empty cell is null."""

Adjacency: TypeAlias = csr_array
"""A sparse matrix whose entry [target, source] is the weight of that edge."""

TEXT = pa.large_string()
EXACT_IN_FP32 = 2**24


def unchunked(cells: Cells | pa.ChunkedArray) -> Cells:
    if not isinstance(cells, pa.ChunkedArray):
        return cells
    return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()


def mask_of(flags: Cells) -> Mask:
    """Convert Arrow booleans to NumPy. Null becomes false."""
    return np.asarray(unchunked(flags).fill_null(False).to_numpy(zero_copy_only=False))


def positions_of(found: Cells) -> Indices:
    """Convert the result of Arrow's `index_in` to NumPy. A value that was not found becomes -1."""
    return np.asarray(unchunked(found).fill_null(-1).to_numpy())


def vector_column(matrix: NDArray[np.generic]) -> Cells:
    """Make an Arrow column in which each cell holds one row of the matrix."""
    flat = np.ascontiguousarray(matrix, np.float32).reshape(-1)
    return pa.FixedSizeListArray.from_arrays(pa.array(flat), matrix.shape[1])


def ranges(firsts: Indices, counts: Indices) -> Indices:
    """Concatenate `arange(first, first + count)` for each pair."""
    starts = counts.cumsum() - counts
    return np.asarray(np.arange(counts.sum()) + np.repeat(firsts - starts, counts))


def take_rows(data: pa.Table | Cells, rows: Indices) -> pa.Table | Cells:
    """`data.take(rows)`, with no copy if the rows are consecutive."""
    is_range = len(rows) > 1 and (np.diff(rows) == 1).all()
    return data.slice(rows[0], len(rows)) if is_range else data.take(rows)
