"""The one place where tokens see each other.

Every other part of a layer treats each token alone. So the layers take attention as an argument,
and the same layers run on padded batches in PyTorch and on a key-value cache in ONNX.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from attendant.models.transformer.config import TransformerConfig


class Attention(Protocol):
    """softmax(Q K^T * scale + bias) V for all heads, joined as [..., heads * head_size]."""

    def over_self(self, layer: int, query_key_value: Tensor) -> Tensor: ...

    def over_source(self, layer: int, query: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class PaddedAttention:
    """Attention over whole sequences, [batch, length, ...]. A bias of -inf hides a key."""

    config: TransformerConfig
    self_bias: Tensor
    source_bias: Tensor | None = None
    source_key_values: Sequence[Tensor] = ()

    def over_self(self, layer: int, query_key_value: Tensor) -> Tensor:
        return self._attend(query_key_value.chunk(3, dim=-1), self.self_bias)

    def over_source(self, layer: int, query: Tensor) -> Tensor:
        key, value = self.source_key_values[layer].chunk(2, dim=-1)
        return self._attend((query, key, value), self.source_bias)

    def _attend(self, parts: Sequence[Tensor], bias: Tensor | None) -> Tensor:
        query, key, value = (
            part.unflatten(-1, (self.config.heads, -1)).transpose(1, 2) for part in parts
        )
        mixed = functional.scaled_dot_product_attention(
            query, key, value, attn_mask=bias, scale=self.config.attention_scale
        )
        return mixed.transpose(1, 2).flatten(2)


def hide(visible: Tensor) -> Tensor:
    """Turn a mask of the keys that may be seen into a bias on attention scores."""
    return torch.where(visible, 0.0, -torch.inf)
