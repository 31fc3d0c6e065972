"""The graph convolutional network of Kipf and Welling (2017), with a choice of aggregation."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from attendant.graphs.arrays import Adjacency
from attendant.models.gcn.sparse import SparseMatrix
from attendant.runtime.gcn.config import Activation, AttentionHeads, GcnConfig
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

    def __init__(self, config: GcnConfig, index: int) -> None:
        super().__init__()
        inputs, outputs = config.input_width(index), config.widths[index + 1]
        self._config, self._heads = config, config.attention[index] if config.attention else None
        self.weight = _glorot(inputs, config.message_width(index))
        self.self_weight = _glorot(inputs, outputs) if config.self_weight else None
        self.bias = nn.Parameter(torch.zeros(outputs))
        if self._heads is not None:
            shape = self._heads.count, config.message_width(index) // self._heads.count
            self.source_attention, self.target_attention = _glorot(*shape), _glorot(*shape)
        self.norm = None
        if index < config.layer_norms:
            self.norm = nn.LayerNorm(outputs, config.layer_norm_eps)

    def forward(self, states: States, edges: SparseMatrix) -> Tensor:
        """`edges` may have fewer rows than columns. The receivers are then the first senders."""
        if self._heads is not None:
            result = self._attend(states @ self.weight, edges, self._heads)
        elif self._config.aggregation == "max":
            assert isinstance(states, Tensor)
            result = edges.max_product(states) @ self.weight
        else:
            result = edges @ (states @ self.weight)  # Sums commute with W, which mostly narrows.
        return self.finish(result, states[: len(result)] if isinstance(states, Tensor) else states)

    def finish(self, received: Tensor, own: States) -> Tensor:
        """Add the nodes' own part to what they received, which W has been applied to."""
        if self.self_weight is not None:
            received = received + own @ self.self_weight
        result = received + self.bias
        result = functional.normalize(result) if self._config.unit_length else result
        return result if self.norm is None else self.norm(result)

    def _attend(self, messages: Tensor, edges: SparseMatrix, heads: AttentionHeads) -> Tensor:
        """Graph attention (Veličković et al., 2018): each head takes a softmax over the edges."""
        messages, (rows, senders) = messages.unflatten(1, (heads.count, -1)), edges.entries()
        scores = functional.leaky_relu(
            (messages * self.source_attention).sum(2).index_select(0, senders)
            + (messages * self.target_attention).sum(2).index_select(0, rows),
            self._config.negative_slope,
        )
        shares = edges.softmax(scores)[:, :, None]
        result = torch.zeros_like(messages).index_add(
            0, rows, shares * messages.index_select(0, senders)
        )
        return result.flatten(1) if heads.concat else result.mean(1)


class GCN(nn.Module):
    def __init__(self, config: GcnConfig, dropout: float = 0.0, input_dropout: float = 0.0) -> None:
        super().__init__()
        self.config = config
        self._dropout, self._input_dropout = dropout, input_dropout
        self._activation = ACTIVATIONS[config.activation]
        self.leading = None
        if config.leading_width is not None:
            self.leading = nn.Linear(config.widths[0], config.leading_width)
        self.layers = nn.ModuleList(GCNLayer(config, index) for index in range(config.depth))
        pooled = config.widths[-1] + (config.task == "graph")
        self.head = nn.ModuleList(
            nn.Linear(*pair) for pair in pairwise((pooled, *config.head_widths))
        )
        if config.task in ("link", "embedding"):
            self.link_scale = nn.Parameter(torch.tensor(5.0))
            self.link_bias = nn.Parameter(torch.tensor(-1.0))

    def forward(self, inputs: States, edges: SparseMatrix) -> Tensor:
        """Return the nodes' states after the last layer, for one of the `*_logits` methods."""
        states = self._dropped(inputs, self._input_dropout)
        if self.leading is not None:
            states = states @ self.leading.weight.T + self.leading.bias
            states = self._activation(states) if self.config.leading_activation else states
        return self._later_layers(self.layers[0](states, edges), [edges] * (self.config.depth - 1))

    def forward_sampled(
        self, received: States, own: States, blocks: Sequence[SparseMatrix]
    ) -> Tensor:
        """Run a mini-batch, whose inputs are aggregated already. Each later layer has a block."""
        first = self.layers[0]
        assert isinstance(first, GCNLayer)
        received, own = (self._dropped(each, self._input_dropout) for each in (received, own))
        return self._later_layers(first.finish(received @ first.weight, own), blocks)

    def _later_layers(self, states: Tensor, edges: Sequence[SparseMatrix]) -> Tensor:
        for layer, block in zip(self.layers[1:], edges, strict=True):
            states = layer(self._dropped(self._activation(states), self._dropout), block)
        return self._activation(states) if self.config.head_widths else states

    def node_logits(self, states: Tensor) -> Tensor:
        for index, linear in enumerate(self.head):
            states = linear(self._activation(states) if index else states)
        return states

    def graph_logits(self, means: Tensor, sizes: Tensor) -> Tensor:
        """Classify graphs from their mean states [graphs, width] and node counts [graphs, 1]."""
        return self.node_logits(torch.cat([means, sizes.log()], dim=1))

    def link_logits(self, sources: Tensor, targets: Tensor) -> Tensor:
        """Score pairs of states, row by row."""
        products = self.link_vectors(sources, 0) * self.link_vectors(targets, 1)
        return self.link_scale * products.sum(1, keepdim=True) + self.link_bias

    def link_vectors(self, states: Tensor, end: int) -> Tensor:
        """Return the vectors whose dot products score links, for sources (0) or targets (1)."""
        states = states.chunk(2, dim=1)[end] if self.config.splits_states else states
        return functional.normalize(states) if self.config.link_score == "cosine" else states

    def _dropped(self, states: States, rate: float) -> States:
        if not (self.training and rate):
            return states
        if isinstance(states, SparseMatrix):
            return states.with_values(dropout(states.values, rate))
        return dropout(states, rate)


def dropout(values: Tensor, rate: float) -> Tensor:
    """Dropout from one random byte a value. On a CPU, PyTorch's takes longer than the layer."""
    draws = values.new_empty((values.numel() + 7) // 8, dtype=torch.int64).random_(-(2**63), None)
    dropped = round(rate * 256)
    kept = draws.view(torch.uint8)[: values.numel()].view_as(values) >= dropped
    return values * (kept * (256 / (256 - dropped)))


def _glorot(inputs: int, outputs: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(inputs, outputs)))
