"""Training data: the feature matrix of all nodes, and the labels and split of a supervised task."""

from collections.abc import Iterator, Sequence
from itertools import chain
from tempfile import TemporaryFile
from typing import Protocol, TypeAlias

import numpy as np
import torch
from scipy.sparse import csr_array, hstack, vstack
from torch import Tensor

from attendant.core.errors import GraphError, quote
from attendant.core.warnings import Warnings
from attendant.graphs.arrays import Floats, Indices, Mask
from attendant.graphs.columns import find_column
from attendant.graphs.features.pipeline import FeaturePipeline
from attendant.graphs.features.schema import FeatureSchema, PositionalEncoding
from attendant.graphs.graph import Graph
from attendant.graphs.overlay import Overlay
from attendant.graphs.temporal import (
    TimeOrder,
    causal_graph,
    find_time_order,
    node_times,
    warn_of_times,
)
from attendant.models.gcn.model import States
from attendant.models.gcn.sparse import SparseMatrix
from attendant.models.training.gcn.labels import class_weights, per_graph, read_labels
from attendant.models.training.gcn.options import FitOptions
from attendant.models.training.gcn.selection import Inputs, Supervision, select_columns
from attendant.models.training.gcn.splits import Split, make_split, read_split, time_split
from attendant.models.training.gcn.targets import TARGETS
from attendant.runtime.gcn.card import Baselines, Scores, Use

SPARSE_BELOW = 0.1
MAPPED_BYTES = 2**26
PARTS = 5

Matrix: TypeAlias = Floats | csr_array
"""The features of all nodes, sparse if they are mostly zero."""


class SupervisedRun(Protocol):
    def logits(self, items: Indices) -> Tensor: ...


class SupervisedProblem:
    """The labels, split and features of a task whose items are labelled: nodes, or whole graphs."""

    schema: FeatureSchema
    """The selected features, and any that the task adds."""

    def __init__(
        self, graph: Graph, options: FitOptions, warnings: Warnings, *, folds: int, by_graph: bool
    ) -> None:
        self.graph, self._by_graph, nodes = graph, by_graph, graph.nodes
        labels = read_labels(nodes, options, warnings)
        self.node_type = None if by_graph else nodes.type_of_column(labels.column)
        self.time_order: TimeOrder | None = None
        roles: dict[str | None, Use] = {labels.column: "label"}
        first_nodes = None
        if by_graph:
            names, graph_of_node = graph.graph_membership()
            first_nodes = np.unique(graph_of_node, return_index=True)[1]
            labels = labels.per_graph(graph_of_node, names)
        if options.split_time:
            self.split = self._split_by_time(
                options.split_time, labels.values >= 0, roles, warnings
            )
        else:
            given = None
            if options.split_column:
                roles[column := find_column(nodes.names, options.split_column, "split_column")] = (
                    "split"
                )
                given = self._per_item(read_split(nodes, column), column)
            self.split = make_split(
                labels.values, given, PARTS, folds, np.random.default_rng(options.seed)
            )
        final = self.split.final
        weights = class_weights(labels.take(final), options, warnings)
        self.target = TARGETS[labels.type](labels, weights, final)
        shown = labels.values.copy()
        shown[self.split.test] = -1
        supervision = Supervision(
            labels.values >= 0, shown, labels.column, self.node_type, first_nodes
        )
        self.selection = select_columns(self.graph, options, roles, warnings, supervision)

    def schema_of(self, inputs: Inputs) -> FeatureSchema:
        return self.schema if inputs == "all" else self.selection.schema_of(inputs)

    @torch.no_grad()
    def score(self, runs: Sequence[SupervisedRun]) -> Scores:
        test = self.split.test
        return self.target.score(torch.stack([run.logits(test) for run in runs]), test)

    def baselines(self) -> Baselines:
        """Score the prior. `search` replaces `no_graph` if there are columns to use."""
        test = self.split.test
        prior = self.target.prior(np.setdiff1d(self.split.final, test), weighted=False)
        scores = self.target.score(prior.expand(1, len(test), -1), test)
        return Baselines(majority=scores, no_graph=scores)

    def card_fields(self) -> dict[str, object]:
        return {
            "classes": self.target.labels.classes,
            "label_type": self.target.labels.type,
            "value_center": self.target.center,
            "value_scale": self.target.scale,
            "node_type": self.node_type,
            "time_order": self.time_order,
        }

    def _per_item(self, values: Indices, column: str) -> Indices:
        if not self._by_graph:
            return values
        names, graph_of_node = self.graph.graph_membership()
        return per_graph(values, graph_of_node, names, column)

    def _split_by_time(
        self, column: str, known: Mask, roles: dict[str | None, Use], warnings: Warnings
    ) -> Split:
        """Split by time. A graph of labelled nodes is replaced by its `causal_graph`."""
        graph = self.graph
        order = find_time_order(graph, column, self.node_type)
        times = node_times(graph, order)
        roles |= {each.name: "split" for each in order.nodes}
        if self._by_graph:
            latest = np.full(len(known), np.nan)
            np.fmax.at(latest, graph.graph_membership()[1], times)
            times = latest
        else:
            self.graph, self.time_order = causal_graph(graph, order), order
            warn_of_times(graph, order, warnings)
        if (undated := known & np.isnan(times)).any():
            item = int(undated.argmax())
            name = "a labelled graph" if self._by_graph else graph.nodes.describe(item)
            raise GraphError(f"{name} has no time in {quote(column)}", param="split_time")
        return time_split(times, known, PARTS)


def input_matrix(graph: Graph, schema: FeatureSchema) -> Matrix:
    if not schema.parts:
        return np.zeros((len(graph.nodes), 0), np.float32)
    pipeline = FeaturePipeline(schema)
    features, count = pipeline.bind(Overlay(graph), Warnings()), len(graph.nodes)
    blocks = np.split(np.arange(count), range(pipeline.block_rows, count, pipeline.block_rows))
    sample = np.unique(np.linspace(0, count - 1, 256).astype(int))
    if (features(sample) != 0).mean() < SPARSE_BELOW:
        return vstack([csr_array(features(rows)) for rows in blocks], "csr")
    return stacked(map(features, blocks), count)


def stacked(blocks: Iterator[Floats], count: int) -> Floats:
    """Stack blocks of `count` rows in all. Many go to a temporary file, to be paged out at need."""
    first = next(blocks)
    if count * first[0].nbytes <= MAPPED_BYTES:
        return np.vstack([first, *blocks])
    with TemporaryFile() as file:
        file.writelines(
            np.ascontiguousarray(each, np.float32).data for each in chain([first], blocks)
        )
        file.flush()
        return np.asarray(np.memmap(file, np.float32, "c", shape=(count, first.shape[1])))


def side_by_side(matrices: Sequence[Matrix]) -> Matrix:
    if len(matrices) == 1:
        return matrices[0]
    if all(isinstance(matrix, np.ndarray) for matrix in matrices):
        return np.hstack(matrices)
    return hstack(list(map(csr_array, matrices)), "csr")


def as_states(matrix: Matrix, device: str = "cpu") -> States:
    if isinstance(matrix, np.ndarray):
        return torch.from_numpy(np.ascontiguousarray(matrix)).to(device)
    return SparseMatrix.of(matrix, device)


def positional_feature(coordinates: int, others: Sequence[str] = ()) -> PositionalEncoding:
    """Describe a run's positional encoding. `fit` ties the chosen one to its graph."""
    names = [f"(position {index})" for index in range(coordinates)]
    return PositionalEncoding(fingerprint="", names=(*names, *others))
