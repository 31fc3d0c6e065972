"""The feature pipeline: applies a feature schema to node columns, giving a model's input matrix."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, Protocol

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
from attendant.graphs.cells import Tokenization, as_text, parse_numbers, split_vector, tokenize
from attendant.graphs.columns import match_columns
from attendant.graphs.dates import DAY_S, parse_dates
from attendant.graphs.features.schema import (
    Cycle,
    DateFeature,
    DegreeFeature,
    FeatureSchema,
    NumericFeature,
    TermFeature,
)
from attendant.graphs.graph import Graph, Nodes
from attendant.graphs.overlay import Overlay

Embed = Callable[[Sequence[str], Warnings], Floats]


LARGEST = 1e30

BLOCK_CELLS = 2**19
LINEAR_RANGE = 2
"""Scaled numbers grow in proportion up to about here, and by their logarithm beyond."""
CYCLE_S: dict[Cycle, float] = {"year": 365.2425 * DAY_S, "week": 7 * DAY_S, "day": DAY_S}
CYCLE_RADIUS = 0.5
"""The scale of the cyclic date features. It is small, since most dates matter only as a trend."""


class TextModel(Protocol):
    """An embedding model for text columns."""

    archive: Path
    """Its bundle as a tar file, of which a fitted model keeps a copy."""

    def embed(self, texts: Sequence[str], warnings: Warnings) -> Floats: ...


class FeaturePipeline:
    """Computes node features. `positional_encoding` has a row for each node, sorted by id."""

    def __init__(
        self,
        schema: FeatureSchema,
        positional_encoding: Floats | None = None,
        embed: Embed | None = None,
    ) -> None:
        self._embed = embed
        self.schema = schema
        self.names = schema.input_names()
        self.block_rows = max(BLOCK_CELLS // len(self.names), 256)
        self._columns = schema.columns
        self._positional_encoding = positional_encoding
        self._dates = {
            p.columns[0]: p.day_first for p in schema.parts if isinstance(p, DateFeature)
        }
        self._numeric_columns = {
            c for p in schema.parts if isinstance(p, NumericFeature) for c in p.columns
        }
        self._vocabularies = [
            pa.array(part.vocabulary, TEXT) if isinstance(part, TermFeature) else None
            for part in schema.parts
        ]

    def bind(self, graph: Overlay, warnings: Warnings) -> Callable[[Indices], Floats]:
        """Check the graph against the schema. Return a function from sorted nodes to features."""
        own = self.schema.placement
        if own is not None and own.fingerprint != graph.base.fingerprint:
            raise GraphError(
                "this model was fitted on the structure and the known labels of one graph, and "
                "fits no other; fit a model on this graph, or lay new nodes over that one with add",
                param="graph",
                code="model_bound_to_graph",
            )
        added = graph.added and self._select_columns(graph.added, "the added nodes lack")
        base = self._select_columns(graph.base.nodes, "the graph lacks")

        def features(rows: Indices) -> Floats:
            old, new = np.split(rows, [np.searchsorted(rows, len(base))])
            blocks = [
                self._encode(nodes.take(part - offset), graph, part, warnings)
                for nodes, part, offset in ((base, old, 0), (added, new, len(base)))
                if nodes is not None and len(part)
            ]
            return blocks[0] if len(blocks) == 1 else np.vstack(blocks)

        return features

    def _select_columns(self, nodes: Nodes, subject: str) -> Nodes:
        """Keep only the schema's columns, renamed to the schema's spelling."""
        found = match_columns(nodes.names, self._columns)
        if lacking := [name for name, own in zip(self._columns, found, strict=True) if own is None]:
            raise GraphError(
                f"{subject} columns that the model needs: {quote_all(lacking)}; "
                f"the columns there are {quote_all(nodes.names)}",
                code="missing_column",
            )
        return replace(nodes, table=nodes.table.select(found).rename_columns(self._columns))

    def _encode(self, nodes: Nodes, graph: Overlay, rows: Indices, warnings: Warnings) -> Floats:
        """Compute the features of `nodes`, the graph's `rows`: all base nodes, or all added."""
        if self.schema.embedded:
            assert self._embed is not None
            nodes = with_text_embeddings(nodes, self.schema.embedded, self._embed, warnings)
        nodes = without_invalid_cells(nodes, self.schema.with_strays, self._dates, warnings)
        blocks = []
        for part, vocabulary in zip(self.schema.parts, self._vocabularies, strict=True):
            if isinstance(part, NumericFeature):
                blocks += _encode_numbers(part, nodes)
            elif isinstance(part, TermFeature):
                # An unseen code is no loss if the column is also read as a number.
                reported = Warnings() if part.columns[0] in self._numeric_columns else warnings
                blocks.append(_encode_terms(part, vocabulary, nodes, reported))
            elif isinstance(part, DateFeature):
                blocks.append(_encode_dates(part, nodes))
            elif isinstance(part, DegreeFeature):
                degrees = np.diff(graph.edges_to(rows).indptr)
                blocks.append((degrees[:, None] >= part.steps).astype(np.float32))
            else:
                blocks.append(self._positions(graph.base, rows))
        return blocks[0] if len(blocks) == 1 else np.hstack(blocks)

    def _positions(self, base: Graph, rows: Indices) -> Floats:
        assert self._positional_encoding is not None
        if rows[0] >= len(base.nodes):  # Added nodes have no precomputed features.
            return np.zeros((len(rows), self._positional_encoding.shape[1]), np.float32)
        return np.asarray(self._positional_encoding[base.ranks[rows]])


def _encode_numbers(part: NumericFeature, nodes: Nodes) -> list[Floats]:
    if part.vector_width is None:
        values = number_matrix(nodes, part.columns)
    else:
        values = vector_matrix(nodes, part.columns[0], part.vector_width)
    gaps = np.isnan(values)
    has_gaps = gaps.any()
    if part.treatment == "raw":
        if has_gaps:
            row, place = np.argwhere(gaps)[0]
            column = part.columns[0 if part.vector_width else place]
            raise _invalid_cell(nodes, column, row, "filled with numbers for this model")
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


def _encode_dates(part: DateFeature, nodes: Nodes) -> Floats:
    seconds = date_list(nodes, part.columns[0], part.day_first)
    inputs = [LINEAR_RANGE * np.arcsinh((seconds - part.center) / (part.scale * LINEAR_RANGE))]
    for cycle in part.cycles:
        angles = 2 * np.pi * seconds / CYCLE_S[cycle]
        inputs += [CYCLE_RADIUS * np.cos(angles), CYCLE_RADIUS * np.sin(angles)]
    if part.gaps:
        inputs.append(np.isnan(seconds))
    return np.asarray(np.nan_to_num(np.stack(inputs, 1)), np.float32)


def _encode_terms(
    part: TermFeature, vocabulary: pa.Array, nodes: Nodes, warnings: Warnings
) -> Floats:
    (column,) = part.columns
    rows, terms = term_list(nodes, column, part.cut)
    places = positions_of(pc.index_in(terms, vocabulary))
    known = places >= 0
    if part.cut in ("category", "code") and not known.all():
        warnings.add(
            "unknown_categories",
            f"the column {quote(column)} has values that were rare or absent when the model was "
            "fitted; they count as empty",
        )
    values = np.zeros((len(nodes), len(vocabulary)), np.float32)
    values[rows[known], places[known]] = np.array(part.weights, np.float32)[places[known]]
    return _l2_normalize(values)


def _l2_normalize(values: Floats) -> Floats:
    values /= np.sqrt(np.einsum("ij,ij->i", values, values)).clip(1e-12)[:, None]
    return values


def with_text_embeddings(
    nodes: Nodes, columns: Sequence[str], embed: Embed, warnings: Warnings
) -> Nodes:
    """Replace text columns by their embeddings. Each distinct text is embedded once."""
    table = nodes.table
    for name in columns:
        cells = as_text(unchunked(table[name]))
        texts = cells.drop_null().unique()
        distinct = vector_column(embed(texts.to_pylist() or [""], warnings))
        column = distinct.take(pc.index_in(cells, texts))
        table = table.set_column(nodes.names.index(name), name, column)
    types = {name: kind for name, kind in nodes.types.items() if name not in columns}
    return replace(nodes, table=table, types=types)


def number_matrix(nodes: Nodes, columns: Sequence[str]) -> Floats:
    """Parse numeric columns into [nodes, columns], with NaN for a missing value."""
    by_type: dict[pa.DataType, list[int]] = {}
    cells = nodes.table.select(columns).columns
    for position, column in enumerate(cells):
        by_type.setdefault(column.type, []).append(position)
    matrix = np.empty((len(nodes), len(columns)), np.float32)
    for positions in by_type.values():
        joined = pa.concat_arrays([unchunked(cells[position]) for position in positions])
        values, wrong = parse_numbers(joined, nodes.decimal_comma)
        if wrong.any():
            place, row = divmod(int(wrong.argmax()), len(nodes))
            raise _invalid_cell(nodes, columns[positions[place]], row, "a number")
        matrix[:, positions] = values.clip(-LARGEST, LARGEST).reshape(len(positions), -1).T
    return matrix


def vector_matrix(nodes: Nodes, column: str, width: int | None = None) -> Floats:
    """Parse a column of vectors into [nodes, width], with NaN for a missing vector."""
    lists = split_vector(unchunked(nodes.table[column]))
    present = mask_of(lists.is_valid())
    lengths = np.asarray(pc.list_value_length(lists).fill_null(0))
    width = width or int(lengths[present.argmax()])
    wanted = f"a list of {width} numbers"
    if (uneven := present & (lengths != width)).any():
        row = int(uneven.argmax())
        raise _invalid_cell(nodes, column, row, f"{wanted} (it has {lengths[row]})")
    items = lists.flatten()
    if pa.types.is_float32(items.type):
        values = items.to_numpy(zero_copy_only=False)
    else:
        values, wrong = parse_numbers(items)
        if wrong.any():
            raise _invalid_cell(
                nodes, column, np.flatnonzero(present)[wrong.argmax() // width], wanted
            )
    rows: Floats = values.clip(-LARGEST, LARGEST).astype(np.float32, copy=False).reshape(-1, width)
    if present.all():
        return rows
    matrix = np.full((len(nodes), width), np.nan, np.float32)
    matrix[present] = rows
    return matrix


def date_list(nodes: Nodes, column: str, day_first: bool | None) -> Doubles:
    """Parse a column of dates into Unix times, with NaN for a missing value."""
    seconds, wrong = parse_dates(nodes.table[column], day_first)
    if wrong.any():
        raise _invalid_cell(nodes, column, wrong.argmax(), "a date, such as 2021-03-31")
    return seconds


def without_invalid_cells(
    nodes: Nodes, columns: Sequence[str], dates: Mapping[str, bool | None], warnings: Warnings
) -> Nodes:
    """Turn unparsable cells into missing values. Columns in `dates` hold dates, others numbers."""
    table = nodes.table
    for name in columns:
        cells = unchunked(table[name])
        if name in dates:
            wanted, wrong = "date", parse_dates(cells, dates[name])[1]
        else:
            wanted, wrong = "number", parse_numbers(cells, nodes.decimal_comma)[1]
        if not wrong.any():
            continue
        row, opening = int(wrong.argmax()), f"in the column {quote(name)}, a cell that is no"
        if not any(warning.message.startswith(opening) for warning in warnings):
            warnings.add(
                "stray_cells",
                f"{opening} {wanted} counts as a gap, such as {quote(cells[row].as_py())} "
                f"of the node {quote(nodes.id_of(row))}",
            )
        emptied = cells.take(pa.array(np.arange(len(cells)), mask=wrong))
        table = table.set_column(nodes.names.index(name), name, emptied)
    return nodes if table is nodes.table else replace(nodes, table=table)


def term_list(
    nodes: Nodes, column: str, cut: Tokenization | Literal["code"]
) -> tuple[Indices, Cells]:
    """Like `tokenize`, and also for codes: `1` equals `1.0`, and any word becomes `other`."""
    if cut != "code":
        return tokenize(nodes.table[column], cut)
    values, wrong = parse_numbers(unchunked(nodes.table[column]), nodes.decimal_comma)
    codes = pa.array(values.clip(-LARGEST, LARGEST).astype(np.float32), from_pandas=True)
    return tokenize(pc.if_else(wrong, pa.scalar("other", TEXT), codes.cast(TEXT)), "category")


def _invalid_cell(nodes: Nodes, column: str, row: int | np.integer, wanted: str) -> GraphError:
    value = nodes.table[column][int(row)].as_py()
    return GraphError(
        f"the node {quote(nodes.id_of(row))} has {'nothing' if value is None else quote(value)} "
        f"in the column {quote(column)}, which should be {wanted}",
        code="invalid_feature",
    )
