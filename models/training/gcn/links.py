"""Link prediction: tell the graph's edges from pairs of nodes that have none."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from scipy.sparse import coo_array, triu
from torch import Tensor
from torch.nn import functional

from attendant.core.errors import GraphError
from attendant.core.warnings import Warnings
from attendant.graphs.arrays import Floats, Indices
from attendant.graphs.columns import find_column
from attendant.graphs.features.recipe import Degree, Placement, Recipe
from attendant.graphs.features.structure import coordinates, random_walk
from attendant.graphs.graph import Graph
from attendant.models.training.gcn.inputs import as_states, beside, input_matrix
from attendant.models.training.gcn.loop import Settings
from attendant.models.training.gcn.network import messages, network
from attendant.models.training.gcn.options import FitOptions
from attendant.models.training.gcn.scores import validate
from attendant.models.training.gcn.selection import select_columns
from attendant.models.training.gcn.splits import make_split
from attendant.runtime.gcn.card import Baselines

ONE_LAYER = Settings(hidden=(), dropout=0.0, weight_decay=0.0, epochs=120, patience=20)
TWO_LAYERS = replace(ONE_LAYER, hidden=(64,))
WIDTH = 64
FEWEST_EDGES = 10
STEP_EDGES = 100_000
DRAWS = 20


class LinkProblem:
    classes: tuple[str, ...] = ("absent", "present")
    class_weights = torch.ones(2)

    def __init__(self, graph: Graph, options: FitOptions, warnings: Warnings) -> None:
        self.graph, self.seed = graph, options.seed
        rng = np.random.default_rng(options.seed)
        pairs = coo_array(graph.edges if graph.directed else triu(graph.edges))
        real = pairs.row != pairs.col
        self.present, self.weights = np.stack([pairs.col[real], pairs.row[real]]), pairs.data[real]
        if len(self.weights) < FEWEST_EDGES:
            raise GraphError(
                f"learning links takes at least {FEWEST_EDGES} edges, "
                f"and the graph has {len(self.weights)}"
            )
        self.absent = self._absent_pairs(rng)
        self.split = make_split(np.zeros(len(self.weights), int), None, 10, 1, rng)
        label = options.label and find_column(graph.nodes.names, options.label, "label")
        self.selection = select_columns(graph, options, {label: "label"}, warnings)
        self.recipe = self.selection.recipe
        self.without_graph: list[Settings] = []
        self.candidates = [ONE_LAYER, TWO_LAYERS]
        placed = [replace(settings, structure=True) for settings in self.candidates]
        if self.recipe.parts:
            self.candidates += placed if options.structure else []
        elif options.structure is False:
            self.recipe = Recipe(parts=(Degree(),))
        else:
            self.candidates = placed

    def start(self, settings: Settings, items: Indices) -> "LinkRun":
        return LinkRun(self, settings, items)

    def baselines(self) -> Baselines:
        """The half of the pairs whose ends have the most edges count as links."""
        count, test = len(self.graph.nodes), self.split.test
        seen = self.present[:, self.split.folds[0].train]
        leaving, arriving = (np.bincount(ends, minlength=count) for ends in seen)
        if not self.graph.directed:
            leaving = arriving = leaving + arriving
        sources, targets = np.hstack([self.present[:, test], self.absent[:, test]])
        products = leaving[sources] * arriving[targets] + 1.0
        shares = products / (products + np.median(products))
        probabilities = np.stack([1 - shares, shares], 1).astype(np.float32)
        labels = np.repeat([1, 0], len(test))
        return Baselines(popularity=validate(probabilities, labels, self.classes))

    def _absent_pairs(self, rng: np.random.Generator) -> Indices:
        """As many as there are edges."""
        found = np.zeros((2, 0), int)
        for _ in range(DRAWS):
            sources, targets = drawn = rng.integers(
                len(self.graph.nodes), size=(2, len(self.weights) + 100)
            )
            free = (sources != targets) & (self.graph.edges[targets, sources] == 0)
            found = np.hstack([found, drawn[:, free]])
            if found.shape[1] >= len(self.weights):
                return found[:, : len(self.weights)]
        raise GraphError("nearly all pairs of nodes have an edge, so there are no links to predict")


class LinkRun:
    """Held-out edges pass no messages, and do not count in the features either."""

    def __init__(self, problem: LinkProblem, settings: Settings, items: Indices) -> None:
        self._problem, graph = problem, problem.graph
        self._pairs = torch.from_numpy(problem.present[:, items].astype(np.int64))
        edges = graph.edges
        if len(items) < len(problem.weights):
            ends = tuple(problem.present[::-1, items])
            edges = coo_array((problem.weights[items], ends), edges.shape).tocsr()
            edges = edges if graph.directed else edges + edges.T
        matrix = input_matrix(replace(graph, edges=edges), problem.recipe)
        self.recipe = problem.recipe
        self.placement: Floats | None = None
        if settings.structure:
            self.placement = coordinates(random_walk(edges), np.random.default_rng(problem.seed))
            names = tuple(f"(position {index})" for index in range(self.placement.shape[1]))
            self.recipe = self.recipe.plus(Placement(fingerprint=graph.fingerprint, names=names))
            matrix = beside(matrix, self.placement)
        self._inputs = as_states(matrix)
        self.model = network("link", settings, matrix.shape[1], WIDTH, graph.directed)
        self._edges = messages(edges, self.model.config)

    def losses(self) -> Iterator[Tensor]:
        present = self._pairs
        if present.shape[1] > STEP_EDGES:
            present = present[:, torch.randint(present.shape[1], (STEP_EDGES,))]
        absent = torch.randint(len(self._problem.graph.nodes), present.shape)
        yield functional.cross_entropy(*self._judged(present, absent))

    def judge(self, items: Indices) -> tuple[Tensor, Tensor]:
        sides = (self._problem.present, self._problem.absent)
        return self._judged(*(torch.from_numpy(side[:, items].astype(np.int64)) for side in sides))

    def _judged(self, present: Tensor, absent: Tensor) -> tuple[Tensor, Tensor]:
        states = self.model(self._inputs, self._edges)
        sources, targets = (
            states.index_select(0, ends) for ends in torch.cat([present, absent], dim=1)
        )
        labels = (torch.arange(len(sources)) < present.shape[1]).long()
        return functional.pad(self.model.link_logits(sources, targets), (1, 0)), labels
