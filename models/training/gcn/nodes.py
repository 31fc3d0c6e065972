"""Learn nodes' labels, choosing among GCNs for graphs with and without homophily."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import cycle

import numpy as np
import torch
from torch import Tensor

from attendant.core.warnings import Warnings
from attendant.graphs.arrays import Adjacency, Indices
from attendant.graphs.features.schema import DegreeFeature, FeatureSchema
from attendant.graphs.features.structure import (
    COORDINATES,
    diffusion_coordinates,
    propagate_labels,
    random_walk_matrix,
)
from attendant.graphs.graph import Flow, Graph
from attendant.models.gcn.model import GCN
from attendant.models.training.gcn.batches import (
    BATCH_NODES,
    LARGE_NODES,
    NodeFeatures,
    make_batcher,
)
from attendant.models.training.gcn.data import SupervisedProblem, input_matrix, positional_feature
from attendant.models.training.gcn.labels import RARE
from attendant.models.training.gcn.loop import Hyperparameters, TrainedModel, build_model
from attendant.models.training.gcn.options import FitOptions

HOMOPHILIC = Hyperparameters(dropout=0.6, input_dropout=0.5, weight_decay=6e-3)
"""A plain GCN, for graphs in which neighbours mostly share their class."""
CONSISTENT = Hyperparameters(
    dropout=0.8, input_dropout=0.75, consistency=1.5, weight_decay=1.5e-3, epochs=400, patience=100
)
"""Learns from unlabelled nodes too, by consistency regularisation as in GRAND (Feng et al.)."""
ATTENTION = Hyperparameters(
    aggregation="attention", input_dropout=0.5, weight_decay=2e-3, epochs=120, patience=20
)
"""A GAT, for graphs in which only some neighbours tell of a node's label."""
HETEROPHILIC = Hyperparameters(
    aggregation="mean", self_weight=True, input_dropout=0.5, weight_decay=5e-3
)
"""Weighs a node separately from its neighbours, for graphs in which their classes differ."""
LINEAR = replace(HETEROPHILIC, hidden=(), input_dropout=0, weight_decay=2e-3, learning_rate=0.03)
REGRESSION = Hyperparameters(
    hidden=(), flow="none", weight_decay=3e-4, learning_rate=0.1, epochs=100, patience=20
)
"""Logistic regression on the columns alone."""
MLP = Hyperparameters(
    hidden=(32,), flow="none", weight_decay=2e-3, learning_rate=0.03, epochs=80, patience=16
)
SMALL_NODES = 1000
"""Graphs up to this size have few labels and train quickly, so they are cross-validated."""
FEW_LABELS, MANY_LABELS = 200, 20_000
MOSTLY_UNLABELLED = 0.15
"""Consistency regularisation is tried if no more than this share of the nodes train."""
SHARPENING = 0.5
"""The temperature at which a model's own predictions become its targets."""
WARM_UP_EPOCHS = 100
ATTENTION_EDGES = 50_000
"""Attention keeps a message for each edge, so it is tried on graphs up to this size."""
ROUNDS = 5
"""Training masks the labels in this many parts, so that no node sees its own as an input."""
ENOUGH_TARGETS = 20_000
"""Once the parts hold this many nodes, the others are spared."""
EPOCH_BATCHES = 8


class NodeProblem(SupervisedProblem):
    def __init__(self, graph: Graph, options: FitOptions, warnings: Warnings) -> None:
        folds = 5 if len(graph.nodes) <= SMALL_NODES else 1
        super().__init__(graph, options, warnings, folds=folds, by_graph=False)
        self.seed, selection = options.seed, self.selection
        self.has_columns = selection.has_columns
        self.schema = selection.schema.with_features(*[DegreeFeature()] * (not self.has_columns))
        self.matrix = input_matrix(self.graph, self.schema)
        counts = np.bincount(self.target.labels.values[self.split.final])
        counts = counts[counts > 0]
        size = len(graph.nodes), len(counts) * int(np.quantile(counts, 0.1))
        self.tries_directions = graph.directed and self.time_order is None
        flow: Flow = "both" if self.tries_directions else "source_to_target"
        structure = False if self.time_order else options.structure
        self.candidates = [
            _scaled_to_size(replace(hparams, flow=flow), *size)
            for hparams in self._candidates(counts.min() < RARE * counts.max(), structure)
        ]
        own, local = (selection.part_counts[inputs] for inputs in ("columns", "edges"))
        plain = [_scaled_to_size(each, *size) for each in (REGRESSION, MLP)]
        self.no_graph_candidates = [replace(each, inputs="columns") for each in plain if own]
        self.local_candidates = [replace(each, inputs="edges") for each in plain if local > own]

    @cached_property
    def walk(self) -> Adjacency:
        return random_walk_matrix(self.graph.edges)

    def start(self, hparams: Hyperparameters, items: Indices) -> "NodeRun":
        return NodeRun(self, hparams, items)

    def _candidates(self, rare: bool, structure: bool | None) -> list[Hyperparameters]:
        """List the hyperparameters to try, the likeliest first."""
        count, deep = len(self.graph.nodes), [HOMOPHILIC, HETEROPHILIC]
        if len(self.split.final) > MANY_LABELS:  # They are enough for the more flexible model.
            deep.reverse()
        if SMALL_NODES < count <= LARGE_NODES and not rare:
            is_class = self.target.labels.type == "class" and self.node_type is None
            if is_class and len(self.split.final) <= MOSTLY_UNLABELLED * count:
                deep.insert(0, CONSISTENT)
            if self.graph.edges.nnz <= ATTENTION_EDGES:
                deep.append(ATTENTION)
        if isinstance(self.matrix, np.ndarray):  # Dropping inputs suits words, not measurements.
            deep = [replace(hparams, input_dropout=0) for hparams in deep]
        positional = replace(LINEAR, structure=True)
        propagation = replace(positional, structure_only=True)
        if structure is False or (self.has_columns and structure is None):
            linear = [LINEAR]
        elif not self.has_columns:
            return [propagation, positional, replace(HETEROPHILIC, structure=True, input_dropout=0)]
        elif count <= SMALL_NODES:  # Its columns have to prove that they are more than noise.
            return [propagation, positional, *deep, LINEAR]
        else:
            linear = [positional, LINEAR]
        # A few members of a class are best learnt with the fewest weights.
        return linear + deep if rare else deep + linear


class NodeRun:
    def __init__(self, problem: NodeProblem, hparams: Hyperparameters, items: Indices) -> None:
        self._problem, self._hparams, target = problem, hparams, problem.target
        schema = problem.schema_of(hparams.inputs)
        self._schema = FeatureSchema(parts=()) if hparams.structure_only else schema
        self._features = NodeFeatures(problem.matrix, len(self._schema.input_names()))
        self._rng = np.random.default_rng(problem.seed)
        rounds = self._add_structure(items) if hparams.structure else []
        width = len(self._schema.input_names())
        self.model = build_model("node", hparams, width, target.outputs, problem.graph.directed)
        _init_output_layer(
            self.model, target.prior(items), hparams.structure and target.labels.type == "class"
        )
        forward_of = make_batcher(self.model, problem.graph.edges_for(hparams.flow))
        self._forward = forward_of(self._features)
        self._rounds = cycle(
            [(forward_of(own), part) for own, part in rounds] or [(self._forward, items)]
        )
        self._epoch, self._pseudo_labels = 0, torch.zeros(())

    def losses(self) -> Iterator[Tensor]:
        forward, items = next(self._rounds)
        target, self._epoch = self._problem.target, self._epoch + 1
        if self._hparams.consistency:
            yield self._consistent_loss(items)
        elif len(self._problem.graph.nodes) <= LARGE_NODES:
            yield target.loss(forward(items), items)
        else:
            for _ in range(min(EPOCH_BATCHES, len(items) // BATCH_NODES + 2)):
                batch = np.sort(
                    self._rng.choice(items, min(BATCH_NODES, len(items)), replace=False)
                )
                yield target.loss(forward(batch), batch)

    def logits(self, items: Indices) -> Tensor:
        return self._forward(items)

    def validation_losses(self, items: Indices) -> Tensor:
        return self._problem.target.validation_losses(self.logits(items), items)

    def trained(self) -> TrainedModel:
        own = self._features.own
        return TrainedModel(self.model.cpu(), self._schema, np.hstack(own) if own else None)

    def _consistent_loss(self, items: Indices) -> Tensor:
        """Add the distance from a running mean of the model's own predictions, sharpened."""
        logits = self._forward(np.arange(len(self._problem.graph.nodes)))
        probabilities = logits.softmax(1)
        self._pseudo_labels = 0.8 * self._pseudo_labels + 0.2 * probabilities.detach()
        sharpened = (self._pseudo_labels.log() / SHARPENING).softmax(1)
        weight = self._hparams.consistency * min(self._epoch / WARM_UP_EPOCHS, 1)
        distance = (probabilities - sharpened).square().sum(1).mean()
        return self._problem.target.loss(logits[items], items) + weight * distance

    def _add_structure(self, items: Indices) -> list[tuple[NodeFeatures, Indices]]:
        """Add structural features. Return the features and target nodes of each masking round."""
        problem, labels = self._problem, self._problem.target.labels
        names = [f"(near {name})" for name in labels.classes]
        names = names or [f"(near quantile {index})" for index in range(labels.values.max() + 1)]
        coordinates = []
        if not self._hparams.structure_only:
            coordinates.append(diffusion_coordinates(problem.walk, self._rng))

        def features(shown: Indices) -> NodeFeatures:
            seeds = np.zeros((len(labels.values), len(names)), np.float32)
            if labels.type == "list":
                seeds[shown] = labels.take(shown).targets
            else:
                seeds[shown, labels.values[shown]] = 1
            return replace(
                self._features, own=[*coordinates, propagate_labels(problem.walk, seeds)]
            )

        self._features = features(items)
        self._schema = self._schema.with_features(
            positional_feature(COORDINATES * len(coordinates), names)
        )
        hidden = np.array_split(self._rng.permutation(items), min(ROUNDS, len(items)))
        hidden = hidden[: ENOUGH_TARGETS // len(hidden[0]) + 1]
        return [(features(np.setdiff1d(items, part)), part) for part in hidden]


def _scaled_to_size(hparams: Hyperparameters, nodes: int, labels: int) -> Hyperparameters:
    """Lower the weight decay for many labels, and set a schedule for mini-batches."""
    decay = hparams.weight_decay * (FEW_LABELS / max(labels, FEW_LABELS)) ** 0.5
    if nodes > LARGE_NODES:
        hparams = replace(hparams, anneal=True, epochs=100, patience=32)
        rate = 2 * hparams.learning_rate if labels < MANY_LABELS else 0.04
        dropout = hparams.dropout if labels < MANY_LABELS else 0.25
        hparams = replace(hparams, learning_rate=min(rate, 0.05), dropout=dropout)
    return replace(hparams, weight_decay=decay)


@torch.no_grad()
def _init_output_layer(model: GCN, prior: Tensor, spread: bool) -> None:
    """Initialise the bias to the prior, and a linear model to label propagation.

    A class with one label is masked whenever it is the target, so it could not be learnt otherwise.
    """
    last = model.layers[-1]
    last.get_parameter("bias").copy_(prior)
    if model.config.depth == 1:
        for name, parameter in last.named_parameters():
            if name != "bias":
                parameter.zero_()
        if spread:
            last.get_parameter("weight")[-len(prior) :] = 4 * torch.eye(len(prior))
