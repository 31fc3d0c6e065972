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

from attendant.models.transformer.config import Rotary, TransformerConfig
from attendant.models.transformer.rotary import rotary_tables, rotate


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
        config = self.config
        parts = query_key_value.split(config.query_key_value_widths, dim=-1)
        query, key, value = map(self._by_head, parts)
        if isinstance(config.positions, Rotary):
            positions = torch.arange(query.shape[2], device=query.device)
            tables = rotary_tables(config.positions, config.head_size, positions)
            query, key = rotate(query, *tables), rotate(key, *tables)
        return self._attend(query, key, value, self.self_bias)

    def over_source(self, layer: int, query: Tensor) -> Tensor:
        key, value = map(self._by_head, self.source_key_values[layer].chunk(2, dim=-1))
        return self._attend(self._by_head(query), key, value, self.source_bias)

    def _by_head(self, x: Tensor) -> Tensor:
        return torch.unflatten(x, -1, (-1, self.config.head_size)).transpose(1, 2)

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
        mixed = functional.scaled_dot_product_attention(
            query, key, value, attn_mask=bias, scale=self.config.attention_scale, enable_gqa=True
        )
        return mixed.transpose(1, 2).flatten(2)


def hide(visible: Tensor) -> Tensor:
    """Turn a mask of the keys that may be seen into a bias on attention scores."""
    return torch.where(visible, 0.0, -torch.inf)
