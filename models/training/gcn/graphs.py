"""Graph classification: one label for each of many graphs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from attendant.core.warnings import Warnings
from attendant.graphs.arrays import Floats, Indices
from attendant.graphs.features.schema import DegreeFeature
from attendant.graphs.graph import Graph
from attendant.models.gcn.model import States, normalized_adjacency
from attendant.models.gcn.sparse import SparseMatrix
from attendant.models.training.gcn.data import ClassificationProblem, as_states, input_matrix
from attendant.models.training.gcn.loop import Hyperparameters, build_model
from attendant.models.training.gcn.options import FitOptions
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


class GraphProblem(ClassificationProblem):
    def __init__(self, graph: Graph, options: FitOptions, warnings: Warnings) -> None:
        super().__init__(graph, options, warnings, folds=1, by_graph=True)
        self.matrix = input_matrix(graph, self.selection.schema.with_feature(DegreeFeature()))
        self.mean_pool = mean_pool_matrix(graph.graph_membership()[1], len(self.labels))
        self.candidates = [SUMS, MEANS]
        self.no_graph_candidates = [POOLED] if self.selection.schema.parts else []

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
            logits, labels = self._run(self._batches[index])
            yield functional.cross_entropy(logits, labels, self._problem.class_weights)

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
