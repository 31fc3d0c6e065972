"""A table in Parquet."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from attendant.core.errors import first_line, quote
from attendant.graphs.arrays import EXACT_IN_FP32, TEXT, Cells, unchunked
from attendant.graphs.readers.source import GraphFile
from attendant.graphs.tables import Table

BATCH_ROWS = 4096
VALUE_BYTES = 4


def unpacked_size(source: GraphFile) -> int:
    """Estimate the size in memory from the footer. Repeated values are tiny only in the file."""
    try:
        footer = pq.read_metadata(source.path)
    except (pa.ArrowException, OSError) as error:
        raise source.fault(f"is not valid Parquet: {first_line(error)}") from None
    source.check_rows(footer.num_rows)
    groups = map(footer.row_group, range(footer.num_row_groups))
    chunks = (group.column(index) for group in groups for index in range(group.num_columns))
    return sum(
        max(chunk.total_uncompressed_size, VALUE_BYTES * chunk.num_values) for chunk in chunks
    )


def read_parquet(source: GraphFile) -> Table:
    batches, size = [], 0
    try:
        file = pq.ParquetFile(source.path)
        source.limits.check(columns=len(file.schema_arrow))
        for batch in file.iter_batches(BATCH_ROWS, use_threads=False):
            source.limits.check(size=(size := size + batch.nbytes))
            batches.append(batch)
        table = pa.Table.from_batches(batches, file.schema_arrow)
        table.validate(full=True)
        while any(pa.types.is_struct(field.type) for field in table.schema):
            table = table.flatten()
    except (pa.ArrowException, OSError) as error:
        raise source.fault(f"is not valid Parquet: {first_line(error)}") from None
    if len(set(table.column_names)) < table.num_columns or not table.num_columns:
        raise source.fault("should have columns, each with a name of its own")
    columns = {}
    for name in table.column_names:
        try:
            columns[name] = _plain(unchunked(table[name]))
        except pa.ArrowException:
            source.warnings.add(
                "unread_column",
                f"the column {quote(name)} of {source.name} has a type that is not read",
            )
    if not columns:
        raise source.fault("has no column of text or numbers")
    return Table(pa.table(columns), source.name)


def _plain(cells: Cells) -> Cells:
    """Convert a column to one of the few Arrow types that the other readers produce."""
    kind = cells.type
    if pa.types.is_floating(kind):
        cells = cells.cast(pa.float32()) if pa.types.is_float16(kind) else cells
        return pc.if_else(pc.is_nan(cells), None, cells)
    if pa.types.is_integer(kind):
        return cells
    if not pa.types.is_nested(kind):
        text = cells.cast(TEXT)
        return pc.if_else(pc.equal(text, ""), None, text)
    lengths, items = (
        pc.list_value_length(cells).drop_null().unique().to_pylist(),
        pc.list_flatten(cells),
    )
    exact = pa.types.is_integer(items.type) and (pc.max(pc.abs(items)).as_py() or 0) < EXACT_IN_FP32
    if (exact or pa.types.is_floating(items.type)) and len(lengths) == 1 and lengths[0]:
        return cells.cast(pa.list_(pa.float32(), lengths[0]), safe=False)
    return cells.cast(pa.large_list(TEXT))
