"""Detect label leakage: columns that give the labels away, and that unlabelled nodes lack.

Such a column was filled in with the label: a refund for each known fraud. A model that leans on it
scores well on held-out labels, and is wrong on the rest. A column that one kind of node lacks
looks the same, so the labelled nodes are compared only with unlabelled ones of their own kind.
"""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from attendant.graphs.arrays import TEXT, Cells, Indices, Mask, positions_of, unchunked
from attendant.graphs.attributes import EdgeTable, Nodes
from attendant.graphs.cells import missing_mask
from attendant.graphs.graph import Graph

MISSING = -1
EXCEPTIONS = 0.02
"""The share of unlabelled nodes that may differ from a leaking column's default value."""
RARER = 25
"""Among unlabelled nodes, a leaking column's other values are at least this many times rarer."""
CHANCE = 1e-4
MOSTLY = 0.8
FEW = 0.1
EDGES_EXPECTED = 4
PROBED_ROWS = 2000
_NOTHING = re.compile(r"[0.,]+|-1|no?|false", re.I)
_KIND = re.compile(r"(node|entity|vertex)?\W*_?(type|kind|labels?)|bipartite|n_?type", re.I)


class LeakDetector:
    """Tests columns for leakage. `known` marks labelled nodes; `labels` omits the test set's."""

    def __init__(self, graph: Graph, columns: Sequence[str], known: Mask, labels: Indices) -> None:
        self._graph, self._columns, self._known, self._labels = graph, columns, known, labels
        self.of_another_kind = np.zeros(len(known), bool)
        """Unlabelled nodes that lack a column because they are another kind of node."""
        self.suspects: set[str] = set()
        """Columns that look like leaks, but may have an innocent explanation."""

    def is_leak(self, name: str) -> bool:
        if self._known.all():
            return False
        values = self._values(name)
        peers = ~self._known & ~self._has_own_column
        lacking = ~self._known & (values == MISSING)
        if (values[self._known] != MISSING).mean() >= MOSTLY and self._are_another_kind(
            lacking, name
        ):
            self.of_another_kind |= lacking
            peers &= ~lacking
        if peers.any():
            return self._gives_away(name, values, peers)
        # A column that only unlabelled nodes have may mean an open case, and not another kind.
        unknown = ~self._known & ~self.of_another_kind
        if not unknown.any() or self._is_one_side(unknown) or self._has_own_type[unknown].all():
            return False
        filled = values != np.bincount(values[unknown] - MISSING).argmax() + MISSING
        if not (self._gives_away(name, values, unknown) and self._follows_a_class(filled)):
            return False
        if lacking[unknown].mean() >= MOSTLY:
            self.suspects.add(name)
        return name not in self.suspects

    def _gives_away(self, name: str, values: Indices, peers: Mask) -> bool:
        """Whether nearly all `peers` hold a default value where labelled nodes do not."""
        default = np.bincount(values[peers] - MISSING).argmax() + MISSING
        filled = values != default
        among_peers, among_known = filled[peers].mean(), filled[self._known].mean()
        if among_peers > EXCEPTIONS or among_known <= RARER * among_peers:
            return False
        if among_known == 1 and self.is_copy(name):
            return True
        if not _differ(filled[peers], filled[self._known]):
            return False
        if not (default == MISSING or among_known >= MOSTLY or self._follows_a_class(filled)):
            return False
        # A small batch of new nodes may well share an ordinary value, such as their plan.
        cell = str(self._cells(name)[int((~filled).argmax())].as_py())
        is_ordinary = default != MISSING and among_known < 1 - FEW and not _NOTHING.fullmatch(cell)
        if is_ordinary and peers.mean() < FEW:
            self.suspects.add(name)
        return name not in self.suspects

    def is_copy(self, name: str) -> bool:
        """Whether the column's values map one to one onto the classes."""
        rows = np.flatnonzero(self._labels >= 0)
        classes, cells = len(np.unique(self._labels[rows])), self._cells(name)
        if len(rows) < 2 * classes or len(cells.take(rows[:PROBED_ROWS]).unique()) > classes:
            return False
        values = self._values(name)[rows]
        pairs = np.unique(values.astype(np.int64) * (self._labels.max() + 1) + self._labels[rows])
        return len(np.unique(values)) == len(pairs) == classes

    def _are_another_kind(self, group: Mask, name: str) -> bool:
        if not group.any():
            return False
        if self._has_own_column[group].mean() >= MOSTLY:
            return True
        if self._is_one_side(group):
            return True
        # A few nodes that only edges name say nothing against any one column.
        return bool(group.mean() < FEW and self._is_blank[group].all() and not self.is_copy(name))

    def _is_one_side(self, group: Mask) -> bool:
        """Whether `group` is one side of a bipartite graph: no edge joins two of its nodes."""
        edges, share = self._graph.edges, self._degrees[group].sum() / max(self._degrees.sum(), 1)
        if self._graph.edge_count * share**2 < EDGES_EXPECTED:
            return False
        return bool(edges[group][:, group].nnz == np.count_nonzero(edges.diagonal()[group]))

    @cached_property
    def _degrees(self) -> Indices:
        edges = self._graph.edges
        leaving = np.bincount(edges.indices, minlength=edges.shape[0])
        return np.asarray(np.diff(edges.indptr) + leaving)

    @cached_property
    def _has_own_column(self) -> Mask:
        """Marks unlabelled nodes with a column or a `type` value that labelled nodes lack."""
        marked, rows = np.zeros(len(self._known), bool), np.flatnonzero(self._known)
        for name in self._columns:
            cells = self._cells(name)
            if len(cells.take(rows[:PROBED_ROWS]).unique()) > 1:
                continue
            values, usual = self._values(name), cells[rows[0]].as_py()
            if np.ptp(values[rows]):
                continue
            own = (values != values[rows[0]]) & (values != MISSING)
            lacked = values[rows[0]] == MISSING or usual in (0, "0", "0.0")
            if _KIND.fullmatch(name) or (lacked and len(np.unique(values[own])) > 1):
                marked |= own
        return marked

    @cached_property
    def _has_own_type(self) -> Mask:
        """Nodes whose `type` no labelled node has."""
        typed = np.zeros(len(self._known), bool)
        for values in map(self._values, filter(_KIND.fullmatch, self._columns)):
            typed |= ~np.isin(values, values[self._known])
        return typed

    @cached_property
    def _is_blank(self) -> Mask:
        blank = np.ones(len(self._known), bool)
        for name in self._columns:
            blank &= missing_mask(self._cells(name))
        return blank

    def _follows_a_class(self, filled: Mask) -> bool:
        labels = self._labels[self._labels >= 0]
        filled = filled[self._labels >= 0]
        rates = np.bincount(labels, filled) / np.bincount(labels).clip(1)
        return _differ(filled[labels == rates.argmax()], filled[labels != rates.argmax()])

    def _cells(self, name: str) -> Cells:
        """Return a column as scalars: a vector's first component, or a list's length."""
        cells = unchunked(self._graph.nodes.table[name])
        if pa.types.is_fixed_size_list(cells.type):
            return pc.list_element(cells, 0)
        return pc.list_value_length(cells) if pa.types.is_nested(cells.type) else cells

    def _values(self, name: str) -> Indices:
        """Return a column as integer codes, with `MISSING` for a missing value."""
        encoded = self._cells(name).dictionary_encode()
        gaps = np.append(missing_mask(encoded.dictionary), True)
        numbers = positions_of(encoded.indices)
        return np.where(gaps[numbers], MISSING, numbers)


def edge_column_leaks(
    table: EdgeTable, name: str, known: Mask, unknown: Mask, labels: Indices
) -> bool:
    """Test a column of edges as one of their ends: whether any edge there has an unusual value."""
    cells = unchunked(table.table[name])
    ends = np.r_[table.sources, table.targets]
    rows = np.flatnonzero((ends >= 0) & (known | unknown)[ends])
    ends = ends[rows]
    if pa.types.is_nested(cells.type) or not unknown[ends].any() or (labels[ends] < 0).all():
        return False
    values = positions_of(cells.dictionary_encode(null_encoding="encode").indices)[
        rows % len(table)
    ]
    usual, nodes = np.bincount(values[unknown[ends]]).argmax(), np.unique(ends)
    flags = pa.table({name: np.isin(nodes, ends[values != usual]).astype(np.int8)})
    no_edges = csr_array((len(nodes),) * 2, dtype=np.float32)
    graph = Graph(Nodes(ids=pa.array(nodes).cast(TEXT), table=flags), no_edges, False)
    return LeakDetector(graph, [name], known[nodes], labels[nodes]).is_leak(name)


def _differ(one: Mask, other: Mask) -> bool:
    """Whether two groups differ significantly in their share of true, by Fisher's exact test."""
    from scipy.stats import fisher_exact  # Importing it takes longer than a small fit's search.

    table = [[int(flags.sum()), int((~flags).sum())] for flags in (one, other)]
    return bool(fisher_exact(table).pvalue < CHANCE)
