"""Graph classification: one label for each of many graphs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from attendant.core.warnings import Warnings
from attendant.graphs.arrays import Indices
from attendant.graphs.features.schema import DegreeFeature
from attendant.graphs.graph import Graph
from attendant.models.gcn.model import States, normalized_adjacency
from attendant.models.gcn.sparse import SparseMatrix
from attendant.models.training.gcn.data import SupervisedProblem, as_states, input_matrix
from attendant.models.training.gcn.loop import Hyperparameters, TrainedModel, build_model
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
POOLED = replace(
    SUMS,
    hidden=(32,),
    self_weight=False,
    flow="none",
    inputs="columns",
    learning_rate=0.02,
    epochs=60,
)
"""The baseline without message passing: it sees a graph as the set of its nodes."""
BATCH_GRAPHS = 64


class GraphProblem(SupervisedProblem):
    tries_directions = False

    def __init__(self, graph: Graph, options: FitOptions, warnings: Warnings) -> None:
        super().__init__(graph, options, warnings, folds=1, by_graph=True)
        self.schema = self.selection.schema.with_features(DegreeFeature())
        self.matrix = input_matrix(graph, self.schema)
        self.mean_pool = mean_pool_matrix(
            graph.graph_membership()[1], len(self.target.labels.values)
        )
        self.candidates = [SUMS, MEANS]
        self.local_candidates: list[Hyperparameters] = []
        self.no_graph_candidates = [POOLED] if self.selection.part_counts["columns"] else []

    def start(self, hparams: Hyperparameters, items: Indices) -> "GraphRun":
        return GraphRun(self, hparams, items)


@dataclass(frozen=True)
class _Batch:
    graphs: Indices
    inputs: States
    edges: SparseMatrix
    means: SparseMatrix
    sizes: Tensor


class GraphRun:
    def __init__(self, problem: GraphProblem, hparams: Hyperparameters, items: Indices) -> None:
        self._problem, self._target = problem, problem.target
        self._schema = problem.schema_of(hparams.inputs)
        self._width = len(self._schema.input_names())
        self.model = build_model(
            "graph", hparams, self._width, self._target.outputs, problem.graph.directed
        )
        shuffled = items[torch.randperm(len(items)).numpy()]
        count = max(-(-len(items) // BATCH_GRAPHS), min(4, len(items)))
        self._batches = [self._batch(part) for part in np.array_split(shuffled, count)]
        self._evaluated: _Batch | None = None

    def losses(self) -> Iterator[Tensor]:
        for index in torch.randperm(len(self._batches)).tolist():
            batch = self._batches[index]
            yield self._target.loss(self._run(batch), batch.graphs)

    def logits(self, items: Indices) -> Tensor:
        if self._evaluated is None or self._evaluated.graphs is not items:
            self._evaluated = self._batch(items)
        return self._run(self._evaluated)

    def validation_losses(self, items: Indices) -> Tensor:
        return self._target.validation_losses(self.logits(items), items)

    def trained(self) -> TrainedModel:
        return TrainedModel(self.model, self._schema)

    def _run(self, batch: _Batch) -> Tensor:
        return self.model.graph_logits(
            batch.means @ self.model(batch.inputs, batch.edges), batch.sizes
        )

    def _batch(self, graphs: Indices) -> _Batch:
        problem = self._problem
        mean_pool = problem.mean_pool[graphs]
        nodes, sizes = mean_pool.indices, np.diff(mean_pool.indptr)
        edges = problem.graph.edges_for(self.model.config.flow)
        return _Batch(
            graphs,
            as_states(problem.matrix[nodes][:, : self._width]),
            normalized_adjacency(edges[nodes][:, nodes].sorted_indices(), self.model.config),
            SparseMatrix.of(mean_pool[:, nodes]),
            torch.tensor(sizes, dtype=torch.float32)[:, None],
        )
