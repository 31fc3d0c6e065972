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
from attendant.graphs.features.schema import DegreeFeature, FeatureSchema, PositionalEncoding
from attendant.graphs.features.structure import diffusion_coordinates, random_walk_matrix
from attendant.graphs.graph import Graph
from attendant.models.gcn.model import normalized_adjacency
from attendant.models.training.gcn.data import append_columns, as_states, input_matrix
from attendant.models.training.gcn.loop import Hyperparameters, build_model
from attendant.models.training.gcn.options import FitOptions
from attendant.models.training.gcn.scores import compute_scores
from attendant.models.training.gcn.selection import select_columns
from attendant.models.training.gcn.splits import make_split
from attendant.runtime.gcn.card import Baselines

ONE_LAYER = Hyperparameters(hidden=(), dropout=0.0, weight_decay=0.0, epochs=120, patience=20)
TWO_LAYERS = replace(ONE_LAYER, hidden=(64,))
WIDTH = 64
MIN_EDGES = 10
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
        if len(self.weights) < MIN_EDGES:
            raise GraphError(
                f"learning links takes at least {MIN_EDGES} edges, "
                f"and the graph has {len(self.weights)}"
            )
        self.absent = self._absent_pairs(rng)
        self.split = make_split(np.zeros(len(self.weights), int), None, 10, 1, rng)
        label = options.label and find_column(graph.nodes.names, options.label, "label")
        self.selection = select_columns(graph, options, {label: "label"}, warnings)
        self.schema = self.selection.schema
        self.no_graph_candidates: list[Hyperparameters] = []
        self.candidates = [ONE_LAYER, TWO_LAYERS]
        positional = [replace(hparams, structure=True) for hparams in self.candidates]
        if self.schema.parts:
            self.candidates += positional if options.structure else []
        elif options.structure is False:
            self.schema = FeatureSchema(parts=(DegreeFeature(),))
        else:
            self.candidates = positional

    def start(self, hparams: Hyperparameters, items: Indices) -> "LinkRun":
        return LinkRun(self, hparams, items)

    def baselines(self) -> Baselines:
        """Score preferential attachment, which ranks pairs by the product of their degrees."""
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
        return Baselines(popularity=compute_scores(probabilities, labels, self.classes))

    def _absent_pairs(self, rng: np.random.Generator) -> Indices:
        """Sample negatives: as many unconnected pairs of nodes as there are edges."""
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
    """Trains a link predictor. Held-out edges pass no messages, and count in no feature."""

    def __init__(self, problem: LinkProblem, hparams: Hyperparameters, items: Indices) -> None:
        self._problem, graph = problem, problem.graph
        self._pairs = torch.from_numpy(problem.present[:, items].astype(np.int64))
        edges = graph.edges
        if len(items) < len(problem.weights):
            ends = tuple(problem.present[::-1, items])
            edges = coo_array((problem.weights[items], ends), edges.shape).tocsr()
            edges = edges if graph.directed else edges + edges.T
        matrix = input_matrix(replace(graph, edges=edges), problem.schema)
        self.schema = problem.schema
        self.positional_encoding: Floats | None = None
        if hparams.structure:
            self.positional_encoding = diffusion_coordinates(
                random_walk_matrix(edges), np.random.default_rng(problem.seed)
            )
            names = tuple(
                f"(position {index})" for index in range(self.positional_encoding.shape[1])
            )
            self.schema = self.schema.with_feature(
                PositionalEncoding(fingerprint=graph.fingerprint, names=names)
            )
            matrix = append_columns(matrix, self.positional_encoding)
        self._inputs = as_states(matrix)
        self.model = build_model("link", hparams, matrix.shape[1], WIDTH, graph.directed)
        self._edges = normalized_adjacency(edges, self.model.config)

    def losses(self) -> Iterator[Tensor]:
        present = self._pairs
        if present.shape[1] > STEP_EDGES:
            present = present[:, torch.randint(present.shape[1], (STEP_EDGES,))]
        absent = torch.randint(len(self._problem.graph.nodes), present.shape)
        yield functional.cross_entropy(*self._score_pairs(present, absent))

    def evaluate(self, items: Indices) -> tuple[Tensor, Tensor]:
        sides = (self._problem.present, self._problem.absent)
        return self._score_pairs(
            *(torch.from_numpy(side[:, items].astype(np.int64)) for side in sides)
        )

    def _score_pairs(self, present: Tensor, absent: Tensor) -> tuple[Tensor, Tensor]:
        states = self.model(self._inputs, self._edges)
        sources, targets = (
            states.index_select(0, ends) for ends in torch.cat([present, absent], dim=1)
        )
        labels = (torch.arange(len(sources)) < present.shape[1]).long()
        return functional.pad(self.model.link_logits(sources, targets), (1, 0)), labels
