"""Make a recipe from the columns of a graph."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import pyarrow.compute as pc

from attendant.core.warnings import Warnings
from attendant.graphs.arrays import EXACT_IN_FP32, Doubles, Floats, Indices
from attendant.graphs.columns import (
    MOST_CODES,
    Column,
    are_whole,
    has_leading_zeros,
    look_like_codes,
)
from attendant.graphs.dates import day_order
from attendant.graphs.features.encoder import CYCLE_S
from attendant.graphs.features.evidence import values_tell
from attendant.graphs.features.recipe import Dates, Numbers, Recipe, Terms
from attendant.graphs.features.values import (
    date_list,
    number_matrix,
    term_list,
    vector_matrix,
    without_strays,
)
from attendant.graphs.nodes import Nodes
from attendant.graphs.numbers import parse_numbers
from attendant.graphs.terms import Cut

SAMPLE_NODES = 100_000
SAMPLE_CELLS = 2**24
MOST_TERMS = 4096
FEWEST_COUNTS = 32
"""So many columns that are mostly zero are a bag of words, which scaling would turn to noise."""
NODES_A_CODE = 3
NORMAL_IQR = 1.349


def learn_recipe(
    given: Nodes, columns: Sequence[Column], labels: Indices | None, warnings: Warnings
) -> Recipe:
    """A column that tells no node from another gives no part. `labels` show which are codes."""
    columns = sorted(columns, key=lambda column: column.name)
    dates = {c.name: day_order(given.table[c.name])[0] for c in columns if c.type == "date"}
    parsed = [column.name for column in columns if column.type in ("number", "date")]
    nodes = without_strays(given, parsed, dates, warnings)
    strays = [
        name for name in parsed if nodes.table[name].null_count > given.table[name].null_count
    ]
    numbers = [column for column in columns if column.type == "number"]
    parts: list[Numbers | Terms | Dates] = list(_scalars(nodes, numbers, strays, labels))
    for column in columns:
        if column.type == "vector":
            parts += _vector(nodes, column)
        elif column.type == "date":
            parts += _dates(nodes, column.name, dates[column.name])
        elif column.type == "category":
            parts += _categories(nodes, column.name)
        elif column.type in ("list", "text", "name"):
            parts += _terms(nodes, column.name, column.type)
    used = {name for part in parts for name in part.columns}
    return Recipe(parts=tuple(parts), with_strays=tuple(name for name in strays if name in used))


def _sample(nodes: Nodes, width: int) -> Nodes:
    most = min(SAMPLE_NODES, max(SAMPLE_CELLS // width, 1000))
    if len(nodes) <= most:
        return nodes
    return nodes.take(np.sort(np.random.default_rng(0).choice(len(nodes), most, replace=False)))


def _scalars(
    nodes: Nodes, columns: list[Column], strays: list[str], labels: Indices | None
) -> Iterator[Numbers | Terms]:
    columns = [column for column in columns if len(nodes.table[column.name].unique()) > 1]
    if not columns:
        return
    names = np.array([column.name for column in columns], object)
    values = number_matrix(_sample(nodes, len(names)), list(names))
    counts = ~(values < 0).any(0) & ((values > 0).mean(0) < 0.5)
    if counts.sum() >= FEWEST_COUNTS:
        yield Numbers(columns=tuple(names[counts]), treatment="counts")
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
        if len(distinct) <= MOST_CODES or _may_be_codes(nodes, name, labels):
            yield from _categories(nodes, name)


def _may_be_codes(nodes: Nodes, column: str, labels: Indices | None) -> bool:
    """Of whole numbers. A category for each would only be noise beside an age or a count."""
    cells = nodes.table[column]
    if NODES_A_CODE * len(cells.unique()) > len(cells) - cells.null_count:
        return False
    values = parse_numbers(cells, nodes.decimal_comma)[0]
    return look_like_codes(np.unique(values[~np.isnan(values)])) or (
        labels is not None and values_tell(values, labels)
    )


def _categories(nodes: Nodes, column: str) -> Iterator[Terms]:
    """Whole numbers go by their value where that loses nothing, so that `7.0` is `7`."""
    cells = nodes.table[column].unique()
    values, wrong = parse_numbers(cells, nodes.decimal_comma)
    values = values[~np.isnan(values)]
    exact = len(values) and are_whole(values) and abs(values).max() < EXACT_IN_FP32
    by_value = exact and not wrong.any() and not has_leading_zeros(cells)
    return _terms(nodes, column, "code" if by_value else "category")


def _dates(nodes: Nodes, column: str, day_first: bool | None) -> Iterator[Dates]:
    seconds = date_list(nodes, column, day_first)
    present = seconds[~np.isnan(seconds)]
    if not len(present) or not (span := np.ptp(present)):
        return
    # A cycle says something of its own if it comes round again, and is not always at one point.
    cycles = [
        cycle
        for cycle, length in CYCLE_S.items()
        if (span > 1.5 * length or cycle == "day") and np.ptp(present % length) > length / 4
    ]
    center, scale = _center_and_scale(present)
    yield Dates(
        columns=(column,),
        day_first=day_first,
        center=center,
        scale=scale,
        cycles=tuple(cycles),
        gaps=len(present) < len(seconds),
    )


def _vector(nodes: Nodes, column: Column) -> Iterator[Numbers]:
    first = np.array([pc.index(nodes.table[column.name].is_valid(), True).as_py()])
    width = vector_matrix(nodes.take(first), column.name).shape[1]
    values = vector_matrix(_sample(nodes, width), column.name, width)
    if (values == values[0]).all():
        return
    if width >= FEWEST_COUNTS and not (values < 0).any() and (values > 0).mean() < 0.5:
        yield Numbers(columns=(column.name,), vector_width=width, treatment="counts")
        return
    gaps = np.isnan(values)
    alone = np.asarray((gaps & ~gaps.all(1, keepdims=True)).any(0))
    alone[0] |= gaps.any()  # One input is enough to say that a whole vector is missing.
    yield _scaled((column.name,), width, values, tuple(np.flatnonzero(alone).tolist()))


def _scaled(
    columns: tuple[str, ...], width: int | None, values: Floats, gaps: tuple[int, ...]
) -> Numbers:
    present = (column[~np.isnan(column)].astype(np.float64) for column in values.T)
    centers, scales = zip(*map(_center_and_scale, present), strict=True)
    return Numbers(
        columns=columns,
        vector_width=width,
        treatment="scaled",
        centers=centers,
        scales=scales,
        gaps=gaps,
    )


def _center_and_scale(values: Doubles) -> tuple[float, float]:
    if np.isin(values, (0, 1)).all():
        return 0.0, 1.0
    low, middle, high = np.percentile(values, (25, 50, 75))
    return float(middle), max(float((high - low) / NORMAL_IQR or values.std() or 1), 1e-30)


def _terms(nodes: Nodes, column: str, cut: Cut | Literal["code"]) -> Iterator[Terms]:
    sample = _sample(nodes, 1)
    rows, terms = term_list(sample, column, cut)
    encoded = terms.dictionary_encode()
    distinct = len(encoded.dictionary)
    pairs = np.unique(rows * max(distinct, 1) + np.asarray(encoded.indices))
    holders = np.bincount(pairs % max(distinct, 1), minlength=distinct)
    telling = [
        (-count, term)
        for count, term in zip(holders.tolist(), encoded.dictionary.to_pylist(), strict=True)
        if 1 < count < len(sample)
    ]
    if kept := sorted(telling)[:MOST_TERMS]:
        rarity = [1 + np.log(len(sample) / -count) if cut == "text" else 1.0 for count, _ in kept]
        yield Terms(
            columns=(column,),
            cut=cut,
            vocabulary=tuple(term for _, term in kept),
            weights=tuple(rarity),
        )
