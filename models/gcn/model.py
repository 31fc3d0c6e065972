"""The graph convolutional network of Kipf and Welling (2017), with a choice of aggregation."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from attendant.graphs.arrays import Adjacency
from attendant.models.gcn.sparse import SparseMatrix
from attendant.runtime.gcn.config import Activation, GcnConfig
from attendant.runtime.gcn.subgraph import full_graph

ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "leaky_relu": functional.leaky_relu,
    "elu": functional.elu,
    "gelu": functional.gelu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "none": lambda states: states,
}

States = Tensor | SparseMatrix
"""Node states [nodes, width]. Only the first layer's input may be sparse."""


def normalized_adjacency(edges: Adjacency, config: GcnConfig) -> SparseMatrix:
    """Return the a_vu of `GCNLayer` for a whole graph, with self-loops and `gcn_norm` applied."""
    return SparseMatrix.of(full_graph(edges, config).gcn_norm(config))


class GCNLayer(nn.Module):
    """One round of message passing: h'_v = AGGREGATE_u(a_vu h_u) W + h_v W_self + b.

    u runs over the nodes with an edge to v. The a_vu come from `Subgraph.gcn_norm`, which training
    and serving share: by default w_vu / sqrt(d_u d_v). Matrices are [inputs, outputs].
    """

    def __init__(self, inputs: int, outputs: int, config: GcnConfig) -> None:
        super().__init__()
        self._maximum = config.aggregation == "max"
        self.weight = _glorot(inputs, outputs)
        self.self_weight = _glorot(inputs, outputs) if config.self_weight else None
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, states: States, edges: SparseMatrix) -> Tensor:
        if self._maximum:
            assert isinstance(states, Tensor)
            result = edges.max_product(states) @ self.weight
        else:
            result = edges @ (states @ self.weight)  # Sums commute with W, which mostly narrows.
        if self.self_weight is not None:
            result = result + states @ self.self_weight
        return result + self.bias


class GCN(nn.Module):
    def __init__(self, config: GcnConfig, dropout: float = 0.0, input_dropout: float = 0.0) -> None:
        super().__init__()
        self.config = config
        self._dropout, self._input_dropout = dropout, input_dropout
        self._activation = ACTIVATIONS[config.activation]
        self.layers = nn.ModuleList(GCNLayer(*pair, config) for pair in pairwise(config.widths))
        pooled = config.widths[-1] + (config.task == "graph")
        self.head = nn.ModuleList(
            nn.Linear(*pair) for pair in pairwise((pooled, *config.head_widths))
        )
        if config.task == "link":
            self.link_scale = nn.Parameter(torch.tensor(5.0))
            self.link_bias = nn.Parameter(torch.tensor(-1.0))

    def forward(self, inputs: States, edges: SparseMatrix) -> Tensor:
        """Return the nodes' states after the last layer, for one of the `*_logits` methods."""
        states = inputs
        for index, layer in enumerate(self.layers):
            states = layer(
                self._dropped(states, self._dropout if index else self._input_dropout), edges
            )
            if self.config.unit_length:
                states = functional.normalize(states)
            if self.config.activates(index):
                states = self._activation(states)
        assert isinstance(states, Tensor)
        return states

    def node_logits(self, states: Tensor) -> Tensor:
        for index, linear in enumerate(self.head):
            states = linear(self._activation(states) if index else states)
        return states

    def graph_logits(self, means: Tensor, sizes: Tensor) -> Tensor:
        """Classify graphs from their mean states [graphs, width] and node counts [graphs, 1]."""
        return self.node_logits(torch.cat([means, sizes.log()], dim=1))

    def link_logits(self, sources: Tensor, targets: Tensor) -> Tensor:
        """Score pairs by cosine. If directed, a source uses its first half, a target its second."""
        if self.config.directed:
            sources, targets = sources.chunk(2, dim=1)[0], targets.chunk(2, dim=1)[1]
        products = functional.normalize(sources) * functional.normalize(targets)
        return self.link_scale * products.sum(1, keepdim=True) + self.link_bias

    def _dropped(self, states: States, rate: float) -> States:
        if not (self.training and rate):
            return states
        if isinstance(states, SparseMatrix):
            return states.with_values(_dropout(states.values, rate))
        return _dropout(states, rate)


def _dropout(values: Tensor, rate: float) -> Tensor:
    """Dropout from one random byte a value. On a CPU, PyTorch's takes longer than the layer."""
    draws = torch.empty((values.numel() + 7) // 8, dtype=torch.int64).random_(-(2**63), None)
    dropped = round(rate * 256)
    kept = draws.view(torch.uint8)[: values.numel()].view_as(values) >= dropped
    return values * (kept * (256 / (256 - dropped)))


def _glorot(inputs: int, outputs: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(inputs, outputs)))
