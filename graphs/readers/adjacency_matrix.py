"""Adjacency matrices. The entry in row i and column j is the weight of an edge from i to j."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import coo_array

from attendant.core.errors import GraphError, quote
from attendant.graphs.arrays import TEXT, Cells, positions_of, unchunked
from attendant.graphs.cells import as_text, parse_numbers
from attendant.graphs.options import ReadOptions
from attendant.graphs.readers.headers import first_row
from attendant.graphs.tables import MAX_UNNAMED_COLUMNS, Table, Tables


def matrix_tables(matrix: coo_array, ids: Cells, name: str) -> Tables:
    """Make the tables of a square matrix. If it is not symmetric, the graph is directed."""
    matrix = matrix.astype(np.float64)
    directed = bool((matrix.tocsr() != matrix.T.tocsr()).nnz)
    ids = as_text(ids)
    edges = {"source": ids.take(matrix.row), "target": ids.take(matrix.col), "weight": matrix.data}
    return Tables(
        [Table(pa.table({"id": ids}), name)],
        [Table(pa.table(edges), name, "entry", directed=directed)],
        whole_graph=True,
    )


def read_adjacency_matrix(table: Table, options: ReadOptions) -> Tables | None:
    """Read a table as a matrix if it is square, and all numbers or labelled on both sides."""
    count = len(table)
    if table.named or count != len(table.names) or options.source_column or options.target_column:
        return None
    ids, body = pa.array(first_row(table)[1:], TEXT), table.cells.slice(1).columns
    rows = unchunked(body.pop(0))
    is_labelled = count > 2 and len(ids.unique()) == len(ids) and rows.sort().equals(ids.sort())
    if not is_labelled:
        if count <= MAX_UNNAMED_COLUMNS:  # As likely a few edges.
            return None
        ids = rows = as_text(pa.array(np.arange(count)))
        body = table.cells.columns
    entries = []
    for cells in body:
        values, wrong = parse_numbers(unchunked(cells), table.decimal_comma)
        if wrong.any() and is_labelled and not wrong.all():
            row = int(wrong.argmax())
            raise GraphError(
                f"{table.where(row + 1)} has {quote(cells[row])} in an adjacency matrix, "
                "which should hold numbers",
                code="invalid_weight",
            )
        if wrong.any():
            return None
        entries.append(np.nan_to_num(values))
    matrix = np.stack(entries, 1)[positions_of(pc.index_in(ids, rows))]
    return matrix_tables(coo_array(matrix), ids, table.name)
