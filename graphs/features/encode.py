"""Encode the columns of nodes or edges as numbers, as a feature schema says."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Literal, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from attendant.core.errors import GraphError, quote, quote_all
from attendant.core.warnings import Warnings
from attendant.graphs.arrays import (
    TEXT,
    Cells,
    Doubles,
    Floats,
    Indices,
    mask_of,
    positions_of,
    unchunked,
    vector_column,
)
from attendant.graphs.attributes import Attributes
from attendant.graphs.cells import Tokenization, as_text, parse_numbers, split_vector, tokenize
from attendant.graphs.columns import SAMPLE_ROWS, ColumnType, match_columns
from attendant.graphs.dates import DAY_S, day_order, parse_dates
from attendant.graphs.features.schema import (
    Cycle,
    DateFeature,
    FeatureSchema,
    NumericFeature,
    TermFeature,
)

Embed = Callable[[Sequence[str], Warnings], Floats]
Rows = TypeVar("Rows", bound=Attributes)

LARGEST = 1e30

BLOCK_CELLS = 2**19
LINEAR_RANGE = 2
"""Scaled numbers grow in proportion up to about here, and by their logarithm beyond."""
CYCLE_S: dict[Cycle, float] = {"year": 365.2425 * DAY_S, "week": 7 * DAY_S, "day": DAY_S}
CYCLE_RADIUS = 0.5
"""The scale of the cyclic date features. It is small, since most dates matter only as a trend."""


class ColumnEncoder:
    """Computes those features of a schema that come from a row's own columns."""

    def __init__(self, schema: FeatureSchema, embed: Embed | None = None) -> None:
        self._schema, self._embed, self._columns = schema, embed, schema.columns
        self._dates = {
            p.columns[0]: p.day_first for p in schema.parts if isinstance(p, DateFeature)
        }
        self._numeric_columns = {
            c for p in schema.parts if isinstance(p, NumericFeature) for c in p.columns
        }
        self._vocabularies = {
            place: pa.array(part.vocabulary, TEXT)
            for place, part in enumerate(schema.parts)
            if isinstance(part, TermFeature)
        }

    def select(self, rows: Rows, subject: str) -> Rows:
        """Keep only the schema's columns, renamed to the schema's spelling."""
        found = match_columns(rows.names, self._columns)
        if lacking := [name for name, own in zip(self._columns, found, strict=True) if own is None]:
            raise GraphError(
                f"{subject} columns that the model needs: {quote_all(lacking)}; "
                f"the columns there are {quote_all(rows.names)}",
                code="missing_column",
            )
        return replace(rows, table=rows.table.select(found).rename_columns(self._columns))

    def encode(self, rows: Attributes, warnings: Warnings) -> dict[int, list[Floats]]:
        """Encode rows that `select` has returned. The keys are places in the schema's parts."""
        if self._schema.embedded:
            assert self._embed is not None
            rows = with_text_embeddings(rows, self._schema.embedded, self._embed, warnings)
        rows = without_invalid_cells(rows, self._schema.with_strays, self._dates, warnings)
        blocks = {}
        for place, part in enumerate(self._schema.parts):
            if isinstance(part, NumericFeature):
                blocks[place] = _encode_numbers(part, rows)
            elif isinstance(part, TermFeature):
                # An unseen code is no loss if the column is also read as a number.
                reported = Warnings() if part.columns[0] in self._numeric_columns else warnings
                blocks[place] = [_encode_terms(part, self._vocabularies[place], rows, reported)]
            elif isinstance(part, DateFeature):
                blocks[place] = [_encode_dates(part, rows)]
        return blocks


def _encode_numbers(part: NumericFeature, rows: Attributes) -> list[Floats]:
    if part.vector_width is None:
        values = number_matrix(rows, part.columns)
    else:
        values = vector_matrix(rows, part.columns[0], part.vector_width)
    gaps = np.isnan(values)
    has_gaps = gaps.any()
    if part.treatment == "raw":
        if has_gaps:
            row, place = np.argwhere(gaps)[0]
            column = part.columns[0 if part.vector_width else place]
            raise _invalid_cell(rows, column, row, "filled with numbers for this model")
        return [values]
    if part.treatment == "scaled":
        values -= np.array(part.centers, np.float32)
        with np.errstate(over="ignore"):
            values /= np.array(part.scales, np.float32) * LINEAR_RANGE
    if has_gaps:
        values[gaps] = 0
    values = np.arcsinh(values.clip(-LARGEST, LARGEST, out=values), out=values)
    if part.treatment == "counts":
        return [_l2_normalize(values)]
    values *= LINEAR_RANGE
    return [values, gaps[:, part.gaps].astype(np.float32)] if part.gaps else [values]


def _encode_dates(part: DateFeature, rows: Attributes) -> Floats:
    seconds = date_list(rows, part.columns[0], part.day_first)
    inputs = [LINEAR_RANGE * np.arcsinh((seconds - part.center) / (part.scale * LINEAR_RANGE))]
    for cycle in part.cycles:
        angles = 2 * np.pi * seconds / CYCLE_S[cycle]
        inputs += [CYCLE_RADIUS * np.cos(angles), CYCLE_RADIUS * np.sin(angles)]
    if part.gaps:
        inputs.append(np.isnan(seconds))
    return np.asarray(np.nan_to_num(np.stack(inputs, 1)), np.float32)


def _encode_terms(
    part: TermFeature, vocabulary: pa.Array, rows: Attributes, warnings: Warnings
) -> Floats:
    (column,) = part.columns
    owners, terms = term_list(rows, column, part.cut)
    places = positions_of(pc.index_in(terms, vocabulary))
    known = places >= 0
    if part.cut in ("category", "code") and not known.all():
        warnings.add(
            "unknown_categories",
            f"the column {quote(column)} has values that were rare or absent when the model was "
            "fitted; they count as empty",
        )
    values = np.zeros((len(rows), len(vocabulary)), np.float32)
    values[owners[known], places[known]] = np.array(part.weights, np.float32)[places[known]]
    return _l2_normalize(values)


def _l2_normalize(values: Floats) -> Floats:
    values /= np.sqrt(np.einsum("ij,ij->i", values, values)).clip(1e-12)[:, None]
    return values


def with_text_embeddings(
    rows: Rows, columns: Sequence[str], embed: Embed, warnings: Warnings
) -> Rows:
    """Replace text columns by their embeddings. Each distinct text is embedded once."""
    table = rows.table
    for name in columns:
        cells = as_text(unchunked(table[name]))
        texts = cells.drop_null().unique()
        distinct = vector_column(embed(texts.to_pylist() or [""], warnings))
        column = distinct.take(pc.index_in(cells, texts))
        table = table.set_column(rows.names.index(name), name, column)
    types = {name: kind for name, kind in rows.types.items() if name not in columns}
    return replace(rows, table=table, types=types)


def number_matrix(rows: Attributes, columns: Sequence[str]) -> Floats:
    """Parse numeric columns into [rows, columns], with NaN for a missing value."""
    by_type: dict[pa.DataType, list[int]] = {}
    cells = rows.table.select(columns).columns
    for position, column in enumerate(cells):
        by_type.setdefault(column.type, []).append(position)
    matrix = np.empty((len(rows), len(columns)), np.float32)
    for positions in by_type.values():
        joined = pa.concat_arrays([unchunked(cells[position]) for position in positions])
        values, wrong = parse_numbers(joined, rows.decimal_comma)
        if wrong.any():
            place, row = divmod(int(wrong.argmax()), len(rows))
            raise _invalid_cell(rows, columns[positions[place]], row, "a number")
        matrix[:, positions] = values.clip(-LARGEST, LARGEST).reshape(len(positions), -1).T
    return matrix


def vector_matrix(rows: Attributes, column: str, width: int | None = None) -> Floats:
    """Parse a column of vectors into [rows, width], with NaN for a missing vector."""
    lists = split_vector(unchunked(rows.table[column]))
    present = mask_of(lists.is_valid())
    lengths = np.asarray(pc.list_value_length(lists).fill_null(0))
    width = width or int(lengths[present.argmax()])
    wanted = f"a list of {width} numbers"
    if (uneven := present & (lengths != width)).any():
        row = int(uneven.argmax())
        raise _invalid_cell(rows, column, row, f"{wanted} (it has {lengths[row]})")
    items = lists.flatten()
    if pa.types.is_float32(items.type):
        values = items.to_numpy(zero_copy_only=False)
    else:
        values, wrong = parse_numbers(items)
        if wrong.any():
            raise _invalid_cell(
                rows, column, np.flatnonzero(present)[wrong.argmax() // width], wanted
            )
    vectors: Floats = (
        values.clip(-LARGEST, LARGEST).astype(np.float32, copy=False).reshape(-1, width)
    )
    if present.all():
        return vectors
    matrix = np.full((len(rows), width), np.nan, np.float32)
    matrix[present] = vectors
    return matrix


def date_list(rows: Attributes, column: str, day_first: bool | None) -> Doubles:
    """Parse a column of dates into Unix times, with NaN for a missing value."""
    seconds, wrong = parse_dates(rows.table[column], day_first)
    if wrong.any():
        raise _invalid_cell(rows, column, wrong.argmax(), "a date, such as 2021-03-31")
    return seconds


def check_cells(rows: Attributes, earlier: Attributes, types: Mapping[str, ColumnType]) -> None:
    """Raise unless the numbers, dates and vectors of new rows read as those of `earlier` do."""
    for name, own in zip(earlier.names, match_columns(rows.names, earlier.names), strict=True):
        if own is None or types.get(name) not in ("number", "date", "vector"):
            continue
        if types[name] == "number":
            number_matrix(rows, [own])
            continue
        first = pc.index(earlier.table[name].is_valid(), True).as_py()
        sample = earlier.table[name][first : first + SAMPLE_ROWS]
        if types[name] == "date":
            date_list(rows, own, day_order(sample)[0])
        elif rows.table[own].null_count < len(rows):
            vector_matrix(rows, own, len(split_vector(unchunked(sample[:1]))[0]))


def without_invalid_cells(
    rows: Rows, columns: Sequence[str], dates: Mapping[str, bool | None], warnings: Warnings
) -> Rows:
    """Turn unparsable cells into missing values. Columns in `dates` hold dates, others numbers."""
    table = rows.table
    for name in columns:
        cells = unchunked(table[name])
        if name in dates:
            wanted, wrong = "date", parse_dates(cells, dates[name])[1]
        else:
            wanted, wrong = "number", parse_numbers(cells, rows.decimal_comma)[1]
        if not wrong.any():
            continue
        row, opening = int(wrong.argmax()), f"in the column {quote(name)}, a cell that is no"
        if not any(warning.message.startswith(opening) for warning in warnings):
            warnings.add(
                "stray_cells",
                f"{opening} {wanted} counts as a gap, such as {quote(cells[row].as_py())} "
                f"of {rows.describe(row)}",
            )
        emptied = cells.take(pa.array(np.arange(len(cells)), mask=wrong))
        table = table.set_column(rows.names.index(name), name, emptied)
    return rows if table is rows.table else replace(rows, table=table)


def term_list(
    rows: Attributes, column: str, cut: Tokenization | Literal["code"]
) -> tuple[Indices, Cells]:
    """Like `tokenize`, and also for codes: `1` equals `1.0`, and any word becomes `other`."""
    if cut != "code":
        return tokenize(rows.table[column], cut)
    values, wrong = parse_numbers(unchunked(rows.table[column]), rows.decimal_comma)
    codes = pa.array(values.clip(-LARGEST, LARGEST).astype(np.float32), from_pandas=True)
    return tokenize(pc.if_else(wrong, pa.scalar("other", TEXT), codes.cast(TEXT)), "category")


def _invalid_cell(rows: Attributes, column: str, row: int | np.integer, wanted: str) -> GraphError:
    value = rows.table[column][int(row)].as_py()
    return GraphError(
        f"{rows.describe(row)} has {'nothing' if value is None else quote(value)} "
        f"in the column {quote(column)}, which should be {wanted}",
        code="invalid_feature",
    )
