"""Rotary positions: each pair of a head's coordinates turns by an angle that grows along the text.

Coordinate i pairs with i + head_size / 2, as in transformers' checkpoints.
"""

import math

import torch
from torch import Tensor

from attendant.models.transformer.config import Rotary


def rotary_tables(rotary: Rotary, head_size: int, positions: Tensor) -> tuple[Tensor, Tensor]:
    """Cosines and sines, [positions, head_size / 2]."""
    pairs = torch.arange(head_size // 2, device=positions.device)
    rates = 1 / rotary.base ** (2 * pairs / head_size)
    slowed = _slowed(rotary, pairs, rates)
    angles = positions[:, None] * (rates / rotary.factor * slowed + rates * (1 - slowed))
    return angles.cos() * rotary.amplitude, angles.sin() * rotary.amplitude


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Turn x of [..., positions, head_size]."""
    first, second = x.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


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
