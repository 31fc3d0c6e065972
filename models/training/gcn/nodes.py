"""Node classification."""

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
from attendant.graphs.columns import find_column
from attendant.graphs.features.recipe import Degree, Placement, Recipe
from attendant.graphs.features.structure import coordinates, random_walk, spread_labels
from attendant.graphs.graph import Flow, Graph
from attendant.models.gcn.model import GCN, States
from attendant.models.gcn.sparse import SparseMatrix
from attendant.models.training.gcn.inputs import Matrix, as_states, beside, input_matrix
from attendant.models.training.gcn.labels import RARE, class_weights, read_labels
from attendant.models.training.gcn.loop import Settings
from attendant.models.training.gcn.network import messages, network
from attendant.models.training.gcn.options import FitOptions
from attendant.models.training.gcn.scores import majority
from attendant.models.training.gcn.selection import select_columns
from attendant.models.training.gcn.splits import make_split, read_split
from attendant.runtime.gcn.card import Baselines

ALIKE = Settings(dropout=0.6, weight_decay=6e-3)
"""For graphs in which neighbours mostly share their class."""
UNLIKE = Settings(aggregation="mean", self_weight=True, weight_decay=5e-3)
"""Keeps a node apart from its neighbours, which may then differ from it."""
LINEAR = replace(UNLIKE, hidden=(), weight_decay=2e-3, learning_rate=0.03)
REGRESSION = Settings(
    hidden=(), flow="none", weight_decay=3e-4, learning_rate=0.1, epochs=100, patience=20
)
"""Logistic regression on the columns alone."""
PERCEPTRON = Settings(
    hidden=(32,), flow="none", weight_decay=2e-3, learning_rate=0.03, epochs=80, patience=16
)
SMALL_NODES = 1000
"""Such a graph has few labels, and trains quickly enough to choose on several folds."""
LARGE_NODES = 50_000
FEW_LABELS = 200
ROUNDS = 5
"""In training, the labels are hidden a part at a time, so that no node is told its own."""


class NodeProblem:
    def __init__(self, graph: Graph, options: FitOptions, warnings: Warnings) -> None:
        nodes = graph.nodes
        self.graph, self.seed = graph, options.seed
        self.labels = read_labels(nodes, options, warnings)
        self.classes, values = self.labels.classes, self.labels.values
        column = options.split_column and find_column(
            nodes.names, options.split_column, "split_column"
        )
        folds = 5 if len(nodes) <= SMALL_NODES else 1
        rng = np.random.default_rng(options.seed)
        self.split = make_split(
            values, read_split(nodes, column) if column else None, 5, folds, rng
        )
        weights = class_weights(values[self.split.final], self.classes, options, warnings)
        self.class_weights = torch.from_numpy(weights)
        self.selection = select_columns(
            graph,
            options,
            {self.labels.column: "label", column: "split"},
            warnings,
            values,
            self.split.test,
        )
        columns = bool(self.selection.recipe.parts)
        self.recipe = self.selection.recipe if columns else Recipe(parts=(Degree(),))
        self.matrix = input_matrix(graph, self.recipe)
        counts = np.bincount(values[self.split.final], minlength=len(self.classes))
        rare = counts.min() < RARE * counts.max()
        size = len(nodes), len(counts) * int(np.quantile(counts, 0.1))
        flow: Flow = "both" if graph.directed else "source_to_target"
        self.candidates = [
            _sized(replace(settings, flow=flow), *size)
            for settings in _candidates(columns, self.matrix, rare, options.structure)
        ]
        self.without_graph = [_sized(each, *size) for each in (REGRESSION, PERCEPTRON) if columns]

    @cached_property
    def walk(self) -> Adjacency:
        return random_walk(self.graph.edges)

    def start(self, settings: Settings, items: Indices) -> "NodeRun | ColumnRun":
        return (ColumnRun if settings.flow == "none" else NodeRun)(self, settings, items)

    def baselines(self) -> Baselines:
        """Without columns, a model without the graph knows only the commonest class."""
        scores = majority(self.labels.values, self.split, self.classes)
        return Baselines(majority=scores, no_graph=scores)

    def network(self, settings: Settings, recipe: Recipe, items: Indices) -> GCN:
        width, classes = len(recipe.input_names()), len(self.classes)
        model = network("node", settings, width, classes, self.graph.directed)
        counts = torch.from_numpy(np.bincount(self.labels.values[items], minlength=classes))
        _start_from_labels(model, counts * self.class_weights, settings.structure)
        return model


class ColumnRun:
    """No messages pass, so only the rows of the nodes that are learnt or judged are computed."""

    placement: Floats | None = None

    def __init__(self, problem: NodeProblem, settings: Settings, items: Indices) -> None:
        self._problem, self._items, self.recipe = problem, items, problem.recipe
        self.model = problem.network(settings, self.recipe, items)
        self._rows: dict[bytes, tuple[States, SparseMatrix, Tensor]] = {}

    def losses(self) -> Iterator[Tensor]:
        yield functional.cross_entropy(*self.judge(self._items), self._problem.class_weights)

    def judge(self, items: Indices) -> tuple[Tensor, Tensor]:
        if (key := items.tobytes()) not in self._rows:
            self._rows[key] = (
                as_states(self._problem.matrix[items]),
                SparseMatrix.of(eye_array(len(items), format="csr")),
                torch.from_numpy(self._problem.labels.values[items].astype(np.int64)),
            )
        inputs, loops, labels = self._rows[key]
        return self.model(inputs, loops), labels


class NodeRun:
    def __init__(self, problem: NodeProblem, settings: Settings, items: Indices) -> None:
        self._problem = problem
        self._labels = torch.from_numpy(problem.labels.values.astype(np.int64))
        self.recipe = problem.recipe
        self.placement: Floats | None = None
        if settings.structure:
            rounds = self._with_placement(items, not settings.labels_alone)
        else:
            self._inputs = as_states(problem.matrix)
            rounds = [(self._inputs, items)]
        self._rounds = cycle(rounds)
        self.model = problem.network(settings, self.recipe, items)
        self._edges = messages(problem.graph.edges_for(settings.flow), self.model.config)

    def losses(self) -> Iterator[Tensor]:
        inputs, items = next(self._rounds)
        logits = self.model(inputs, self._edges)[items]
        yield functional.cross_entropy(logits, self._labels[items], self._problem.class_weights)

    def judge(self, items: Indices) -> tuple[Tensor, Tensor]:
        return self.model(self._inputs, self._edges)[items], self._labels[items]

    def _with_placement(self, items: Indices, columns: bool) -> list[tuple[States, Indices]]:
        """Sets the recipe and the inputs. Gives the inputs and the nodes of each training round."""
        problem = self._problem
        rng = np.random.default_rng(problem.seed)
        recipe = problem.recipe if columns else Recipe(parts=())
        matrix = problem.matrix if columns else input_matrix(problem.graph, recipe)
        points = coordinates(problem.walk, rng) if columns else matrix

        def placed(shown: Indices) -> Floats:
            spread = spread_labels(problem.walk, shown, problem.labels.values, len(problem.classes))
            return np.hstack([points, spread])

        names = [f"(position {index})" for index in range(points.shape[1])]
        names += [f"(near {name})" for name in problem.classes]
        own = Placement(fingerprint=problem.graph.fingerprint, names=tuple(names))
        self.recipe, self.placement = recipe.plus(own), placed(items)
        self._inputs = as_states(beside(matrix, self.placement))
        hidden = np.array_split(rng.permutation(items), min(ROUNDS, len(items)))
        return [
            (as_states(beside(matrix, placed(np.setdiff1d(items, part)))), part) for part in hidden
        ]


def _candidates(
    columns: bool, matrix: Matrix, rare: bool, structure: bool | None
) -> list[Settings]:
    sparse = not isinstance(matrix, np.ndarray)
    deep = [replace(settings, input_dropout=0.5 * sparse) for settings in (ALIKE, UNLIKE)]
    placed = replace(LINEAR, structure=True)
    if structure is False or (columns and structure is None):
        linear = [LINEAR]
    elif not columns:
        return [replace(placed, labels_alone=True), placed, replace(UNLIKE, structure=True)]
    elif matrix.shape[0] <= SMALL_NODES:  # Its columns have to prove that they are more than noise.
        return [replace(placed, labels_alone=True), placed, *deep, LINEAR]
    else:
        linear = [placed, LINEAR]
    # A few members of a class are best learnt with the fewest weights.
    return linear + deep if rare else deep + linear


def _sized(settings: Settings, nodes: int, labels: int) -> Settings:
    """More labels need less decay. A large graph's gradients are steady, and allow longer steps."""
    decay = settings.weight_decay * (FEW_LABELS / max(labels, FEW_LABELS)) ** 0.5
    if nodes > LARGE_NODES:
        settings = replace(
            settings, learning_rate=3 * settings.learning_rate, epochs=80, patience=12
        )
    return replace(settings, weight_decay=decay)


@torch.no_grad()
def _start_from_labels(model: GCN, counts: Tensor, spread: bool) -> None:
    """Begin at the classes' frequencies, and as label propagation where the inputs allow it.

    A class with one label is hidden whenever it is asked for, and so could not be learnt.
    """
    last = model.layers[-1]
    last.get_parameter("bias").copy_((counts + 1).log() - (counts + 1).log().mean())
    if model.config.depth == 1:
        for name, parameter in last.named_parameters():
            if name != "bias":
                parameter.zero_()
        if spread:
            last.get_parameter("weight")[-len(counts) :] = 4 * torch.eye(len(counts))
