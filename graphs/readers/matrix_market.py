"""Matrix Market. The entry in row i and column j is an edge from node i to node j."""

import numpy as np
import pyarrow as pa
from scipy.sparse import coo_array

from attendant.core.errors import first_line
from attendant.graphs.readers.adjacency_matrix import matrix_tables
from attendant.graphs.readers.source import GraphFile
from attendant.graphs.tables import Tables


def read_matrix_market(source: GraphFile) -> Tables:
    from scipy.io import mminfo, mmread

    path = source.utf8
    with path.open("a", encoding="utf-8") as stream:
        stream.write("\n")  # SciPy reads past the end of a last line that has none.
    try:
        rows, columns, entries, _, field, _ = mminfo(path)
        if rows != columns or field == "complex":
            raise source.fault(
                f"holds a {field} matrix of {rows} by {columns}; a graph's is real and square"
            )
        source.limits.check(nodes=rows, edges=entries)
        if entries > path.stat().st_size:
            raise source.fault(f"announces {entries:,} entries, and is too short to hold them")
        matrix = coo_array(mmread(path, spmatrix=False))
    except (ValueError, OverflowError) as error:
        raise source.fault(f"is not valid Matrix Market: {first_line(error)}") from None
    return matrix_tables(matrix, pa.array(np.arange(1, rows + 1)), source.name)
