"""Link prediction, which also gives node embeddings: rank a node's links above its other pairs."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import torch
from scipy.sparse import coo_array, triu
from torch import Tensor
from torch.nn import functional

from attendant.core.errors import GraphError
from attendant.core.warnings import Warnings
from attendant.graphs.arrays import Adjacency, Doubles, Floats, Indices
from attendant.graphs.columns import find_column
from attendant.graphs.features.schema import DegreeFeature, FeatureSchema
from attendant.graphs.features.structure import (
    COORDINATES,
    diffusion_coordinates,
    random_walk_matrix,
)
from attendant.graphs.graph import Flow, Graph, adjacency_of
from attendant.graphs.temporal import TimeOrder, edge_times, find_time_order
from attendant.models.gcn.model import GCN
from attendant.models.training.gcn.batches import (
    BATCH_NODES,
    LARGE_NODES,
    Forward,
    NodeFeatures,
    make_batcher,
)
from attendant.models.training.gcn.data import input_matrix, positional_feature
from attendant.models.training.gcn.lightgcn import LightGCN
from attendant.models.training.gcn.loop import Hyperparameters, TrainedModel, build_model
from attendant.models.training.gcn.options import FitOptions
from attendant.models.training.gcn.scores import compute_scores, ranking_scores
from attendant.models.training.gcn.selection import select_columns
from attendant.models.training.gcn.splits import make_split, time_split
from attendant.runtime.gcn.card import Baselines, Scores, Use
from attendant.runtime.gcn.config import GraphTask

ONE_LAYER = Hyperparameters(hidden=(), dropout=0.0, weight_decay=0.0, epochs=120, patience=20)
TWO_LAYERS = replace(ONE_LAYER, hidden=(64,))
LIGHT = Hyperparameters(
    structure=True,
    labels_only=True,
    dropout=0.5,
    weight_decay=1e-5,
    learning_rate=0.02,
    epochs=200,
    patience=24,
    check_every=8,
)
"""LightGCN, whose only inputs are the embeddings that it learns."""
WIDTH = 64
MIN_EDGES = 10
STEP_EDGES = 100_000
STEP_SCORES = 2**20
"""About how many pairs one step scores, as each source is ranked against a sample of nodes."""
RANKED_SCORES = {"validation": 2**23, "test": 2**30}
"""At most how many pairs are scored to rank held-out links. Beyond that, sources are sampled."""
CALIBRATION = 0.3
TOP_K = 10
DRAWS = 20
CLASSES = ("absent", "present")

Scorer = Callable[[Indices, Indices], Floats]
"""Scores every source against every target."""


class LinkProblem:
    """The items are the edges. A link is ranked among the nodes of its target's type."""

    tries_directions = False

    def __init__(
        self, graph: Graph, options: FitOptions, warnings: Warnings, task: GraphTask = "link"
    ) -> None:
        self.graph, self.seed, self.task = graph, options.seed, task
        rng = np.random.default_rng(options.seed)
        self.types = graph.nodes.type_numbers
        self.members = [np.flatnonzero(self.types == each) for each in range(self.types.max() + 1)]
        self.present, self.weights = _listed_pairs(graph)
        if len(self.weights) < MIN_EDGES:
            raise GraphError(
                f"learning links takes at least {MIN_EDGES} edges, "
                f"and the graph has {len(self.weights)}"
            )
        roles: dict[str | None, Use] = {
            options.label and find_column(graph.nodes.names, options.label, "label"): "label"
        }
        if options.split_time:
            order = find_time_order(graph, options.split_time, None)
            roles |= {column.name: "split" for column in (order.nodes, *order.edges) if column}
            self.split = time_split(self._first_times(order), np.ones(len(self.weights), bool), 10)
        else:
            self.split = make_split(np.zeros(len(self.weights), int), None, 10, 1, rng)
        self.absent = self._absent_pairs(self.present[:, self.split.test], rng)
        self.selection = select_columns(graph, options, roles, warnings)
        self.schema = self.selection.schema
        self.local_candidates: list[Hyperparameters] = []
        self.no_graph_candidates: list[Hyperparameters] = []
        self.candidates = self._candidates(options.structure)

    def start(self, hparams: Hyperparameters, items: Indices) -> "LinkRun":
        return LinkRun(self, hparams, items)

    @torch.no_grad()
    def score(self, runs: Sequence["LinkRun"]) -> Scores:
        (run,) = runs
        states = run.all_states()
        return self._scores(
            run.scorer(states), lambda pairs: run.pair_logits(states, pairs).sigmoid().numpy()
        )

    def baselines(self) -> Baselines:
        """Score preferential attachment, which ranks pairs by the product of their degrees."""
        seen = self.present[:, self.split.folds[0].train]
        leaving, arriving = (np.bincount(ends, minlength=len(self.types)) for ends in seen)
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

    def adjacency(self, items: Indices) -> Adjacency:
        sources, targets = self.present[:, items]
        edges = adjacency_of(sources, targets, self.weights[items], len(self.types))
        return edges if self.graph.directed else edges + edges.T

    def both_ways(self, pairs: Indices, only_alike: bool = False) -> Indices:
        """Add the reverse of undirected pairs, or only of those whose ends have one type."""
        is_turned = (self.types[pairs[0]] == self.types[pairs[1]]) | (not only_alike)
        return pairs if self.graph.directed else np.hstack([pairs, pairs[::-1, is_turned]])

    def ranks(
        self, scorer: Scorer, items: Indices, known: Adjacency, most: int
    ) -> tuple[Indices, Indices]:
        """Rank held-out links among those that `known` lacks. Return source keys and ranks."""
        pairs, found = self.both_ways(self.present[:, items], only_alike=True), []
        for number in np.unique(self.types[pairs[1]]):
            pool, own = self.members[number], pairs[:, self.types[pairs[1]] == number]
            sources = np.unique(own[0])
            sources = sources[:: len(sources) * len(pool) // most + 1]
            for block in np.array_split(
                sources, min(len(sources) * len(pool) // 2**22 + 1, len(sources))
            ):
                scores = scorer(block, pool)
                scores[known[block][:, pool].nonzero()] = -np.inf
                if self.types[block[0]] == number:
                    scores[block[:, None] == pool] = -np.inf
                starts, ends = own[:, np.isin(own[0], block)]
                rows = np.searchsorted(block, starts)
                found.append(
                    (
                        starts * len(self.members) + number,
                        _ranks(scores, rows, np.searchsorted(pool, ends)),
                    )
                )
        keys, ranks = map(np.concatenate, zip(*found, strict=True))
        return keys, ranks

    def _scores(self, scorer: Scorer, probabilities: Callable[[Indices], Floats]) -> Scores:
        test = self.split.test
        shares = probabilities(np.hstack([self.present[:, test], self.absent]))
        scores = compute_scores(
            np.stack([1 - shares, shares], 1), np.repeat([1, 0], len(test)), CLASSES
        )
        known = self.adjacency(np.setdiff1d(self.split.final, test)).T.tocsr()
        ranked = self.ranks(scorer, test, known, RANKED_SCORES["test"])
        return scores.model_copy(update=ranking_scores(*ranked, TOP_K))

    def _candidates(self, structure: bool | None) -> list[Hyperparameters]:
        is_typed, has_columns = len(self.members) > 1, self.selection.has_columns
        flow: Flow = "both" if is_typed and self.graph.directed else "source_to_target"
        plain = [replace(hparams, flow=flow) for hparams in (ONE_LAYER, TWO_LAYERS)]
        if structure is False and not has_columns:
            self.schema = self.schema.with_features(DegreeFeature())
        if structure is False or (structure is None and has_columns and not is_typed):
            return plain
        positional = [replace(hparams, structure=True) for hparams in plain]
        if is_typed:
            return [LIGHT, positional[1]]
        # Its scores are symmetric, and it trains on the whole graph at once.
        light = [] if self.graph.directed or len(self.types) > LARGE_NODES else [LIGHT]
        return (plain if has_columns else []) + positional + light

    def _first_times(self, order: TimeOrder) -> Doubles:
        """Return when each pair was first linked."""
        count, times = len(self.types), np.full(len(self.weights), np.inf)

        def keys(pairs: Indices) -> Indices:
            pairs = (
                pairs.astype(np.int64)
                if self.graph.directed
                else np.sort(pairs.astype(np.int64), 0)
            )
            return np.asarray(pairs[0] * count + pairs[1])

        own = keys(self.present)
        by_key = np.argsort(own)
        for table, dates in edge_times(self.graph, order):
            listed = keys(np.stack([table.sources, table.targets]))
            places = by_key[np.searchsorted(own, listed, sorter=by_key).clip(max=len(own) - 1)]
            np.minimum.at(times, places[own[places] == listed], dates[own[places] == listed])
        return times

    def _absent_pairs(self, like: Indices, rng: np.random.Generator) -> Indices:
        """Sample negatives: for each of these pairs, an unconnected one of the same types."""
        drawn, left = like.copy(), np.arange(like.shape[1])
        for _ in range(DRAWS):
            for end, (number, pool) in product((0, 1), enumerate(self.members)):
                own = left[self.types[like[end, left]] == number]
                drawn[end, own] = rng.choice(pool, len(own))
            sources, targets = drawn[:, left]
            if not len(
                left := left[(sources == targets) | (self.graph.edges[targets, sources] != 0)]
            ):
                return drawn
        raise GraphError("nearly all pairs of nodes have an edge, so there are no links to predict")


class LinkRun:
    """Trains a link predictor. Held-out edges pass no messages, and count in no feature."""

    def __init__(self, problem: LinkProblem, hparams: Hyperparameters, items: Indices) -> None:
        self._problem, graph = problem, problem.graph
        self._pairs, self._rng = (
            problem.both_ways(problem.present[:, items]),
            np.random.default_rng(problem.seed),
        )
        edges = graph.edges if len(items) == len(problem.weights) else problem.adjacency(items)
        self._known, graph = (
            edges.T.tocsr() if graph.directed else edges,
            replace(graph, edges=edges),
        )
        self._step_edges, self._steps = STEP_EDGES, 1
        self.model: GCN | LightGCN
        if hparams.labels_only:
            light = self.model = LightGCN(
                problem.task, graph.edges_for("both"), graph.directed, WIDTH, hparams.dropout
            )
            self._forward: Forward = lambda nodes: light().index_select(0, torch.from_numpy(nodes))
            return
        self._schema, matrix = problem.schema, input_matrix(graph, problem.schema)
        self._features = NodeFeatures(matrix, matrix.shape[1])
        if hparams.structure:
            coordinates = diffusion_coordinates(random_walk_matrix(edges), self._rng)
            self._features = replace(self._features, own=[coordinates])
            self._schema = self._schema.with_features(positional_feature(COORDINATES))
        model = self.model = build_model(
            problem.task, hparams, len(self._schema.input_names()), WIDTH, graph.directed
        )
        self._forward = make_batcher(model, graph.edges_for(hparams.flow))(self._features)
        if len(graph.nodes) > LARGE_NODES:
            self._step_edges, self._steps = BATCH_NODES, 4

    def losses(self) -> Iterator[Tensor]:
        for _ in range(self._steps):
            pairs = self._pairs
            if pairs.shape[1] > self._step_edges:
                pairs = pairs[:, self._rng.integers(pairs.shape[1], size=self._step_edges)]
            yield self._loss(pairs)

    def validation_losses(self, items: Indices) -> Tensor:
        """The negative of each held-out link's discounted gain, as in NDCG."""
        scorer = self.scorer(self.all_states())
        _, ranks = self._problem.ranks(scorer, items, self._known, RANKED_SCORES["validation"])
        return torch.from_numpy(-1 / np.log2(ranks + 2))

    def trained(self) -> TrainedModel:
        if isinstance(self.model, LightGCN):
            schema = FeatureSchema(parts=(positional_feature(WIDTH),))
            return TrainedModel(self.model.as_gcn(), schema, self.model.embeddings.detach().numpy())
        return TrainedModel(self.model.cpu(), self._schema, next(iter(self._features.own), None))

    def all_states(self) -> Tensor:
        return self._forward(np.arange(len(self._problem.types)))

    def scorer(self, states: Tensor) -> Scorer:
        sources, targets = (self.model.link_vectors(states, end).numpy() for end in (0, 1))
        return lambda rows, columns: np.asarray(sources[rows] @ targets[columns].T)

    def pair_logits(self, states: Tensor, pairs: Indices) -> Tensor:
        sources, targets = (self.model.link_vectors(states[pairs[end]], end) for end in (0, 1))
        return self._logits((sources * targets).sum(1))

    def _logits(self, products: Tensor) -> Tensor:
        return torch.as_tensor(self.model.link_scale).cpu() * products + self.model.link_bias.cpu()

    def _loss(self, pairs: Indices) -> Tensor:
        """A sampled softmax ranks each link. Cross-entropy beside it makes scores comparable."""
        problem, groups = self._problem, []
        for number in np.unique(problem.types[pairs[1]]):
            starts, ends = pairs[:, problem.types[pairs[1]] == number]
            sources, rows = np.unique(starts, return_inverse=True)
            members = problem.members[number]
            count = min(max(STEP_SCORES // len(sources), 64), len(members))
            groups.append(
                (sources, rows, ends, self._rng.choice(members, count, replace=False), len(members))
            )
        nodes = np.unique(np.concatenate([pairs.ravel(), *(group[3] for group in groups)]))
        states, total = self._forward(nodes), torch.zeros(())
        as_source, as_target = (self.model.link_vectors(states, end) for end in (0, 1))

        def take(vectors: Tensor, wanted: Indices) -> Tensor:
            return vectors.index_select(0, torch.from_numpy(np.searchsorted(nodes, wanted)))

        for sources, rows, ends, pool, members_count in groups:
            own, places = take(as_source, sources), torch.from_numpy(rows)
            links = self._logits((own.index_select(0, places) * take(as_target, ends)).sum(1))
            others = self._logits(own @ take(as_target, pool).T)
            normalizers = others.logsumexp(1).index_select(0, places) + math.log(
                members_count / len(pool)
            )
            ranking = functional.softplus(normalizers - links).sum()
            absent = functional.softplus(others[:, :64]).mean() * len(rows)
            total = total + ranking + CALIBRATION * (functional.softplus(-links).sum() + absent)
        return total.div(pairs.shape[1])


def _listed_pairs(graph: Graph) -> tuple[Indices, Floats]:
    """Return the [2, edges] sources and targets, and the weights, without loops.

    An undirected edge comes once, and runs between types as its table listed them.
    """
    entries = coo_array(graph.edges if graph.directed else triu(graph.edges))
    real = entries.row != entries.col
    pairs, names = (
        np.stack([entries.col[real], entries.row[real]]).astype(np.int64),
        graph.schema.type_names,
    )
    if names and not graph.directed:
        is_listed = np.zeros((len(names),) * 2, bool)
        for kind in graph.schema.edge_types:
            for source, target in product(kind.source_types, kind.target_types):
                is_listed[names.index(source), names.index(target)] = True
        pairs = np.where(is_listed[*graph.nodes.type_numbers[pairs]], pairs, pairs[::-1])
    return pairs, entries.data[real]


def _ranks(scores: Floats, rows: Indices, columns: Indices) -> Indices:
    """Return the rank in its row of each of these entries. Of equal scores, it takes the middle."""
    own, ordered = scores[rows, columns], np.sort(scores, axis=1)
    ranks = np.empty(len(rows), int)
    by_row = np.argsort(rows, kind="stable")
    for places in np.split(by_row, np.flatnonzero(np.diff(rows[by_row])) + 1):
        below, up_to = (
            np.searchsorted(ordered[rows[places[0]]], own[places], side)
            for side in ("left", "right")
        )
        ranks[places] = scores.shape[1] - up_to + (up_to - below) // 2
    return ranks
