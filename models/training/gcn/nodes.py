"""Train a node classifier, choosing among GCNs for graphs with and without homophily."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import cycle

import numpy as np
import torch
from scipy.sparse import eye_array
from torch import Tensor
from torch.nn import functional

from attendant.core.warnings import Warnings
from attendant.graphs.arrays import Adjacency, Floats, Indices
from attendant.graphs.features.schema import DegreeFeature, FeatureSchema, PositionalEncoding
from attendant.graphs.features.structure import (
    diffusion_coordinates,
    propagate_labels,
    random_walk_matrix,
)
from attendant.graphs.graph import Flow, Graph
from attendant.models.gcn.model import GCN, States, normalized_adjacency
from attendant.models.gcn.sparse import SparseMatrix
from attendant.models.training.gcn.data import (
    ClassificationProblem,
    Matrix,
    append_columns,
    as_states,
    input_matrix,
)
from attendant.models.training.gcn.labels import RARE
from attendant.models.training.gcn.loop import Hyperparameters, build_model
from attendant.models.training.gcn.options import FitOptions

HOMOPHILIC = Hyperparameters(dropout=0.6, weight_decay=6e-3)
"""A plain GCN, for graphs in which neighbours mostly share their class."""
HETEROPHILIC = Hyperparameters(aggregation="mean", self_weight=True, weight_decay=5e-3)
"""Weighs a node separately from its neighbours, for graphs in which their classes differ."""
LINEAR = replace(HETEROPHILIC, hidden=(), weight_decay=2e-3, learning_rate=0.03)
REGRESSION = Hyperparameters(
    hidden=(), flow="none", weight_decay=3e-4, learning_rate=0.1, epochs=100, patience=20
)
"""Logistic regression on the columns alone."""
MLP = Hyperparameters(
    hidden=(32,), flow="none", weight_decay=2e-3, learning_rate=0.03, epochs=80, patience=16
)
SMALL_NODES = 1000
"""Graphs up to this size have few labels and train quickly, so they are cross-validated."""
LARGE_NODES = 50_000
FEW_LABELS = 200
ROUNDS = 5
"""Training masks the labels in this many parts, so that no node sees its own as an input."""


class NodeProblem(ClassificationProblem):
    def __init__(self, graph: Graph, options: FitOptions, warnings: Warnings) -> None:
        folds = 5 if len(graph.nodes) <= SMALL_NODES else 1
        super().__init__(graph, options, warnings, folds=folds, by_graph=False)
        self.seed = options.seed
        columns = bool(self.selection.schema.parts)
        self.schema = self.selection.schema if columns else FeatureSchema(parts=(DegreeFeature(),))
        self.matrix = input_matrix(graph, self.schema)
        counts = np.bincount(self.labels[self.split.final], minlength=len(self.classes))
        rare = counts.min() < RARE * counts.max()
        size = len(graph.nodes), len(counts) * int(np.quantile(counts, 0.1))
        flow: Flow = "both" if graph.directed else "source_to_target"
        self.candidates = [
            _scaled_to_size(replace(hparams, flow=flow), *size)
            for hparams in _candidates(columns, self.matrix, rare, options.structure)
        ]
        self.no_graph_candidates = [
            _scaled_to_size(each, *size) for each in (REGRESSION, MLP) if columns
        ]

    @cached_property
    def walk(self) -> Adjacency:
        return random_walk_matrix(self.graph.edges)

    def start(self, hparams: Hyperparameters, items: Indices) -> "NodeRun | ColumnRun":
        return (ColumnRun if hparams.flow == "none" else NodeRun)(self, hparams, items)

    def build_model(self, hparams: Hyperparameters, schema: FeatureSchema, items: Indices) -> GCN:
        width, classes = len(schema.input_names()), len(self.classes)
        model = build_model("node", hparams, width, classes, self.graph.directed)
        counts = torch.from_numpy(np.bincount(self.labels[items], minlength=classes))
        _init_output_layer(model, counts * self.class_weights, hparams.structure)
        return model


class ColumnRun:
    """Trains on the columns alone. No messages pass, so only the nodes in question are computed."""

    positional_encoding: Floats | None = None

    def __init__(self, problem: NodeProblem, hparams: Hyperparameters, items: Indices) -> None:
        self._problem, self._items, self.schema = problem, items, problem.schema
        self.model = problem.build_model(hparams, self.schema, items)
        self._rows: dict[bytes, tuple[States, SparseMatrix, Tensor]] = {}

    def losses(self) -> Iterator[Tensor]:
        yield functional.cross_entropy(*self.evaluate(self._items), self._problem.class_weights)

    def evaluate(self, items: Indices) -> tuple[Tensor, Tensor]:
        if (key := items.tobytes()) not in self._rows:
            self._rows[key] = (
                as_states(self._problem.matrix[items]),
                SparseMatrix.of(eye_array(len(items), format="csr")),
                torch.from_numpy(self._problem.labels[items].astype(np.int64)),
            )
        inputs, loops, labels = self._rows[key]
        return self.model(inputs, loops), labels


class NodeRun:
    def __init__(self, problem: NodeProblem, hparams: Hyperparameters, items: Indices) -> None:
        self._problem = problem
        self._labels = torch.from_numpy(problem.labels.astype(np.int64))
        self.schema = problem.schema
        self.positional_encoding: Floats | None = None
        if hparams.structure:
            rounds = self._add_structure(items, not hparams.labels_only)
        else:
            self._inputs = as_states(problem.matrix)
            rounds = [(self._inputs, items)]
        self._rounds = cycle(rounds)
        self.model = problem.build_model(hparams, self.schema, items)
        self._edges = normalized_adjacency(problem.graph.edges_for(hparams.flow), self.model.config)

    def losses(self) -> Iterator[Tensor]:
        inputs, items = next(self._rounds)
        logits = self.model(inputs, self._edges)[items]
        yield functional.cross_entropy(logits, self._labels[items], self._problem.class_weights)

    def evaluate(self, items: Indices) -> tuple[Tensor, Tensor]:
        return self.model(self._inputs, self._edges)[items], self._labels[items]

    def _add_structure(self, items: Indices, columns: bool) -> list[tuple[States, Indices]]:
        """Add structural features. Return the inputs and target nodes of each masking round."""
        problem = self._problem
        rng = np.random.default_rng(problem.seed)
        schema = problem.schema if columns else FeatureSchema(parts=())
        matrix = problem.matrix if columns else input_matrix(problem.graph, schema)
        coordinates = diffusion_coordinates(problem.walk, rng) if columns else matrix

        def positional(shown: Indices) -> Floats:
            spread = propagate_labels(problem.walk, shown, problem.labels, len(problem.classes))
            return np.hstack([coordinates, spread])

        names = [f"(position {index})" for index in range(coordinates.shape[1])]
        names += [f"(near {name})" for name in problem.classes]
        own = PositionalEncoding(fingerprint=problem.graph.fingerprint, names=tuple(names))
        self.schema, self.positional_encoding = schema.with_feature(own), positional(items)
        self._inputs = as_states(append_columns(matrix, self.positional_encoding))
        hidden = np.array_split(rng.permutation(items), min(ROUNDS, len(items)))
        return [
            (as_states(append_columns(matrix, positional(np.setdiff1d(items, part)))), part)
            for part in hidden
        ]


def _candidates(
    columns: bool, matrix: Matrix, rare: bool, structure: bool | None
) -> list[Hyperparameters]:
    """List the hyperparameters to try, the likeliest first."""
    sparse = not isinstance(matrix, np.ndarray)
    deep = [replace(hparams, input_dropout=0.5 * sparse) for hparams in (HOMOPHILIC, HETEROPHILIC)]
    positional = replace(LINEAR, structure=True)
    propagation = replace(positional, labels_only=True)
    if structure is False or (columns and structure is None):
        linear = [LINEAR]
    elif not columns:
        return [propagation, positional, replace(HETEROPHILIC, structure=True)]
    elif matrix.shape[0] <= SMALL_NODES:  # Its columns have to prove that they are more than noise.
        return [propagation, positional, *deep, LINEAR]
    else:
        linear = [positional, LINEAR]
    # A few members of a class are best learnt with the fewest weights.
    return linear + deep if rare else deep + linear


def _scaled_to_size(hparams: Hyperparameters, nodes: int, labels: int) -> Hyperparameters:
    """Lower the weight decay for many labels, and raise the learning rate for a large graph."""
    decay = hparams.weight_decay * (FEW_LABELS / max(labels, FEW_LABELS)) ** 0.5
    if nodes > LARGE_NODES:
        hparams = replace(hparams, learning_rate=3 * hparams.learning_rate, epochs=80, patience=12)
    return replace(hparams, weight_decay=decay)


@torch.no_grad()
def _init_output_layer(model: GCN, counts: Tensor, spread: bool) -> None:
    """Initialise the bias to the class priors, and a linear model to label propagation.

    A class with one label is masked whenever it is the target, so it could not be learnt otherwise.
    """
    last = model.layers[-1]
    last.get_parameter("bias").copy_((counts + 1).log() - (counts + 1).log().mean())
    if model.config.depth == 1:
        for name, parameter in last.named_parameters():
            if name != "bias":
                parameter.zero_()
        if spread:
            last.get_parameter("weight")[-len(counts) :] = 4 * torch.eye(len(counts))
