"""The feature pipeline: applies a feature schema to a graph, giving a model's input matrix."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from attendant.core.errors import GraphError
from attendant.core.warnings import Warnings
from attendant.graphs.arrays import Floats, Indices
from attendant.graphs.attributes import EdgeTable, Nodes
from attendant.graphs.features.edges import EdgeAggregator
from attendant.graphs.features.encode import BLOCK_CELLS, ColumnEncoder, Embed
from attendant.graphs.features.schema import DegreeFeature, EdgeFeature, FeatureSchema
from attendant.graphs.overlay import Overlay


class TextModel(Protocol):
    """An embedding model for text columns."""

    archive: Path
    """Its bundle as a tar file, of which a fitted model keeps a copy."""

    def embed(self, texts: Sequence[str], warnings: Warnings) -> Floats: ...


class FeaturePipeline:
    """Computes node features.

    `positional_encoding` has a row for each node of the base graph, sorted by id, and then one for
    each node that had been appended before the fit.
    """

    def __init__(
        self,
        schema: FeatureSchema,
        positional_encoding: Floats | None = None,
        embed: Embed | None = None,
    ) -> None:
        self.schema = schema
        self.names = schema.input_names()
        self.block_rows = max(BLOCK_CELLS // len(self.names), 256)
        self._positional_encoding = positional_encoding
        self._encoder = ColumnEncoder(schema, embed)
        self._aggregators = {
            place: EdgeAggregator(part)
            for place, part in enumerate(schema.parts)
            if isinstance(part, EdgeFeature)
        }

    def bind(self, graph: Overlay, warnings: Warnings) -> Callable[[Indices], Floats]:
        """Check the graph against the schema. Return a function from sorted nodes to features."""
        own = self.schema.placement
        if own is not None and own.fingerprint != graph.fingerprint(own.appended):
            raise GraphError(
                "this model was fitted on the structure and the known labels of one graph, and "
                "fits no other; fit a model on this graph, or lay new nodes over that one with add",
                param="graph",
                code="model_bound_to_graph",
            )
        parts = [
            (
                first,
                self._encoder.select(nodes, "the added nodes lack" if first else "the graph lacks"),
            )
            for first, nodes in graph.node_parts()
        ]
        for aggregator in self._aggregators.values():
            aggregator.check(graph.edge_tables, warnings)

        def features(rows: Indices) -> Floats:
            pieces = np.split(rows, np.searchsorted(rows, [first for first, _ in parts[1:]]))
            blocks = [
                self._encode(nodes.take(piece - first), graph, piece, warnings)
                for (first, nodes), piece in zip(parts, pieces, strict=True)
                if len(piece)
            ]
            return blocks[0] if len(blocks) == 1 else np.vstack(blocks)

        return features

    def without_each_edge(
        self, graph: Overlay, node: int, most: int, warnings: Warnings
    ) -> Iterator[tuple[EdgeTable, int, slice, Floats]]:
        """Yield a node's edges, each with the inputs that would change without it, and to what."""
        for place, aggregator in self._aggregators.items():
            first = sum(len(part.input_names()) for part in self.schema.parts[:place])
            for table, row, values in aggregator.leave_one_out(
                graph.edge_tables, node, most, warnings
            ):
                yield table, row, slice(first, first + len(values)), values

    def _encode(self, nodes: Nodes, graph: Overlay, rows: Indices, warnings: Warnings) -> Floats:
        """Compute the features of `nodes`, which are the graph's `rows`."""
        encoded, blocks = self._encoder.encode(nodes, warnings), []
        for place, part in enumerate(self.schema.parts):
            if place in encoded:
                blocks += encoded[place]
            elif isinstance(part, EdgeFeature):
                blocks.append(self._aggregators[place](graph.edge_tables, rows, warnings))
            elif isinstance(part, DegreeFeature):
                degrees = np.diff(graph.edges_to(rows).indptr)
                blocks.append((degrees[:, None] >= part.steps).astype(np.float32))
            else:
                blocks.append(self._positions(graph, rows))
        return blocks[0] if len(blocks) == 1 else np.hstack(blocks)

    def _positions(self, graph: Overlay, rows: Indices) -> Floats:
        """Look up the positional encoding. Nodes that came after the fit have zeros."""
        table = self._positional_encoding
        assert table is not None
        if rows[0] < len(graph.base.nodes):
            return np.asarray(table[graph.base.ranks[rows]])
        known = rows[rows < len(table)]
        return np.pad(table[known], ((0, len(rows) - len(known)), (0, 0)))
