"""A Transformer layer, its sublayers, and the layers of a task head. Inputs are [..., width]."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from attendant.models.transformer.attention import Attention
from attendant.models.transformer.config import AttentionSpec, HeadLayer, TransformerConfig

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
    "tanh": torch.tanh,
}


def make_norm(config: TransformerConfig) -> nn.Module:
    if config.norm == "rms":
        return nn.RMSNorm(config.width, eps=config.norm_epsilon)
    return nn.LayerNorm(config.width, eps=config.norm_epsilon, bias=config.bias)


class Sublayer(nn.Module):
    """A residual connection around `transform`, with a norm before it or after the sum."""

    def __init__(self, config: TransformerConfig, inner_width: int) -> None:
        super().__init__()
        self.norm = make_norm(config)
        self.norm_first = config.norm_first
        self.output = nn.Linear(inner_width, config.width, bias=config.bias)
        self.dropout = nn.Dropout(config.dropout)

    def transform(self, x: Tensor, attention: Attention) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor, attention: Attention) -> Tensor:
        inner = self.transform(self.norm(x) if self.norm_first else x, attention)
        x = x + self.dropout(self.output(inner))
        output: Tensor = x if self.norm_first else self.norm(x)
        return output


class SelfAttention(Sublayer):
    def __init__(self, config: TransformerConfig, spec: AttentionSpec, layer: int) -> None:
        super().__init__(config, spec.query_width)
        self.layer, self.widths = layer, spec.query_key_value_widths
        bias = config.bias or config.query_key_value_bias
        self.query_key_value = nn.Linear(config.width, sum(self.widths), bias=bias)

    def transform(self, x: Tensor, attention: Attention) -> Tensor:
        return attention.self_attention(self.layer, self.query_key_value(x))


class CrossAttention(Sublayer):
    """Attention to the encoder's states. `Transformer.cross_key_values` applies `key_value`."""

    def __init__(self, config: TransformerConfig, spec: AttentionSpec, layer: int) -> None:
        super().__init__(config, spec.query_width)
        self.layer = layer
        self.query = nn.Linear(config.width, spec.query_width, bias=config.bias)
        self.key_value = nn.Linear(config.width, 2 * spec.kv_width, bias=config.bias)

    def transform(self, x: Tensor, attention: Attention) -> Tensor:
        return attention.cross_attention(self.layer, self.query(x))


class FeedForward(Sublayer):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__(config, config.feed_forward)
        expand = partial(nn.Linear, config.width, config.feed_forward, bias=config.bias)
        self.hidden = expand()
        self.gated = expand() if config.gated else None
        self.activation = ACTIVATIONS[config.activation]

    def transform(self, x: Tensor, attention: Attention) -> Tensor:
        hidden = self.activation(self.hidden(x))
        return hidden if self.gated is None else hidden * self.gated(x)


class Layer(nn.Module):
    def __init__(
        self, config: TransformerConfig, spec: AttentionSpec, index: int, *, cross_attends: bool
    ) -> None:
        super().__init__()
        self.self_attention = SelfAttention(config, spec, index)
        self.cross_attention = CrossAttention(config, spec.cross, index) if cross_attends else None
        self.feed_forward = FeedForward(config)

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
