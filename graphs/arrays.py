"""Names for the arrays that graphs are made of."""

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
"""Row v holds the weights of the edges that end at v, in the columns of their sources."""

TEXT = pa.large_string()
EXACT_IN_FP32 = 2**24


def whole(cells: Cells | pa.ChunkedArray) -> Cells:
    if not isinstance(cells, pa.ChunkedArray):
        return cells
    return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()


def mask_of(flags: Cells) -> Mask:
    return np.asarray(whole(flags).fill_null(False).to_numpy(zero_copy_only=False))


def positions_of(found: Cells) -> Indices:
    """The result of a look-up, with -1 for what was not found."""
    return np.asarray(whole(found).fill_null(-1).to_numpy())


def vectors(matrix: NDArray[np.generic]) -> Cells:
    """A column that holds a row of the matrix in each cell."""
    flat = np.ascontiguousarray(matrix, np.float32).reshape(-1)
    return pa.FixedSizeListArray.from_arrays(pa.array(flat), matrix.shape[1])
