"""Position encodings: absolute embeddings, T5's relative bias, and rotary embeddings (RoPE)."""

import math

import torch
from torch import Tensor, nn

from attendant.models.transformer.config import (
    RelativePositions,
    Rotary,
    Sinusoids,
    TransformerConfig,
)


def absolute_positions(config: TransformerConfig, count: int) -> nn.Embedding | None:
    """The table that is added to token embeddings, where the config has one."""
    if config.positions == "learned":
        return nn.Embedding(count, config.width)
    table = sinusoid_table(config)
    return None if table is None else nn.Embedding.from_pretrained(table, freeze=True)


def sinusoid_table(config: TransformerConfig) -> Tensor | None:
    if not isinstance(kind := config.positions, Sinusoids):
        return None
    steps = torch.arange(0, config.width, 2, dtype=torch.float64)
    rates = 10_000 ** (-steps / (config.width - 2 * kind.reaches_base))
    angles = (kind.first + torch.arange(config.max_positions))[:, None] * rates
    table = torch.stack([angles.sin(), angles.cos()], dim=2 if kind.interleaved else 1)
    return table.flatten(1)[:, : config.width].float()


class RelativeBias(nn.Module):
    """T5's learned bias on attention scores, with one table for all layers of a stack.

    Half of the buckets hold one distance each. The others widen logarithmically, and the last
    takes everything past `max_distance`.
    """

    def __init__(self, buckets: int, heads: int) -> None:
        super().__init__()
        self.table = nn.Embedding(buckets, heads)

    def forward(self, offsets: Tensor, kind: RelativePositions, causal: bool) -> Tensor:
        """Map offsets (the key's position minus the query's) of any shape to [..., heads]."""
        if causal:
            chosen = _bucket((-offsets).clamp(min=0), kind.buckets, kind.max_distance)
        else:
            one_side = kind.buckets // 2
            chosen = _bucket(offsets.abs(), one_side, kind.max_distance) + (offsets > 0) * one_side
        return self.table.weight[chosen]


def _bucket(distance: Tensor, buckets: int, max_distance: int) -> Tensor:
    exact = buckets // 2
    reach = torch.log(distance.clamp(min=exact) / exact) / math.log(max_distance / exact)
    far = (exact + (reach * (buckets - exact)).long()).clamp(max=buckets - 1)
    return torch.where(distance < exact, distance, far)


def rotary_tables(
    rotary: Rotary, head_size: int, positions: Tensor, *, long: bool = False
) -> tuple[Tensor, Tensor]:
    """The cosines and the sines of the rotation angles, each as [positions, rotated pairs].

    `long` says that the sequence is longer than `trained_positions`, which LongRoPE needs to know.
    """
    size = rotary.size(head_size)
    pairs = torch.arange(size // 2, device=positions.device)
    rates = 1 / rotary.base ** (2 * pairs / size)
    if rotary.scaling == "longrope":
        rates = rates / rates.new_tensor(rotary.long_factors if long else rotary.short_factors)
    else:
        slowed = _slowed(rotary, pairs, rates)
        rates = rates / rotary.factor * slowed + rates * (1 - slowed)
    angles = positions[:, None] * rates
    return angles.cos() * rotary.amplitude, angles.sin() * rotary.amplitude


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Rotate x of [..., positions, head_size]. Of n pairs, coordinate i pairs with i + n."""
    pairs = cos.shape[-1]
    first, second, rest = x.split([pairs, pairs, x.shape[-1] - 2 * pairs], dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin, rest], dim=-1)


def _slowed(rotary: Rotary, pairs: Tensor, rates: Tensor) -> Tensor:
    """How fully `factor` applies to each pair, from 0 to 1."""
    if rotary.scaling == "linear":
        return torch.ones_like(rates)
    few, many = rotary.turns
    if rotary.scaling == "llama3":
        turns = rates * rotary.trained_positions / math.tau
        return ((many - turns) / (many - few)).clamp(0, 1)

    def pair_with(turns: float) -> float:
        return len(pairs) * math.log(rotary.trained_positions / (turns * math.tau), rotary.base)

    first = max(math.floor(pair_with(many)), 0)
    last = min(math.ceil(pair_with(few)), 2 * len(pairs) - 1)
    return ((pairs - first) / max(last - first, 1e-3)).clamp(0, 1)
