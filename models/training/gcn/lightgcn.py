"""LightGCN (He et al., 2020): an embedding for each node, smoothed along the edges."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from attendant.graphs.arrays import Adjacency, Indices
from attendant.models.gcn.model import GCN, dropout, normalized_adjacency
from attendant.runtime.gcn.config import GcnConfig, GraphTask

LAYERS = 2
PENALTY = 2.0
"""L2 regularisation of the embeddings. It takes their mean, and so suits a graph of any size."""
LINK_LOGIT, RANDOM_LOGIT = 4.0, -2.0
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
        self.link_scale, self.link_bias = torch.ones(()), torch.zeros(())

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
        states, total, count, means = self(), torch.zeros(()), 0, torch.zeros(2)
        for (starts, ends), pool in groups:
            own, linked, others, sources = (
                states.index_select(0, torch.from_numpy(nodes))
                for nodes in (starts, ends, pool, np.unique(starts))
            )
            products, mean = (own * linked).sum(1), others.mean(0)
            usual, others = own @ mean, others - mean
            spread = ((sources.T @ sources) * (others.T @ others)).sum() / len(sources) / len(pool)
            ranking = (1 - products + usual).square().mean() + OTHER_PAIRS * spread
            total, count = total + len(starts) * ranking, count + len(starts)
            means += len(starts) * torch.stack([products.mean(), usual.mean()]).detach()
        self._calibrate(*means / count)
        return total / count + PENALTY * self.embeddings.square().sum(1).mean()

    def _calibrate(self, of_links: Tensor, of_all: Tensor) -> None:
        """Set the logits that the mean products of links and of all pairs get."""
        self.link_scale = (LINK_LOGIT - RANDOM_LOGIT) / (of_links - of_all).clamp(min=1e-6)
        self.link_bias = RANDOM_LOGIT - self.link_scale * of_all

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
