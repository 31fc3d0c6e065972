"""A graph's links as pairs of nodes: draw negatives for them, and rank those that are held out."""

from collections.abc import Callable, Iterator
from itertools import product

import numpy as np
from scipy.sparse import block_array, coo_array, triu
from scipy.sparse.csgraph import connected_components

from attendant.core.errors import GraphError
from attendant.graphs.arrays import Adjacency, Doubles, Floats, Indices
from attendant.graphs.graph import Graph, adjacency_of
from attendant.graphs.temporal import TimeOrder, edge_times

DRAWS = 20
BLOCK_SCORES = 2**22

Scorer = Callable[[Indices, Indices], Floats]
"""Scores every source against every target."""


class Links:
    """`pairs` are [2, count] sources and targets, and `items` are indices into `self.pairs`."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.types = graph, graph.nodes.type_numbers
        self.members = [np.flatnonzero(self.types == each) for each in range(self.types.max() + 1)]
        self.pairs, self.weights = _listed_pairs(graph)

    def __len__(self) -> int:
        return len(self.weights)

    def adjacency(self, items: Indices) -> Adjacency:
        sources, targets = self.pairs[:, items]
        edges = adjacency_of(sources, targets, self.weights[items], len(self.types))
        return edges if self.graph.directed else edges + edges.T

    def both_ways(self, pairs: Indices, as_listed: bool = False) -> Indices:
        """Add the reverse of undirected pairs. Pairs of two types are turned unless `as_listed`."""
        is_alike = self.types[pairs[0]] == self.types[pairs[1]]
        is_turned = np.where(is_alike, not self.graph.directed, not as_listed)
        return np.hstack([pairs, pairs[::-1, is_turned]])

    def are_bipartite(self) -> bool:
        """Whether there are cycles, and none is odd. Then the double cover falls into two."""
        edges = self.graph.edges
        if len(self) < 1.5 * edges.shape[0]:
            return False
        cover = block_array([[None, edges], [edges, None]])
        return bool(
            connected_components(cover, False)[0] == 2 * connected_components(edges, False)[0]
        )

    def by_target_type(self, pairs: Indices) -> Iterator[tuple[Indices, Indices]]:
        """Yield the pairs whose targets have one type, with all nodes of that type."""
        for number in np.unique(types := self.types[pairs[1]]):
            yield pairs[:, types == number], self.members[number]

    def random_like(self, pairs: Indices, rng: np.random.Generator) -> Indices:
        """Draw a random pair of the same types for each pair."""
        drawn, types = np.empty_like(pairs), self.types[pairs]
        for number in np.unique(types):
            drawn[types == number] = rng.choice(self.members[number], (types == number).sum())
        return drawn

    def absent_like(self, pairs: Indices, rng: np.random.Generator) -> Indices:
        """As `random_like`, but only pairs that have no edge."""
        drawn, left = pairs.copy(), np.arange(pairs.shape[1])
        for _ in range(DRAWS):
            sources, targets = drawn[:, left] = self.random_like(pairs[:, left], rng)
            left = left[(sources == targets) | (self.graph.edges[targets, sources] != 0)]
            if not len(left):
                break
        if 2 * len(left) > pairs.shape[1]:
            raise GraphError(
                "nearly all pairs of nodes have an edge, so there are no links to predict"
            )
        return np.delete(drawn, left, axis=1)

    def ranks(
        self, scorer: Scorer, items: Indices, known: Adjacency, most: int
    ) -> tuple[Indices, Indices]:
        """Rank held-out links among the pairs that `known`, a matrix [source, target], lacks.

        Return a key for each link's ranking, and its rank there. Sources are left out so that no
        more than `most` pairs are scored for one type of target.
        """
        found = []
        for pairs, pool in self.by_target_type(
            self.both_ways(self.pairs[:, items], as_listed=True)
        ):
            sources = np.unique(pairs[0])
            sources = sources[:: len(sources) * len(pool) // most + 1]
            step = max(BLOCK_SCORES // len(pool), 1)
            for block in np.split(sources, range(step, len(sources), step)):
                scores = scorer(block, pool)
                scores[known[block][:, pool].nonzero()] = scores[block[:, None] == pool] = -np.inf
                starts, ends = pairs[:, np.isin(pairs[0], block)]
                ranks = _ranks(scores, np.searchsorted(block, starts), np.searchsorted(pool, ends))
                found.append((starts * len(self.members) + self.types[ends], ranks))
        keys, ranks = map(np.concatenate, zip(*found, strict=True))
        return keys, ranks

    def first_times(self, order: TimeOrder) -> Doubles:
        """Return when each pair was first linked."""
        count, times = len(self.types), np.full(len(self.weights), np.inf)

        def keys(pairs: Indices) -> Indices:
            pairs = (
                pairs.astype(np.int64)
                if self.graph.directed
                else np.sort(pairs.astype(np.int64), 0)
            )
            return np.asarray(pairs[0] * count + pairs[1])

        own = keys(self.pairs)
        by_key = np.argsort(own)
        for table, dates in edge_times(self.graph, order):
            listed = keys(np.stack([table.sources, table.targets]))
            places = by_key[np.searchsorted(own, listed, sorter=by_key).clip(max=len(own) - 1)]
            np.minimum.at(times, places[own[places] == listed], dates[own[places] == listed])
        return times


def _listed_pairs(graph: Graph) -> tuple[Indices, Floats]:
    """Return the [2, edges] sources and targets, and the weights, without loops.

    An undirected edge comes once, and runs between types as its table listed them.
    """
    entries = coo_array(graph.edges if graph.directed else triu(graph.edges))
    real = entries.row != entries.col
    pairs, names = (
        np.stack([entries.col[real], entries.row[real]]).astype(np.int64),
        graph.schema.type_names,
    )
    if names and not graph.directed:
        is_listed = np.zeros((len(names),) * 2, bool)
        for kind in graph.schema.edge_types:
            for source, target in product(kind.source_types, kind.target_types):
                is_listed[names.index(source), names.index(target)] = True
        pairs = np.where(is_listed[*graph.nodes.type_numbers[pairs]], pairs, pairs[::-1])
    return pairs, entries.data[real]


def _ranks(scores: Floats, rows: Indices, columns: Indices) -> Indices:
    """Return the rank in its row of each of these entries. Of equal scores, it takes the middle."""
    own, ordered = scores[rows, columns], np.sort(scores, axis=1)
    ranks = np.empty(len(rows), int)
    by_row = np.argsort(rows, kind="stable")
    for places in np.split(by_row, np.flatnonzero(np.diff(rows[by_row])) + 1):
        below, up_to = (
            np.searchsorted(ordered[rows[places[0]]], own[places], side)
            for side in ("left", "right")
        )
        ranks[places] = scores.shape[1] - up_to + (up_to - below) // 2
    return ranks
