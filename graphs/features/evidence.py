"""Whether the terms of a column tell the labels, before any model is trained on them."""

import numpy as np

from attendant.graphs.arrays import Cells, Doubles, Indices

STANDARD_ERRORS = 3.5
"""Two nodes that share a term each count the other, so this is about 2.5 true ones."""
BINS = 8


def terms_tell(rows: Indices, terms: Cells, labels: Indices) -> bool:
    """Whether nodes that share a term share a class more often than any two nodes do."""
    every = np.arange(len(labels))
    numbered = np.asarray(terms.dictionary_encode().indices)
    return _is_above(_agreement(rows, numbered, labels), _agreement(every, 0 * every, labels))


def values_tell(values: Doubles, labels: Indices) -> bool:
    """Whether nodes of one value share a class more often than nodes of nearby values do."""
    rows = np.flatnonzero(~np.isnan(values))
    distinct, ranks = np.unique(values[rows], return_inverse=True)
    bins = ranks * BINS // len(distinct)
    return _is_above(_agreement(rows, ranks, labels), _agreement(rows, bins, labels))


def _agreement(rows: Indices, groups: Indices, labels: Indices) -> Doubles:
    """For each labelled node, the share of the others in its groups that have its class, or NaN."""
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
