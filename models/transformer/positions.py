"""How a model learns where a token stands: added to its embedding, or to attention scores."""

import math

import torch
from torch import Tensor, nn

from attendant.models.transformer.config import Sinusoids, TransformerConfig


def absolute_positions(config: TransformerConfig) -> nn.Embedding | None:
    """The table that is added to token embeddings, where the config has one."""
    if config.positions == "learned":
        return nn.Embedding(config.max_positions, config.width)
    table = sinusoid_table(config)
    return None if table is None else nn.Embedding.from_pretrained(table, freeze=True)


def sinusoid_table(config: TransformerConfig) -> Tensor | None:
    kind = Sinusoids() if config.positions == "sinusoidal" else config.positions
    if not isinstance(kind, Sinusoids):
        return None
    steps = torch.arange(0, config.width, 2, dtype=torch.float64)
    rates = 10_000 ** (-steps / (config.width - 2 * kind.reaches_base))
    angles = (kind.first + torch.arange(config.max_positions))[:, None] * rates
    table = torch.stack([angles.sin(), angles.cos()], dim=2 if kind.interleaved else 1)
    return table.flatten(1)[:, : config.width].float()


class RelativeBias(nn.Module):
    """T5's learned bias on attention scores: one value a head for each bucket of distances.

    Half of the buckets hold one distance each. The others widen logarithmically, and the last
    takes everything past `relative_max_distance`.
    """

    def __init__(self, config: TransformerConfig, *, causal: bool) -> None:
        super().__init__()
        self.table = nn.Embedding(config.relative_buckets, config.heads)
        self.max_distance = config.relative_max_distance
        self.causal = causal

    def forward(self, offsets: Tensor) -> Tensor:
        """Map offsets (the key's position minus the query's) of any shape to [..., heads]."""
        buckets = self.table.num_embeddings
        if self.causal:
            chosen = self._bucket((-offsets).clamp(min=0), buckets)
        else:
            one_side = buckets // 2
            chosen = self._bucket(offsets.abs(), one_side) + (offsets > 0) * one_side
        return self.table.weight[chosen]

    def _bucket(self, distance: Tensor, buckets: int) -> Tensor:
        exact = buckets // 2
        reach = torch.log(distance.clamp(min=exact) / exact) / math.log(self.max_distance / exact)
        far = (exact + (reach * (buckets - exact)).long()).clamp(max=buckets - 1)
        return torch.where(distance < exact, distance, far)
