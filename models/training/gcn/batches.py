"""Compute some nodes' states in training: from the whole graph, or from sampled neighbours."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
import torch
from scipy.sparse import csr_array, eye_array
from torch import Tensor

from attendant.graphs.arrays import Adjacency, Floats, Indices
from attendant.graphs.sampling import renumber, sample_edges
from attendant.models.gcn.model import GCN, States, normalized_adjacency
from attendant.models.gcn.sparse import SparseMatrix
from attendant.models.training.gcn.data import Matrix, as_states, side_by_side, stacked

LARGE_NODES = 50_000
"""Larger graphs are trained on in mini-batches, by neighbour sampling."""
BATCH_NODES = 1024
FANOUT = 25
EVALUATION_FANOUT = 100
HUB_DEGREE = 16
CACHED_NODES = 10_000
"""A validation set of up to this size is sampled once."""

Forward = Callable[[Indices], Tensor]
"""Returns the last layer's states of these nodes, on the CPU."""


@dataclass(frozen=True)
class NodeFeatures:
    """The first `width` columns of a matrix that all candidates share, and a run's own columns."""

    shared: Matrix
    width: int
    own: Sequence[Floats] = ()

    def map(self, operation: Callable[[Matrix], Matrix]) -> Matrix:
        """Apply an operation on rows to the features."""
        parts = [operation(self.shared)[:, : self.width]] if self.width else []
        return side_by_side([*parts, *map(operation, self.own)])


def make_batcher(model: GCN, edges: Adjacency) -> Callable[[NodeFeatures], Forward]:
    """Return what makes a `Forward` of the model, over these edges, for some features."""
    if edges.shape[0] > LARGE_NODES:
        return NeighborSampler(model, edges).forward
    if model.config.flow == "none":
        return lambda features: _own_rows(model, features)
    adjacency = normalized_adjacency(edges, model.config)

    def full_batch(features: NodeFeatures) -> Forward:
        inputs = as_states(features.map(lambda matrix: matrix))
        return lambda nodes: model(inputs, adjacency).index_select(0, torch.from_numpy(nodes))

    return full_batch


def _own_rows(model: GCN, features: NodeFeatures) -> Forward:
    """No messages pass, so only the nodes in question are computed."""

    @cache
    def batch(key: bytes) -> tuple[States, SparseMatrix]:
        nodes = np.frombuffer(key, np.int64)
        loops = SparseMatrix.of(eye_array(len(nodes), format="csr"))
        return as_states(features.map(lambda matrix: matrix[nodes])), loops

    return lambda nodes: model(*batch(nodes.astype(np.int64).tobytes()))


_Batch = tuple[States, States, list[SparseMatrix]]
"""The arguments of `GCN.forward_sampled`."""


class NeighborSampler:
    """Reads only a batch's rows of the edges and features. It moves the model to a GPU, if any."""

    def __init__(self, model: GCN, edges: Adjacency) -> None:
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self._model, self._edges, config = model.to(self._device), edges, model.config
        self._rng = np.random.default_rng(torch.initial_seed())
        self._loops = ((edges.diagonal() == 0) & config.self_loops).astype(np.float32)
        degrees = edges @ np.ones(edges.shape[0], np.float32) + self._loops
        degrees[degrees == 0] = np.inf
        powers = {"symmetric": (-0.5, -0.5), "mean": (-1, 0), "sum": (0, 0)}[config.aggregation]
        self._receiver_scales, self._sender_scales = (degrees ** np.float32(p) for p in powers)

    def forward(self, features: NodeFeatures) -> Forward:
        model, aggregate = self._model, self._input_aggregator(features)

        def batch(nodes: Indices, fanout: int, rng: np.random.Generator) -> _Batch:
            """Sample outwards from distinct `nodes`, and aggregate the first layer's inputs."""
            blocks: list[SparseMatrix] = []
            for _ in range(model.config.depth - 1):
                block, nodes = renumber(self._rows(nodes, fanout, rng), nodes)
                blocks.insert(0, SparseMatrix.of(block, self._device))
            received = own = as_states(aggregate(nodes, rng), self._device)
            if model.config.self_weight:
                own = as_states(features.map(lambda matrix: matrix[nodes]), self._device)
            return received, own, blocks

        def batches(nodes: Indices) -> Iterator[_Batch]:
            rng = np.random.default_rng(0)
            for first in range(0, len(nodes), BATCH_NODES):
                yield batch(nodes[first:][:BATCH_NODES], EVALUATION_FANOUT, rng)

        cached = lru_cache(1)(lambda key: list(batches(np.frombuffer(key, np.int64))))

        def states(nodes: Indices) -> Tensor:
            if model.training:
                return model.forward_sampled(*batch(nodes, FANOUT, self._rng)).cpu()
            is_small = len(nodes) <= CACHED_NODES
            parts = cached(nodes.astype(np.int64).tobytes()) if is_small else batches(nodes)
            return torch.cat([model.forward_sampled(*each).cpu() for each in parts])

        return states

    def _input_aggregator(
        self, features: NodeFeatures
    ) -> Callable[[Indices, np.random.Generator], Matrix]:
        """Return what aggregates the features of some nodes' neighbours.

        Features never change, so a hub's sum is taken once and in full: a sample of it would be
        noisier than what the served model sees. Sparse features are sampled, as their sums fill up.
        """

        def sums(nodes: Indices, fanout: int | None, rng: np.random.Generator) -> Matrix:
            rows = self._rows(nodes, fanout, rng)
            return features.map(lambda matrix: rows @ matrix)

        is_hub = np.diff(self._edges.indptr) > HUB_DEGREE
        if not is_hub.any() or (features.width and not isinstance(features.shared, np.ndarray)):
            return lambda nodes, rng: sums(nodes, HUB_DEGREE, rng)
        hubs = np.flatnonzero(is_hub)
        blocks = np.array_split(hubs, len(hubs) // BATCH_NODES + 1)
        of_hubs = stacked((sums(block, None, self._rng) for block in blocks), len(hubs))

        def aggregate(nodes: Indices, rng: np.random.Generator) -> Matrix:
            result, own = np.empty((len(nodes), of_hubs.shape[1]), np.float32), is_hub[nodes]
            result[own] = of_hubs[np.searchsorted(hubs, nodes[own])]
            result[~own] = sums(nodes[~own], None, rng)
            return result

        return aggregate

    def _rows(self, nodes: Indices, fanout: int | None, rng: np.random.Generator) -> Adjacency:
        """Sample the nodes' rows of the normalised adjacency matrix."""
        rows = sample_edges(self._edges, nodes, fanout, rng)
        if self._model.config.self_loops:
            starts = np.arange(len(nodes) + 1, dtype=np.int32)
            rows = rows + csr_array(
                (self._loops[nodes], nodes.astype(np.int32), starts), rows.shape
            )
        rows.data *= np.repeat(self._receiver_scales[nodes], np.diff(rows.indptr))
        rows.data *= self._sender_scales[rows.indices]
        return rows
