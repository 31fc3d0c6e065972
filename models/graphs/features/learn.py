"""Make a recipe from the columns of a graph."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import pyarrow.compute as pc

from attendant.models.graphs.arrays import Floats
from attendant.models.graphs.columns import Column
from attendant.models.graphs.features.recipe import Numbers, Terms
from attendant.models.graphs.features.values import number_matrix, term_list, vector_matrix
from attendant.models.graphs.nodes import Nodes
from attendant.models.graphs.terms import Cut

SAMPLE_NODES = 100_000
SAMPLE_CELLS = 2**24
MOST_TERMS = 4096
FEWEST_COUNTS = 32
"""So many columns that are mostly zero are a bag of words, which scaling would turn to noise."""
MOST_CODES = 20
NORMAL_IQR = 1.349


def learn_parts(nodes: Nodes, columns: Sequence[Column]) -> list[Numbers | Terms]:
    """A column that tells no node from another gives no part."""
    columns = sorted(columns, key=lambda column: column.name)
    parts = list(_scalars(nodes, [column for column in columns if column.type == "number"]))
    for column in columns:
        if column.type == "vector":
            parts += _vector(nodes, column)
        elif column.type in ("category", "list", "text"):
            parts += _terms(nodes, column.name, column.type)
        elif column.type == "name":  # Only where the user has asked for it.
            parts += _terms(nodes, column.name, "text")
    return parts


def _sample(nodes: Nodes, width: int) -> Nodes:
    most = min(SAMPLE_NODES, max(SAMPLE_CELLS // width, 1000))
    if len(nodes) <= most:
        return nodes
    return nodes.take(np.sort(np.random.default_rng(0).choice(len(nodes), most, replace=False)))


def _scalars(nodes: Nodes, columns: list[Column]) -> Iterator[Numbers | Terms]:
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
    gaps = np.array([column.missing > 0 for column in columns])[~counts]
    yield _scaled(
        tuple(names[~counts]), None, values[:, ~counts], tuple(np.flatnonzero(gaps).tolist())
    )
    for name, column in zip(names[~counts], values[:, ~counts].T, strict=True):
        distinct = np.unique(column[~np.isnan(column)])
        if 2 < len(distinct) <= MOST_CODES and (distinct == np.floor(distinct)).all():
            yield from _terms(nodes, name, "code")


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
    centers, scales = [], []
    for column in values.T:
        present = column[~np.isnan(column)].astype(np.float64)
        low, middle, high = np.percentile(present, (25, 50, 75)) if len(present) else (0, 0, 0)
        flag = np.isin(present, (0, 1)).all()
        centers.append(0.0 if flag else float(middle))
        scales.append(
            1.0 if flag else max(float((high - low) / NORMAL_IQR or present.std() or 1), 1e-30)
        )
    return Numbers(
        columns=columns,
        vector_width=width,
        treatment="scaled",
        centers=tuple(centers),
        scales=tuple(scales),
        gaps=gaps,
    )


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
