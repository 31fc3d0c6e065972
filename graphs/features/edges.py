"""Edge columns as messages: each edge is encoded, and aggregated at its ends.

The aggregators are those of PNA (Corso et al., 2020): the count, mean, maximum, minimum and
standard deviation. A repeated edge is a message of its own.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from attendant.core.errors import quote, quote_all
from attendant.core.warnings import Warnings
from attendant.graphs.arrays import Doubles, Floats, Indices
from attendant.graphs.attributes import EdgeTable, End
from attendant.graphs.columns import match_columns
from attendant.graphs.features.encode import BLOCK_CELLS, LINEAR_RANGE, ColumnEncoder
from attendant.graphs.features.schema import EdgeFeature, FeatureSchema
from attendant.graphs.graph import Graph

SAMPLE_NODES = 20_000
LEAST_SCALE = 0.25
"""Keeps the share of a rare category from being scaled up into noise."""


@dataclass(frozen=True)
class _Messages:
    table: EdgeTable
    rows: Indices
    receivers: Indices
    """Sorted positions among the nodes that were asked for."""
    values: Floats


class EdgeAggregator:
    def __init__(self, feature: EdgeFeature) -> None:
        self._feature, self._encoder = feature, ColumnEncoder(feature.recipe)
        self._width, self._ordered = len(feature.recipe.input_names()), feature.ordered_inputs()
        self._ends: list[End] = ["source", "target"] if feature.end == "both" else [feature.end]

    def __call__(self, tables: Sequence[EdgeTable], nodes: Indices, warnings: Warnings) -> Floats:
        return self._scaled(self.statistics(tables, nodes, warnings))

    def statistics(
        self, tables: Sequence[EdgeTable], nodes: Indices, warnings: Warnings
    ) -> Doubles:
        return self._aggregate(self._messages(tables, nodes, warnings), len(nodes))

    def check(self, tables: Sequence[EdgeTable], warnings: Warnings) -> None:
        """Warn if the graph lacks the edge type or its columns."""
        name, wanted = self._feature.edge_type, self._feature.recipe.columns
        own = [table for table in tables if table.name == name]
        lacking = {
            column
            for table in filter(len, own)
            for column, found in zip(wanted, match_columns(table.names, wanted), strict=True)
            if found is None
        }
        if lacking or not own:
            what = quote_all(sorted(lacking) or wanted or [name])
            warnings.add("missing_edge_columns", f"the model reads {what}, which edges here lack")

    def leave_one_out(
        self, tables: Sequence[EdgeTable], node: int, most: int, warnings: Warnings
    ) -> Iterator[tuple[EdgeTable, int, Floats]]:
        """Yield the node's features without each of its edges, or the `most` unusual of them."""
        if not (found := list(self._messages(tables, np.array([node]), warnings))):
            return
        edges = [(each.table, row) for each in found for row in each.rows.tolist()]
        values = np.vstack([each.values for each in found])
        if len(edges) > most:
            warnings.add(
                "partial_explanation",
                f"only the most unusual {quote(self._feature.edge_type)} were tried",
            )
        distances = np.square(values - values.mean(0)).sum(1)
        for place in np.argsort(-distances, kind="stable")[:most].tolist():
            rest = np.delete(values, place, 0)
            nobody = np.zeros(len(rest), int)
            others = [_Messages(found[0].table, nobody, nobody, rest)] if len(rest) else []
            yield *edges[place], self._scaled(self._aggregate(others, 1))[0]

    def _messages(
        self, tables: Sequence[EdgeTable], nodes: Indices, warnings: Warnings
    ) -> Iterator[_Messages]:
        step = BLOCK_CELLS // max(self._width, 8) + 1
        for table in (table for table in tables if table.name == self._feature.edge_type):
            for end in self._ends:
                receivers, rows = table.incident(nodes, end)
                for first in range(0, len(rows), step):
                    block = slice(first, first + step)
                    values = self._encode(table.take(rows[block]), warnings)
                    yield _Messages(table, rows[block], receivers[block], values)

    def _encode(self, edges: EdgeTable, warnings: Warnings) -> Floats:
        edges = self._encoder.select(edges.with_columns(self._feature.recipe.columns), "edges lack")
        blocks = [each for part in self._encoder.encode(edges, warnings).values() for each in part]
        return np.hstack([np.zeros((len(edges), 0), np.float32), *blocks])

    def _aggregate(self, messages: Iterable[_Messages], count: int) -> Doubles:
        """Return the unscaled statistics, in the order of `EdgeFeature.input_names`."""
        counts, sums = np.zeros((count, 1)), np.zeros((count, self._width))
        squares = np.zeros((count, len(self._ordered)))
        highest, lowest = squares - np.inf, squares + np.inf
        for each in messages:
            nodes, starts, sizes = np.unique(each.receivers, return_index=True, return_counts=True)
            ordered = each.values[:, self._ordered].astype(np.float64)
            counts[nodes, 0] += sizes
            sums[nodes] += np.add.reduceat(each.values, starts, dtype=np.float64)
            squares[nodes] += np.add.reduceat(ordered**2, starts)
            highest[nodes] = np.maximum(highest[nodes], np.maximum.reduceat(ordered, starts))
            lowest[nodes] = np.minimum(lowest[nodes], np.minimum.reduceat(ordered, starts))
        means = sums / counts.clip(1)
        spreads = np.sqrt((squares / counts.clip(1) - means[:, self._ordered] ** 2).clip(0))
        statistics = np.hstack([np.log1p(counts), means, highest, lowest, spreads])
        return np.where(counts > 0, statistics, 0)

    def _scaled(self, statistics: Doubles) -> Floats:
        """Standardise, and compress outliers. A node without edges has only its count."""
        values = (statistics - self._feature.centers) / self._feature.scales
        values[statistics[:, 0] == 0, 1:] = 0
        return np.asarray(LINEAR_RANGE * np.arcsinh(values / LINEAR_RANGE), np.float32)


def infer_edge_features(graph: Graph, table: EdgeTable, recipe: FeatureSchema) -> list[EdgeFeature]:
    """Make the features of one edge type: for each end, or for both if they are interchangeable."""
    kind = next(kind for kind in graph.schema.edge_types if kind.name == table.name)
    ends = {"source": table.sources, "target": table.targets}
    if not graph.directed and kind.source_types == kind.target_types:
        ends = {"both": np.concatenate(list(ends.values()))}
    features = []
    for end, nodes in ends.items():
        nodes = np.unique(nodes[nodes >= 0])
        feature = EdgeFeature.model_validate(
            {"edge_type": table.name, "end": end, "recipe": recipe}
        )
        sample = nodes[:: len(nodes) // SAMPLE_NODES + 1]
        if len(statistics := EdgeAggregator(feature).statistics([table], sample, Warnings())):
            # Rounded, so that the order of the rows cannot change the last bit.
            centers, scales = (
                statistics.mean(0).round(6),
                statistics.std(0).clip(LEAST_SCALE).round(6),
            )
            scaling = {"centers": tuple(centers.tolist()), "scales": tuple(scales.tolist())}
            features.append(feature.model_copy(update=scaling))
    return features
