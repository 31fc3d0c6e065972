"""Infer a feature schema from a graph's columns: scaling, vocabularies and date formats."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import pyarrow.compute as pc

from attendant.core.warnings import Warnings
from attendant.graphs.arrays import EXACT_IN_FP32, Cells, Doubles, Floats, Indices
from attendant.graphs.attributes import Attributes
from attendant.graphs.cells import Tokenization, parse_numbers
from attendant.graphs.columns import (
    MAX_CODES,
    Column,
    are_whole,
    has_leading_zeros,
    look_like_codes,
)
from attendant.graphs.dates import day_order
from attendant.graphs.features.encode import (
    CYCLE_S,
    date_list,
    number_matrix,
    term_list,
    vector_matrix,
    without_invalid_cells,
)
from attendant.graphs.features.schema import DateFeature, FeatureSchema, NumericFeature, TermFeature

STANDARD_ERRORS = 3.5
"""The threshold of significance. Each pair of nodes counts twice, so it is about 2.5 true ones."""
BINS = 8

SAMPLE_NODES = 100_000
SAMPLE_CELLS = 2**24
MAX_TERMS = 4096
MIN_COUNT_COLUMNS = 32
"""This many mostly-zero columns are taken for a bag of words, which scaling would turn to noise."""
NODES_PER_CODE = 3
NORMAL_IQR = 1.349


def infer_schema(
    given: Attributes, columns: Sequence[Column], labels: Indices | None, warnings: Warnings
) -> FeatureSchema:
    """Make the features for these columns, leaving out constant ones.

    `labels`, if given, help to tell integer codes from quantities.
    """
    columns = sorted(columns, key=lambda column: column.name)
    dates = {c.name: day_order(given.table[c.name])[0] for c in columns if c.type == "date"}
    parsed = [column.name for column in columns if column.type in ("number", "date")]
    rows = without_invalid_cells(given, parsed, dates, warnings)
    strays = [name for name in parsed if rows.table[name].null_count > given.table[name].null_count]
    numbers = [column for column in columns if column.type == "number"]
    parts: list[NumericFeature | TermFeature | DateFeature] = list(
        _scalars(rows, numbers, strays, labels)
    )
    for column in columns:
        if column.type == "vector":
            parts += _vector(rows, column)
        elif column.type == "date":
            parts += _dates(rows, column.name, dates[column.name])
        elif column.type == "category":
            parts += _categories(rows, column.name)
        elif column.type in ("list", "text", "name"):
            parts += _terms(rows, column.name, column.type)
    used = {name for part in parts for name in part.columns}
    return FeatureSchema(
        parts=tuple(parts), with_strays=tuple(name for name in strays if name in used)
    )


def _sample(rows: Attributes, width: int) -> Attributes:
    most = min(SAMPLE_NODES, max(SAMPLE_CELLS // width, 1000))
    if len(rows) <= most:
        return rows
    return rows.take(np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False)))


def _scalars(
    rows: Attributes, columns: list[Column], strays: list[str], labels: Indices | None
) -> Iterator[NumericFeature | TermFeature]:
    columns = [column for column in columns if len(rows.table[column.name].unique()) > 1]
    if not columns:
        return
    names = np.array([column.name for column in columns], object)
    values = number_matrix(_sample(rows, len(names)), list(names))
    counts = ~(values < 0).any(0) & (2 * (values > 0).sum(0) < (~np.isnan(values)).sum(0))
    if counts.sum() >= MIN_COUNT_COLUMNS:
        yield NumericFeature(columns=tuple(names[counts]), treatment="counts")
    else:
        counts[:] = False
    if counts.all():
        return
    gaps = np.array([column.missing > 0 or column.name in strays for column in columns])[~counts]
    yield _scaled(
        tuple(names[~counts]), None, values[:, ~counts], tuple(np.flatnonzero(gaps).tolist())
    )
    for name, column in zip(names[~counts], values[:, ~counts].T, strict=True):
        distinct = np.unique(column[~np.isnan(column)])
        if len(distinct) <= 2 or not are_whole(distinct):
            continue
        if len(distinct) <= MAX_CODES or _may_be_codes(rows, name, labels):
            yield from _categories(rows, name)


def _may_be_codes(rows: Attributes, column: str, labels: Indices | None) -> bool:
    """Whether an integer column should also be one-hot encoded, unlike an age or a count."""
    cells = rows.table[column]
    if NODES_PER_CODE * len(cells.unique()) > len(cells) - cells.null_count:
        return False
    values = parse_numbers(cells, rows.decimal_comma)[0]
    return look_like_codes(np.unique(values[~np.isnan(values)])) or (
        labels is not None and _values_predict_labels(values, labels)
    )


def _categories(rows: Attributes, column: str) -> Iterator[TermFeature]:
    """One-hot encode a column. Integers are compared by value if possible, so `7.0` is `7`."""
    cells = rows.table[column].unique()
    values, wrong = parse_numbers(cells, rows.decimal_comma)
    values = values[~np.isnan(values)]
    exact = len(values) and are_whole(values) and abs(values).max() < EXACT_IN_FP32
    by_value = exact and not wrong.any() and not has_leading_zeros(cells)
    return _terms(rows, column, "code" if by_value else "category")


def _dates(rows: Attributes, column: str, day_first: bool | None) -> Iterator[DateFeature]:
    seconds = date_list(rows, column, day_first)
    present = seconds[~np.isnan(seconds)]
    if not len(present) or not (span := np.ptp(present)):
        return
    # A cycle is informative if the dates span it more than once, at different phases.
    cycles = [
        cycle
        for cycle, length in CYCLE_S.items()
        if (span > 1.5 * length or cycle == "day") and np.ptp(present % length) > length / 4
    ]
    center, scale = _center_and_scale(present)
    yield DateFeature(
        columns=(column,),
        day_first=day_first,
        center=center,
        scale=scale,
        cycles=tuple(cycles),
        gaps=len(present) < len(seconds),
    )


def _vector(rows: Attributes, column: Column) -> Iterator[NumericFeature]:
    first = np.array([pc.index(rows.table[column.name].is_valid(), True).as_py()])
    width = vector_matrix(rows.take(first), column.name).shape[1]
    values = vector_matrix(_sample(rows, width), column.name, width)
    if (values == values[0]).all():
        return
    is_sparse = 2 * (values > 0).sum() < (~np.isnan(values)).sum()
    if width >= MIN_COUNT_COLUMNS and not (values < 0).any() and is_sparse:
        yield NumericFeature(columns=(column.name,), vector_width=width, treatment="counts")
        return
    gaps = np.isnan(values)
    alone = np.asarray((gaps & ~gaps.all(1, keepdims=True)).any(0))
    alone[0] |= gaps.any()  # One input is enough to say that a whole vector is missing.
    yield _scaled((column.name,), width, values, tuple(np.flatnonzero(alone).tolist()))


def _scaled(
    columns: tuple[str, ...], width: int | None, values: Floats, gaps: tuple[int, ...]
) -> NumericFeature:
    present = (column[~np.isnan(column)].astype(np.float64) for column in values.T)
    centers, scales = zip(*map(_center_and_scale, present), strict=True)
    return NumericFeature(
        columns=columns,
        vector_width=width,
        treatment="scaled",
        centers=centers,
        scales=scales,
        gaps=gaps,
    )


def _center_and_scale(values: Doubles) -> tuple[float, float]:
    """Return the median and a robust standard deviation. Binary values are left unscaled."""
    if np.isin(values, (0, 1)).all():
        return 0.0, 1.0
    low, middle, high = np.percentile(values, (25, 50, 75))
    return float(middle), max(float((high - low) / NORMAL_IQR or values.std() or 1), 1e-30)


def _terms(
    rows: Attributes, column: str, cut: Tokenization | Literal["code"]
) -> Iterator[TermFeature]:
    """Build a vocabulary of the terms that some but not all nodes share. Words get IDF weights."""
    sample = _sample(rows, 1)
    owners, terms = term_list(sample, column, cut)
    encoded = terms.dictionary_encode()
    distinct = len(encoded.dictionary)
    pairs = np.unique(owners * max(distinct, 1) + np.asarray(encoded.indices))
    node_counts = np.bincount(pairs % max(distinct, 1), minlength=distinct)
    useful = [
        (-count, term)
        for count, term in zip(node_counts.tolist(), encoded.dictionary.to_pylist(), strict=True)
        if 1 < count < len(sample)
    ]
    if kept := sorted(useful)[:MAX_TERMS]:
        idf = [1 + np.log(len(sample) / -count) if cut == "text" else 1.0 for count, _ in kept]
        yield TermFeature(
            columns=(column,),
            cut=cut,
            vocabulary=tuple(term for _, term in kept),
            weights=tuple(idf),
        )


def terms_predict_labels(rows: Indices, terms: Cells, labels: Indices) -> bool:
    """Whether nodes that share a term share a class more often than any two nodes do."""
    every = np.arange(len(labels))
    numbered = np.asarray(terms.dictionary_encode().indices)
    return _is_above(_agreement(rows, numbered, labels), _agreement(every, 0 * every, labels))


def _values_predict_labels(values: Doubles, labels: Indices) -> bool:
    """Whether nodes of one value share a class more often than nodes of nearby values do."""
    rows = np.flatnonzero(~np.isnan(values))
    distinct, ranks = np.unique(values[rows], return_inverse=True)
    bins = ranks * BINS // len(distinct)
    return _is_above(_agreement(rows, ranks, labels), _agreement(rows, bins, labels))


def _agreement(rows: Indices, groups: Indices, labels: Indices) -> Doubles:
    """For each labelled node, return the share of its groups' other nodes in its class, or NaN."""
    known = labels[rows] >= 0
    pairs = np.unique(groups[known].astype(np.int64) * len(labels) + rows[known])
    groups, rows = np.divmod(pairs, len(labels))
    _, cells = np.unique(groups * (labels.max() + 1) + labels[rows], return_inverse=True)
    others, alike = np.bincount(groups)[groups] - 1, np.bincount(cells)[cells] - 1
    shares = np.bincount(rows, alike / others.clip(1), len(labels))
    counts = np.bincount(rows, others > 0, len(labels))
    return shares / np.where(counts > 0, counts, np.nan)


def _is_above(shares: Doubles, usual: Doubles) -> bool:
    gains = (shares - usual)[~np.isnan(shares - usual)]
    least = STANDARD_ERRORS * gains.std() / len(gains) ** 0.5 if len(gains) > 3 else np.inf
    return bool(len(gains) and gains.mean() > max(least, 1e-9))
