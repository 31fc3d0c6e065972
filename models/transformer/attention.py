"""The interface through which the layers call attention, and its implementation in PyTorch.

Every other part of a layer treats each token alone. So the layers take attention as an argument,
and the same layers run on padded batches in PyTorch and over a KV cache in ONNX.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from attendant.models.transformer.config import AttentionSpec, Rotary
from attendant.models.transformer.positions import rotary_tables, rotate


class Attention(Protocol):
    """Computes softmax(Q K^T * scale + bias) V for a stack's layers, as [..., query_width]."""

    def self_attention(self, layer: int, query_key_value: Tensor) -> Tensor: ...

    def cross_attention(self, layer: int, query: Tensor) -> Tensor:
        raise TypeError("only the decoder of an encoder-decoder has cross-attention")


@dataclass(frozen=True)
class PaddedAttention(Attention):
    """Attention over whole sequences, as [batch, length, ...]. A bias of -inf masks a key."""

    specs: Sequence[AttentionSpec]
    self_biases: Sequence[Tensor]
    source_bias: Tensor | None = None
    source_key_values: Sequence[Tensor] = ()

    def self_attention(self, layer: int, query_key_value: Tensor) -> Tensor:
        spec = self.specs[layer]
        parts = query_key_value.split(spec.query_key_value_widths, dim=-1)
        return attend(spec, parts, self.self_biases[layer])

    def cross_attention(self, layer: int, query: Tensor) -> Tensor:
        parts = query, *self.source_key_values[layer].chunk(2, dim=-1)
        return attend(self.specs[layer].cross, parts, self.source_bias)


def attend(spec: AttentionSpec, query_key_value: Sequence[Tensor], bias: Tensor | None) -> Tensor:
    """Scaled dot-product attention, on tensors of [batch, length, heads * head_size]."""
    query, key, value = (
        torch.unflatten(part, -1, (-1, spec.head_size)).transpose(1, 2) for part in query_key_value
    )
    if isinstance(spec.positions, Rotary):
        positions = torch.arange(query.shape[2], device=query.device)
        long = len(positions) > spec.positions.trained_positions
        tables = rotary_tables(spec.positions, spec.head_size, positions, long=long)
        query, key = rotate(query, *tables), rotate(key, *tables)
    if spec.softcap:  # The fused function cannot cap its scores.
        key, value = (
            each.repeat_interleave(spec.heads // spec.kv_heads, 1) for each in (key, value)
        )
        scores = soft_cap(query @ key.mT * spec.scale, spec.softcap)
        output = (scores if bias is None else scores + bias).softmax(dim=-1) @ value
    else:
        output = functional.scaled_dot_product_attention(
            query, key, value, attn_mask=bias, scale=spec.scale, enable_gqa=True
        )
    return output.transpose(1, 2).flatten(2)


def soft_cap(x: Tensor, cap: float | None) -> Tensor:
    """Squash x smoothly into the range from -cap to cap, if there is one."""
    return torch.tanh(x * (1 / cap)) * cap if cap else x


def mask_to_bias(visible: Tensor) -> Tensor:
    """Turn a mask of the keys that may be seen into a bias on attention scores."""
    return torch.where(visible, 0.0, -torch.inf)
