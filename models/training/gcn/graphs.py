"""Graph classification: one label for each of many graphs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from attendant.core.warnings import Warnings
from attendant.graphs.arrays import Floats, Indices
from attendant.graphs.columns import find_column
from attendant.graphs.features.schema import DegreeFeature
from attendant.graphs.graph import Graph
from attendant.models.gcn.model import States, normalized_adjacency
from attendant.models.gcn.sparse import SparseMatrix
from attendant.models.training.gcn.inputs import as_states, input_matrix
from attendant.models.training.gcn.labels import class_weights, per_graph, read_labels
from attendant.models.training.gcn.loop import Hyperparameters, build_model
from attendant.models.training.gcn.options import FitOptions
from attendant.models.training.gcn.scores import majority_baseline
from attendant.models.training.gcn.selection import select_columns
from attendant.models.training.gcn.splits import make_split, read_split
from attendant.runtime.gcn.card import Baselines
from attendant.runtime.gcn.subgraph import mean_pool_matrix

SUMS = Hyperparameters(
    hidden=(32, 32, 32),
    aggregation="sum",
    self_weight=True,
    dropout=0.0,
    weight_decay=1e-4,
    learning_rate=0.005,
    epochs=100,
    patience=20,
    check_every=2,
)
"""Sum aggregation can count a node's neighbours of each kind, which a mean cannot."""
MEANS = replace(SUMS, aggregation="mean")
POOLED = replace(SUMS, hidden=(32,), self_weight=False, flow="none", learning_rate=0.02, epochs=60)
"""The baseline without message passing: it sees a graph as the set of its nodes."""
BATCH_GRAPHS = 64


class GraphProblem:
    def __init__(self, graph: Graph, options: FitOptions, warnings: Warnings) -> None:
        nodes = graph.nodes
        self.graph = graph
        names, self.graph_of_node = graph.graph_membership()
        labels = read_labels(nodes, options, warnings)
        self.classes = labels.classes
        self.labels = per_graph(labels.values, self.graph_of_node, names, labels.column)
        column = options.split_column and find_column(
            nodes.names, options.split_column, "split_column"
        )
        given = (
            per_graph(read_split(nodes, column), self.graph_of_node, names, column)
            if column
            else None
        )
        self.split = make_split(self.labels, given, 5, 1, np.random.default_rng(options.seed))
        weights = class_weights(self.labels[self.split.final], self.classes, options, warnings)
        self.class_weights = torch.from_numpy(weights)
        self.selection = select_columns(
            graph,
            options,
            {labels.column: "label", column: "split"},
            warnings,
            self.labels,
            self.split.test,
            np.unique(self.graph_of_node, return_index=True)[1],
        )
        self.matrix = input_matrix(graph, self.selection.schema.with_feature(DegreeFeature()))
        self.mean_pool = mean_pool_matrix(self.graph_of_node, len(names))
        self.candidates = [SUMS, MEANS]
        self.no_graph_candidates = [POOLED] if self.selection.schema.parts else []

    def baselines(self) -> Baselines:
        scores = majority_baseline(self.labels, self.split, self.classes)
        return Baselines(majority=scores, no_graph=scores)

    def start(self, hparams: Hyperparameters, items: Indices) -> "GraphRun":
        return GraphRun(self, hparams, items)


@dataclass(frozen=True)
class _Batch:
    inputs: States
    edges: SparseMatrix
    means: SparseMatrix
    sizes: Tensor
    labels: Tensor


class GraphRun:
    positional_encoding: Floats | None = None

    def __init__(self, problem: GraphProblem, hparams: Hyperparameters, items: Indices) -> None:
        self._problem = problem
        self.schema = problem.selection.schema
        if hparams.flow != "none":
            self.schema = self.schema.with_feature(DegreeFeature())
        self._width = len(self.schema.input_names())
        self.model = build_model(
            "graph", hparams, self._width, len(problem.classes), problem.graph.directed
        )
        shuffled = items[torch.randperm(len(items)).numpy()]
        count = max(-(-len(items) // BATCH_GRAPHS), min(4, len(items)))
        self._batches = [self._batch(part) for part in np.array_split(shuffled, count)]
        self._evaluated: tuple[Indices, _Batch] | None = None

    def losses(self) -> Iterator[Tensor]:
        for index in torch.randperm(len(self._batches)).tolist():
            yield functional.cross_entropy(
                *self._run(self._batches[index]), self._problem.class_weights
            )

    def evaluate(self, items: Indices) -> tuple[Tensor, Tensor]:
        if self._evaluated is None or self._evaluated[0] is not items:
            self._evaluated = items, self._batch(items)
        return self._run(self._evaluated[1])

    def _run(self, batch: _Batch) -> tuple[Tensor, Tensor]:
        states = self.model(batch.inputs, batch.edges)
        return self.model.graph_logits(batch.means @ states, batch.sizes), batch.labels

    def _batch(self, graphs: Indices) -> _Batch:
        problem = self._problem
        mean_pool = problem.mean_pool[graphs]
        nodes, sizes = mean_pool.indices, np.diff(mean_pool.indptr)
        edges = problem.graph.edges_for(self.model.config.flow)
        return _Batch(
            as_states(problem.matrix[nodes][:, : self._width]),
            normalized_adjacency(edges[nodes][:, nodes].sorted_indices(), self.model.config),
            SparseMatrix.of(mean_pool[:, nodes]),
            torch.tensor(sizes, dtype=torch.float32)[:, None],
            torch.tensor(problem.labels[graphs], dtype=torch.int64),
        )
