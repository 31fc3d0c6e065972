"""LightGCN (He et al., 2020): an embedding for each node, smoothed along the edges."""

import torch
from torch import Tensor, nn

from attendant.graphs.arrays import Adjacency
from attendant.models.gcn.model import GCN, dropout, normalized_adjacency
from attendant.runtime.gcn.config import GcnConfig, GraphTask

LAYERS = 2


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
        self.embeddings = nn.Parameter(0.05 * torch.randn(edges.shape[0], width))
        self.gains = nn.Parameter(torch.ones(LAYERS))
        self.link_bias = nn.Parameter(torch.tensor(-1.0))
        self.link_scale = 1.0

    def forward(self) -> Tensor:
        states: Tensor = self.embeddings
        edges = self._edges
        if self.training:
            edges = edges.with_values(dropout(edges.values, self._rate))
            states = states * dropout(torch.ones(len(states), 1), self._rate)
        for gain in self.gains:
            states = states + gain * (edges @ states)
        return states

    def link_vectors(self, states: Tensor, end: int) -> Tensor:
        return states

    @torch.no_grad()
    def as_gcn(self) -> GCN:
        """Return the GCN that computes the same, given the embeddings as its inputs."""
        model, identity = GCN(self.config), torch.eye(self.config.outputs)
        for layer, gain in zip(model.layers, self.gains, strict=True):
            layer.get_parameter("weight").copy_(gain * identity)
            layer.get_parameter("self_weight").copy_(identity)
        model.link_scale.fill_(self.link_scale)
        model.link_bias.copy_(self.link_bias)
        return model.eval()
