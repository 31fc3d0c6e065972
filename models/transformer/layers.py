"""A Transformer layer, its sublayers, and the layers of a task head. Inputs are [..., width]."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from attendant.models.transformer.attention import Attention
from attendant.models.transformer.config import AttentionSpec, Experts, HeadLayer, TransformerConfig
from attendant.models.transformer.experts import GroupedLinear, combine, dispatch

QUICK_GELU = 1.702
"""GELU is close to x * sigmoid(QUICK_GELU * x)."""
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "quick_gelu": lambda x: functional.silu(x * QUICK_GELU) * (1 / QUICK_GELU),
    "silu": functional.silu,
    "tanh": torch.tanh,
}


def make_norm(config: TransformerConfig, width: int | None = None) -> nn.Module:
    width = width or config.width
    if config.norm == "rms":
        return nn.RMSNorm(width, eps=config.norm_epsilon)
    return nn.LayerNorm(width, eps=config.norm_epsilon, bias=config.bias or config.norm_bias)


class Sublayer(nn.Module):
    """A residual connection around `transform`, with a norm before it or after the sum."""

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.norm = make_norm(config)
        self.norm_first = config.norm_first
        self.output_norm = make_norm(config) if config.output_norm else nn.Identity()
        self.dropout = nn.Dropout(config.dropout)

    def transform(self, x: Tensor, attention: Attention) -> Any:
        raise NotImplementedError

    def forward(self, x: Tensor, attention: Attention) -> Tensor:
        change = self.transform(self.norm(x) if self.norm_first else x, attention)
        x = x + self.dropout(self.output_norm(change))
        output: Tensor = x if self.norm_first else self.norm(x)
        return output


class SelfAttention(Sublayer):
    def __init__(self, config: TransformerConfig, spec: AttentionSpec, layer: int) -> None:
        super().__init__(config)
        self.layer, self.widths, self.head_size = layer, spec.query_key_value_widths, spec.head_size
        if layer == 0 and not config.first_layer_norm:
            self.norm = nn.Identity()
        self.output = nn.Linear(spec.query_width, config.width, bias=config.bias)
        bias = config.bias or config.query_key_value_bias
        self.query_key_value = nn.Linear(config.width, sum(self.widths), bias=bias)
        self.has_head_norms = config.query_key_norm
        if self.has_head_norms:
            self.query_norm, self.key_norm = (make_norm(config, spec.head_size) for _ in range(2))

    def transform(self, x: Tensor, attention: Attention) -> Any:
        x = self.query_key_value(x)
        if self.has_head_norms:
            query, key, value = x.split(self.widths, dim=-1)
            query = self.query_norm(query.reshape(-1, self.head_size)).reshape_as(query)
            key = self.key_norm(key.reshape(-1, self.head_size)).reshape_as(key)
            x = torch.cat([query, key, value], dim=-1)
        return self.output(attention.self_attention(self.layer, x))


class CrossAttention(Sublayer):
    """Attention to the encoder's states. `Transformer.cross_key_values` applies `key_value`."""

    def __init__(self, config: TransformerConfig, spec: AttentionSpec, layer: int) -> None:
        super().__init__(config)
        self.layer = layer
        self.output = nn.Linear(spec.query_width, config.width, bias=config.bias)
        self.query = nn.Linear(config.width, spec.query_width, bias=config.bias)
        self.key_value = nn.Linear(config.width, 2 * spec.kv_width, bias=config.bias)

    def transform(self, x: Tensor, attention: Attention) -> Any:
        return self.output(attention.cross_attention(self.layer, self.query(x)))


class FeedForward(Sublayer):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__(config)
        self.output = nn.Linear(config.feed_forward, config.width, bias=config.bias)
        expand = partial(nn.Linear, config.width, config.feed_forward, bias=config.bias)
        self.hidden = expand()
        self.gated = expand() if config.gated else None
        self.activation = ACTIVATIONS[config.activation]

    def transform(self, x: Tensor, attention: Attention) -> Any:
        if self.gated is None:
            return self.output(self.activation(self.hidden(x)))
        hidden, gate = self.hidden(x), self.gated(x)
        return self.output(self.activation(hidden) * gate)


class MixtureOfExperts(Sublayer):
    def __init__(self, config: TransformerConfig, experts: Experts) -> None:
        super().__init__(config)
        self.experts, self.activation = experts, ACTIVATIONS[config.activation]
        self.router = nn.Parameter(torch.randn(experts.count, config.width) * config.width**-0.5)
        self.output = GroupedLinear(experts.feed_forward, config.width, experts.count)
        self.hidden = GroupedLinear(config.width, experts.feed_forward, experts.count)
        self.gated = GroupedLinear(config.width, experts.feed_forward, experts.count)

    def transform(self, x: Tensor, attention: Attention) -> Any:
        x, routing = dispatch(x, self.router, self.experts)
        hidden, gate = self.hidden(x, routing), self.gated(x, routing)
        return combine(self.output(self.activation(hidden) * gate, routing), routing)


class Layer(nn.Module):
    def __init__(
        self, config: TransformerConfig, spec: AttentionSpec, index: int, *, cross_attends: bool
    ) -> None:
        super().__init__()
        self.self_attention = SelfAttention(config, spec, index)
        self.cross_attention = CrossAttention(config, spec.cross, index) if cross_attends else None
        experts = config.experts
        self.feed_forward = (
            MixtureOfExperts(config, experts)
            if experts and index in experts.layers
            else FeedForward(config)
        )

    def forward(self, x: Tensor, attention: Attention) -> Tensor:
        for sublayer in (self.self_attention, self.cross_attention, self.feed_forward):
            if sublayer is not None:
                x = sublayer(x, attention)
        return x


class Dense(nn.Module):
    """One layer of an encoder's task head."""

    def __init__(self, config: TransformerConfig, layer: HeadLayer) -> None:
        super().__init__()
        self.linear = nn.Linear(layer.inputs, layer.outputs, bias=layer.bias)
        self.activation = ACTIVATIONS[layer.activation] if layer.activation else nn.Identity()
        self.norm = make_norm(config) if layer.norm else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.norm(self.activation(self.linear(x)))
        return output
