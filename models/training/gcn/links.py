"""Link prediction, which also gives node embeddings: rank a node's links above its other pairs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from attendant.core.errors import GraphError
from attendant.core.warnings import Warnings
from attendant.graphs.arrays import Floats, Indices
from attendant.graphs.columns import find_column
from attendant.graphs.features.schema import DegreeFeature, FeatureSchema
from attendant.graphs.features.structure import (
    COORDINATES,
    diffusion_coordinates,
    random_walk_matrix,
)
from attendant.graphs.graph import Flow, Graph
from attendant.graphs.temporal import find_time_order
from attendant.models.gcn.model import GCN
from attendant.models.training.gcn.batches import (
    BATCH_NODES,
    LARGE_NODES,
    NodeFeatures,
    make_batcher,
)
from attendant.models.training.gcn.data import input_matrix, positional_feature
from attendant.models.training.gcn.lightgcn import LightGCN
from attendant.models.training.gcn.loop import Hyperparameters, TrainedModel, build_model
from attendant.models.training.gcn.options import FitOptions
from attendant.models.training.gcn.pairs import Links, Scorer
from attendant.models.training.gcn.scores import compute_scores, ranking_scores
from attendant.models.training.gcn.selection import select_columns
from attendant.models.training.gcn.splits import make_split, time_split
from attendant.runtime.gcn.card import Baselines, Scores, Use
from attendant.runtime.gcn.config import GraphTask

ONE_LAYER = Hyperparameters(hidden=(), dropout=0.0, weight_decay=0.0, epochs=120, patience=20)
TWO_LAYERS = replace(ONE_LAYER, hidden=(64,))
LIGHT = replace(ONE_LAYER, structure_only=True, dropout=0.2, patience=30, check_every=10)
"""LightGCN, whose only inputs are the embeddings that it learns."""
WIDTH = 64
MIN_EDGES = 10
STEP_EDGES = 50_000
EPOCH_BATCHES = 4
VALIDATION_SCORES = 2**23
TEST_SCORES = 2**30
"""At most how many pairs are scored to rank held-out links."""
TOP_K = 10
CLASSES = ("absent", "present")


class LinkProblem:
    """The items are the edges. A link is ranked among the nodes of its target's type."""

    tries_directions = False

    def __init__(
        self, graph: Graph, options: FitOptions, warnings: Warnings, task: GraphTask = "link"
    ) -> None:
        self.graph, self.seed, self.task = graph, options.seed, task
        self.links, rng = Links(graph), np.random.default_rng(options.seed)
        if (count := len(self.links)) < MIN_EDGES:
            raise GraphError(
                f"learning links takes at least {MIN_EDGES} edges, and the graph has {count}"
            )
        label = options.label and find_column(graph.nodes.names, options.label, "label")
        roles: dict[str | None, Use] = {label: "label"}
        if options.split_time:
            order = find_time_order(graph, options.split_time, None)
            roles |= {column.name: "split" for column in (*order.nodes, *order.edges)}
            self.split = time_split(self.links.first_times(order), np.ones(count, bool), 10)
        else:
            self.split = make_split(np.zeros(count, int), None, 10, 1, rng)
        if not graph.schema.node_types and self.links.are_bipartite():
            warnings.add(
                "untyped_sides",
                "every edge joins two sides of the graph, but the nodes have no types, so links "
                "within a side are ranked too; store it with source_type and target_type",
            )
        self._absent = self.links.absent_like(self.links.pairs[:, self.split.test], rng)
        self.selection = select_columns(graph, options, roles, warnings)
        self.schema = self.selection.schema
        if options.structure is False and not self.selection.has_columns:
            self.schema = self.schema.with_features(DegreeFeature())
        self.local_candidates: list[Hyperparameters] = []
        self.no_graph_candidates: list[Hyperparameters] = []
        self.candidates = self._candidates(options.structure)

    def start(self, hparams: Hyperparameters, items: Indices) -> "LinkRun":
        return (LightRun if hparams.structure_only else ConvolutionRun)(self, hparams, items)

    @torch.no_grad()
    def score(self, runs: Sequence["LinkRun"]) -> Scores:
        (run,) = runs
        states = run.all_states()
        return self._scores(
            run.scorer(states), lambda pairs: run.logits(states, pairs).sigmoid().numpy()
        )

    def baselines(self) -> Baselines:
        """Score preferential attachment, which ranks pairs by the product of their degrees."""
        seen = self.links.pairs[:, self.split.folds[0].train]
        leaving, arriving = (np.bincount(ends, minlength=len(self.graph.nodes)) for ends in seen)
        if not self.graph.directed:
            leaving = arriving = leaving + arriving

        def probabilities(pairs: Indices) -> Floats:
            products = leaving[pairs[0]] * arriving[pairs[1]] + 1.0
            return np.asarray(products / (products + np.median(products)), np.float32)

        def scorer(sources: Indices, targets: Indices) -> Floats:
            tie_breaks = np.random.default_rng(self.seed).random(len(targets)) / 2
            return np.tile((arriving[targets] + tie_breaks).astype(np.float32), (len(sources), 1))

        return Baselines(popularity=self._scores(scorer, probabilities))

    def card_fields(self) -> dict[str, object]:
        return {"classes": CLASSES if self.task == "link" else ()}

    def _scores(self, scorer: Scorer, probabilities: Callable[[Indices], Floats]) -> Scores:
        links, test = self.links, self.split.test
        shares = probabilities(np.hstack([links.pairs[:, test], self._absent]))
        labels = (np.arange(len(shares)) < len(test)).astype(int)
        scores = compute_scores(np.stack([1 - shares, shares], 1), labels, CLASSES)
        known = links.adjacency(np.setdiff1d(self.split.final, test)).T.tocsr()
        ranked = links.ranks(scorer, test, known, TEST_SCORES)
        return scores.model_copy(update=ranking_scores(*ranked, TOP_K))

    def _candidates(self, structure: bool | None) -> list[Hyperparameters]:
        graph, has_columns = self.graph, self.selection.has_columns
        is_typed, is_large = bool(graph.schema.node_types), len(graph.nodes) > LARGE_NODES
        flow: Flow = "both" if is_typed and graph.directed else "source_to_target"
        plain = [replace(each, flow=flow, anneal=is_large) for each in (ONE_LAYER, TWO_LAYERS)]
        if structure is False or (structure is None and has_columns and not is_typed):
            return plain
        positional = [replace(hparams, structure=True) for hparams in plain]
        if is_typed:
            return [LIGHT, positional[1]]
        # LightGCN's scores are symmetric, and it trains on the whole graph at once.
        light = [] if graph.directed or is_large else [LIGHT]
        return (plain if has_columns else []) + positional + light


class LinkRun(ABC):
    """Trains a link predictor. Held-out edges pass no messages, and count in no feature."""

    model: GCN | LightGCN

    def __init__(self, problem: LinkProblem, items: Indices) -> None:
        self._links, self._rng = problem.links, np.random.default_rng(problem.seed)
        self._pairs, self._graph = self._links.both_ways(self._links.pairs[:, items]), problem.graph
        if len(items) < len(self._links):
            self._graph = replace(self._graph, edges=self._links.adjacency(items))

    @abstractmethod
    def losses(self) -> Iterator[Tensor]: ...

    @abstractmethod
    def trained(self) -> TrainedModel: ...

    @abstractmethod
    def all_states(self) -> Tensor: ...

    def validation_losses(self, items: Indices) -> Tensor:
        """The negative of each held-out link's discounted gain, as in NDCG."""
        scorer, known = self.scorer(self.all_states()), self._graph.edges_for("target_to_source")
        _, ranks = self._links.ranks(scorer, items, known, VALIDATION_SCORES)
        return torch.from_numpy(-1 / np.log2(ranks + 2))

    def scorer(self, states: Tensor) -> Scorer:
        sources, targets = (self.model.link_vectors(states, end).numpy() for end in (0, 1))
        return lambda rows, columns: np.asarray(sources[rows] @ targets[columns].T)

    def logits(self, states: Tensor, pairs: Indices) -> Tensor:
        sources, targets = (
            self.model.link_vectors(states, end).index_select(0, torch.from_numpy(pairs[end]))
            for end in (0, 1)
        )
        return self.model.link_scale.cpu() * (sources * targets).sum(1) + self.model.link_bias.cpu()

    def _sample(self, most: int) -> Indices:
        count = self._pairs.shape[1]
        return (
            self._pairs if count <= most else self._pairs[:, self._rng.integers(count, size=most)]
        )


class ConvolutionRun(LinkRun):
    """A GCN on the nodes' features, which learns to tell links from random pairs."""

    model: GCN

    def __init__(self, problem: LinkProblem, hparams: Hyperparameters, items: Indices) -> None:
        super().__init__(problem, items)
        graph = self._graph
        self._schema, matrix = problem.schema, input_matrix(graph, problem.schema)
        self._features = NodeFeatures(matrix, matrix.shape[1])
        if hparams.structure:
            coordinates = diffusion_coordinates(random_walk_matrix(graph.edges), self._rng)
            self._features = replace(self._features, own=[coordinates])
            self._schema = self._schema.with_features(positional_feature(COORDINATES))
        width = len(self._schema.input_names())
        self.model = build_model(problem.task, hparams, width, WIDTH, graph.directed)
        self._forward = make_batcher(self.model, graph.edges_for(hparams.flow))(self._features)

    def losses(self) -> Iterator[Tensor]:
        is_large = len(self._graph.nodes) > LARGE_NODES
        for _ in range(EPOCH_BATCHES if is_large else 1):
            present = self._sample(BATCH_NODES // 2 if is_large else STEP_EDGES)
            yield self._cross_entropies(present, self._rng).mean()

    def validation_losses(self, items: Indices) -> Tensor:
        if len(self._graph.nodes) <= LARGE_NODES or self._graph.schema.node_types:
            return super().validation_losses(items)
        # No LightGCN competes, so the states of all nodes can be spared.
        present = self._links.pairs[:, items[:: len(items) // BATCH_NODES + 1]]
        return self._cross_entropies(present, np.random.default_rng(0))

    def _cross_entropies(self, present: Indices, rng: np.random.Generator) -> Tensor:
        pairs = np.hstack([present, self._links.random_like(present, rng)])
        nodes, places = np.unique(pairs, return_inverse=True)
        links, others = self.logits(self._forward(nodes), places.reshape(pairs.shape)).chunk(2)
        return (functional.softplus(-links) + functional.softplus(others)) / 2

    def all_states(self) -> Tensor:
        return self._forward(np.arange(len(self._graph.nodes)))

    def trained(self) -> TrainedModel:
        return TrainedModel(self.model.cpu(), self._schema, next(iter(self._features.own), None))


class LightRun(LinkRun):
    model: LightGCN

    def __init__(self, problem: LinkProblem, hparams: Hyperparameters, items: Indices) -> None:
        super().__init__(problem, items)
        edges, directed = self._graph.edges_for("both"), self._graph.directed
        self.model = LightGCN(problem.task, edges, directed, WIDTH, hparams.dropout)

    def losses(self) -> Iterator[Tensor]:
        # Each node should have a few of its links in a step.
        pairs = self._sample(max(STEP_EDGES, 4 * len(self._graph.nodes)))
        yield self.model.loss(self._links.by_target_type(pairs))

    def all_states(self) -> Tensor:
        return self.model.forward()

    def trained(self) -> TrainedModel:
        schema = FeatureSchema(parts=(positional_feature(WIDTH),))
        return TrainedModel(self.model.as_gcn(), schema, self.model.embeddings.detach().numpy())
