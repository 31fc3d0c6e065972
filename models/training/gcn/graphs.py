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
from attendant.graphs.features.recipe import Degree
from attendant.graphs.graph import Graph
from attendant.models.gcn.model import States
from attendant.models.gcn.sparse import SparseMatrix
from attendant.models.training.gcn.inputs import as_states, input_matrix
from attendant.models.training.gcn.labels import class_weights, per_graph, read_labels
from attendant.models.training.gcn.loop import Settings
from attendant.models.training.gcn.network import messages, network
from attendant.models.training.gcn.options import FitOptions
from attendant.models.training.gcn.scores import majority
from attendant.models.training.gcn.selection import select_columns
from attendant.models.training.gcn.splits import make_split, read_split
from attendant.runtime.gcn.card import Baselines
from attendant.runtime.gcn.subgraph import pooling

SUMS = Settings(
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
"""Sums can count a node's neighbours of each kind, which means cannot."""
MEANS = replace(SUMS, aggregation="mean")
POOLED = replace(SUMS, hidden=(32,), self_weight=False, flow="none", learning_rate=0.02, epochs=60)
"""Sees a graph as the set of its nodes."""
BATCH_GRAPHS = 64


class GraphProblem:
    def __init__(self, graph: Graph, options: FitOptions, warnings: Warnings) -> None:
        nodes = graph.nodes
        self.graph = graph
        names, self.owners = graph.members()
        labels = read_labels(nodes, options, warnings)
        self.classes = labels.classes
        self.labels = per_graph(labels.values, self.owners, names, labels.column)
        column = options.split_column and find_column(
            nodes.names, options.split_column, "split_column"
        )
        given = per_graph(read_split(nodes, column), self.owners, names, column) if column else None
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
            np.unique(self.owners, return_index=True)[1],
        )
        self.matrix = input_matrix(graph, self.selection.recipe.plus(Degree()))
        self.members = pooling(self.owners, len(names))
        self.candidates = [SUMS, MEANS]
        self.without_graph = [POOLED] if self.selection.recipe.parts else []

    def baselines(self) -> Baselines:
        scores = majority(self.labels, self.split, self.classes)
        return Baselines(majority=scores, no_graph=scores)

    def start(self, settings: Settings, items: Indices) -> "GraphRun":
        return GraphRun(self, settings, items)


@dataclass(frozen=True)
class _Batch:
    inputs: States
    edges: SparseMatrix
    means: SparseMatrix
    sizes: Tensor
    labels: Tensor


class GraphRun:
    placement: Floats | None = None

    def __init__(self, problem: GraphProblem, settings: Settings, items: Indices) -> None:
        self._problem = problem
        self.recipe = problem.selection.recipe
        if settings.flow != "none":
            self.recipe = self.recipe.plus(Degree())
        self._width = len(self.recipe.input_names())
        self.model = network(
            "graph", settings, self._width, len(problem.classes), problem.graph.directed
        )
        shuffled = items[torch.randperm(len(items)).numpy()]
        count = max(-(-len(items) // BATCH_GRAPHS), min(4, len(items)))
        self._batches = [self._batch(part) for part in np.array_split(shuffled, count)]
        self._judged: tuple[Indices, _Batch] | None = None

    def losses(self) -> Iterator[Tensor]:
        for index in torch.randperm(len(self._batches)).tolist():
            yield functional.cross_entropy(
                *self._run(self._batches[index]), self._problem.class_weights
            )

    def judge(self, items: Indices) -> tuple[Tensor, Tensor]:
        if self._judged is None or self._judged[0] is not items:
            self._judged = items, self._batch(items)
        return self._run(self._judged[1])

    def _run(self, batch: _Batch) -> tuple[Tensor, Tensor]:
        states = self.model(batch.inputs, batch.edges)
        return self.model.graph_logits(batch.means @ states, batch.sizes), batch.labels

    def _batch(self, graphs: Indices) -> _Batch:
        problem = self._problem
        members = problem.members[graphs]
        nodes, sizes = members.indices, np.diff(members.indptr)
        edges = problem.graph.edges_for(self.model.config.flow)
        return _Batch(
            as_states(problem.matrix[nodes][:, : self._width]),
            messages(edges[nodes][:, nodes].sorted_indices(), self.model.config),
            SparseMatrix.of(members[:, nodes]),
            torch.tensor(sizes, dtype=torch.float32)[:, None],
            torch.tensor(problem.labels[graphs], dtype=torch.int64),
        )
