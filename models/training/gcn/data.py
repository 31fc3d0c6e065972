"""Training data: the feature matrix of all nodes, and the labels and split of a classification."""

from typing import TypeAlias

import numpy as np
import torch
from scipy.sparse import csr_array, hstack, vstack

from attendant.core.warnings import Warnings
from attendant.graphs.arrays import Floats, Indices
from attendant.graphs.columns import find_column
from attendant.graphs.features.pipeline import FeaturePipeline
from attendant.graphs.features.schema import FeatureSchema
from attendant.graphs.graph import Graph
from attendant.graphs.overlay import Overlay
from attendant.models.gcn.model import States
from attendant.models.gcn.sparse import SparseMatrix
from attendant.models.training.gcn.labels import class_weights, per_graph, read_labels
from attendant.models.training.gcn.options import FitOptions
from attendant.models.training.gcn.scores import compute_scores
from attendant.models.training.gcn.selection import select_columns
from attendant.models.training.gcn.splits import make_split, read_split
from attendant.runtime.gcn.card import Baselines, Use

SPARSE_BELOW = 0.1

Matrix: TypeAlias = Floats | csr_array
"""The features of all nodes, sparse if they are mostly zero."""


class ClassificationProblem:
    """The labels, split and features of a task that classifies items: nodes, or whole graphs."""

    def __init__(
        self, graph: Graph, options: FitOptions, warnings: Warnings, *, folds: int, by_graph: bool
    ) -> None:
        self.graph, nodes, first_nodes = graph, graph.nodes, None
        if by_graph:
            names, graph_of_node = graph.graph_membership()
            first_nodes = np.unique(graph_of_node, return_index=True)[1]

        def per_item(values: Indices, column: str) -> Indices:
            return per_graph(values, graph_of_node, names, column) if by_graph else values

        labels = read_labels(nodes, options, warnings)
        self.classes, self.labels = labels.classes, per_item(labels.values, labels.column)
        column = given = None
        if options.split_column:
            column = find_column(nodes.names, options.split_column, "split_column")
            given = per_item(read_split(nodes, column), column)
        self.split = make_split(self.labels, given, 5, folds, np.random.default_rng(options.seed))
        weights = class_weights(self.labels[self.split.final], self.classes, options, warnings)
        self.class_weights = torch.from_numpy(weights)
        roles: dict[str | None, Use] = {labels.column: "label", column: "split"}
        self.selection = select_columns(
            graph, options, roles, warnings, self.labels, self.split.test, first_nodes
        )

    def baselines(self) -> Baselines:
        """Score the majority class. `search` replaces `no_graph` if there are columns to use."""
        trained_on = self.labels[np.setdiff1d(self.split.final, self.split.test)]
        counts = np.bincount(trained_on, minlength=len(self.classes))
        shares = np.tile(counts / counts.sum(), (len(self.split.test), 1)).astype(np.float32)
        scores = compute_scores(shares, self.labels[self.split.test], self.classes)
        return Baselines(majority=scores, no_graph=scores)


def input_matrix(graph: Graph, schema: FeatureSchema) -> Matrix:
    if not schema.parts:
        return np.zeros((len(graph.nodes), 0), np.float32)
    pipeline = FeaturePipeline(schema)
    features, count = pipeline.bind(Overlay(graph), Warnings()), len(graph.nodes)
    blocks = np.split(np.arange(count), range(pipeline.block_rows, count, pipeline.block_rows))
    sample = np.unique(np.linspace(0, count - 1, 256).astype(int))
    if (features(sample) != 0).mean() < SPARSE_BELOW:
        return vstack([csr_array(features(rows)) for rows in blocks], "csr")
    matrix = np.empty((count, len(pipeline.names)), np.float32)
    for rows in blocks:
        matrix[rows[0] : rows[-1] + 1] = features(rows)
    return matrix


def append_columns(matrix: Matrix, more: Floats) -> Matrix:
    if isinstance(matrix, np.ndarray):
        return np.hstack([matrix, more])
    return hstack([matrix, csr_array(more)], "csr")


def as_states(matrix: Matrix) -> States:
    return torch.from_numpy(matrix) if isinstance(matrix, np.ndarray) else SparseMatrix.of(matrix)
