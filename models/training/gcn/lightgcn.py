"""LightGCN (He et al., 2020): an embedding for each node, smoothed along the edges."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from attendant.graphs.arrays import Adjacency, Indices
from attendant.models.gcn.model import GCN, dropout, normalized_adjacency
from attendant.runtime.gcn.config import GcnConfig, GraphTask

LAYERS = 2
PENALTY = 2.0
"""L2 regularisation of the embeddings. It takes their mean, and so suits a graph of any size."""
OTHER_PAIRS = 30.0
"""The weight of all pairs in the loss, beside that of the links."""


class LightGCN(nn.Module):
    """Each layer is h' = h + A h, with no weights and no activation.

    Training drops edges, and whole embeddings. So a node that comes later, and has none, is placed
    well by its edges alone.
    """

    def __init__(
        self, task: GraphTask, edges: Adjacency, directed: bool, width: int, rate: float
    ) -> None:
        super().__init__()
        self.config = GcnConfig(
            task=task,
            widths=(width,) * (LAYERS + 1),
            link_score="dot",
            self_loops=False,
            self_weight=True,
            activation="none",
            directed=directed,
            flow="both" if directed else "source_to_target",
        )
        self._edges, self._rate = normalized_adjacency(edges, self.config), rate
        self.embeddings = nn.Parameter(0.01 * torch.randn(edges.shape[0], width))
        self.link_bias = nn.Parameter(torch.tensor(-1.5))
        self.link_scale = nn.Parameter(torch.tensor(10.0))

    def forward(self) -> Tensor:
        states: Tensor = self.embeddings
        edges = self._edges
        if self.training:
            edges = edges.with_values(dropout(edges.values, self._rate))
            states = states * dropout(torch.ones(len(states), 1), self._rate)
        for _ in range(LAYERS):
            states = states + edges @ states
        return states

    def loss(self, groups: Iterable[tuple[Indices, Indices]]) -> Tensor:
        """The squared pairwise ranking loss of RankALS (Takács and Tikk, 2012).

        Each group has [2, count] links, and the nodes that their targets are ranked among. A link
        should score 1 above its source's mean, and other pairs should stay near that mean. Their
        sum is a product of two Gram matrices, so it takes in every pair at little cost.
        """
        states, total, count = self(), torch.zeros(()), 0
        for (starts, ends), pool in groups:
            own, linked, others, sources = (
                states.index_select(0, torch.from_numpy(nodes))
                for nodes in (starts, ends, pool, np.unique(starts))
            )
            products, mean = (own * linked).sum(1), others.mean(0)
            usual, others = own @ mean, others - mean
            spread = ((sources.T @ sources) * (others.T @ others)).sum() / len(sources) / len(pool)
            ranking = (1 - products + usual).square().mean() + OTHER_PAIRS * spread
            total, count = (
                total + len(starts) * (ranking + self._calibration(products, usual)),
                count + len(starts),
            )
        return total / count + PENALTY * self.embeddings.square().sum(1).mean()

    def _calibration(self, links: Tensor, others: Tensor) -> Tensor:
        """Fit only the scale and the bias, which turn a product into a score from 0 to 1."""
        present, absent = (self.link_scale * x.detach() + self.link_bias for x in (links, others))
        return functional.softplus(-present).mean() + functional.softplus(absent).mean()

    def link_vectors(self, states: Tensor, end: int) -> Tensor:
        return states

    @torch.no_grad()
    def as_gcn(self) -> GCN:
        """Return the GCN that computes the same, given the embeddings as its inputs."""
        model, identity = GCN(self.config), torch.eye(self.config.outputs)
        for layer in model.layers:
            layer.get_parameter("weight").copy_(identity)
            layer.get_parameter("self_weight").copy_(identity)
        model.link_scale.copy_(self.link_scale)
        model.link_bias.copy_(self.link_bias)
        return model.eval()
