"""Adjacency matrices. The entry in row i and column j is the weight of an edge from i to j."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import coo_array

from attendant.core.errors import GraphError, quote, quote_all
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
    """Read a table as a matrix if it has the same ids along both sides, or is square numbers."""
    if table.named or options.source_column or options.target_column:
        return None
    header, body, count = first_row(table), table.cells.slice(1).columns, len(table)
    if not header[-1] and body[-1].null_count == count - 1:  # Each row ends in a delimiter.
        header, body = header[:-1], body[:-1]
    if count > 2 * len(header):
        return None
    ids, rows = pa.array(header[1:], TEXT), unchunked(body.pop(0)).cast(TEXT)
    places = positions_of(pc.index_in(ids, rows))
    places = np.where(
        places < 0, positions_of(pc.index_in(*map(pc.utf8_lower, (ids, rows)))), places
    )
    is_labelled = 1 < len(ids) == len(rows) == len(np.unique(places[places >= 0]))
    if is_labelled:
        ids = rows.take(places)
    elif count == len(table.names) > MAX_UNNAMED_COLUMNS and header[0]:
        ids, places, body = (
            as_text(pa.array(np.arange(count))),
            np.arange(count),
            table.cells.columns,
        )
    elif count - 1 == len(set(header) - {""}) == len(table.names) > MAX_UNNAMED_COLUMNS:
        ids, places, body = (
            pa.array(header, TEXT),
            np.arange(count - 1),
            table.cells.slice(1).columns,
        )
    elif len(ids) > MAX_UNNAMED_COLUMNS and not header[0] and (places >= 0).mean() > 0.5:
        sides = Counter(ids.to_pylist()), Counter(rows.to_pylist())
        odd = [name or "" for name in (sides[0] - sides[1]) + (sides[1] - sides[0])]
        raise GraphError(
            f"{table.name} looks like an adjacency matrix, but its rows and columns should have "
            f"the same ids, and differ in {quote_all(odd)}"
        )
    else:
        return None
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
        entries.append(np.where(np.isnan(values), 0, values))
    matrix = np.stack(entries, 1)[places]
    return matrix_tables(coo_array(matrix), ids, table.name)
