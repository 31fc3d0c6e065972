"""What turns an encoder's states into scores, or into a sentence's final vector."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from attendant.models.transformer.config import HeadLayer, TransformerConfig
from attendant.models.transformer.layers import ACTIVATIONS, make_norm

HEAD_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = dict(ACTIVATIONS.items(), tanh=torch.tanh)


class Dense(nn.Module):
    def __init__(self, config: TransformerConfig, layer: HeadLayer) -> None:
        super().__init__()
        self.linear = nn.Linear(layer.inputs, layer.outputs, bias=layer.bias)
        self.activation = HEAD_ACTIVATIONS[layer.activation] if layer.activation else nn.Identity()
        self.norm = make_norm(config) if layer.norm else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.norm(self.activation(self.linear(x)))
        return output


def make_head(config: TransformerConfig) -> nn.Sequential:
    return nn.Sequential(*(Dense(config, layer) for layer in config.head))
