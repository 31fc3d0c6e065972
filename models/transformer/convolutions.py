"""The convolutions over time with which a speech model embeds its frames.

Each is a linear layer over a frame and its two neighbours, so it is quantized as any other is.
"""

import math

from torch import Tensor, nn
from torch.nn import functional

from attendant.models.transformer.config import TransformerConfig
from attendant.models.transformer.experts import lowered_whole

KERNEL = 3


@lowered_whole
def unfold_frames(x: Tensor, frames: int, channels: int, stride: int) -> Tensor:
    """Every `stride`-th frame between its neighbours, for sources that all have so many frames."""
    padded = functional.pad(x.reshape(-1, frames, channels), (0, 0, KERNEL // 2, KERNEL // 2))
    return padded.unfold(1, KERNEL, stride).mT.flatten(2)


class Convolutions(nn.ModuleList):
    def __init__(self, config: TransformerConfig) -> None:
        assert config.input_features is not None
        self._strides, reduction = config.convolution_strides, math.prod(config.convolution_strides)
        self._frames = config.source_positions * reduction
        channels = [config.input_features // reduction, *[config.width] * (len(self._strides) - 1)]
        super().__init__(nn.Linear(KERNEL * count, config.width) for count in channels)
        self._channels = channels

    def forward(self, x: Tensor) -> Tensor:
        frames = self._frames
        for linear, channels, stride in zip(self, self._channels, self._strides, strict=True):
            x = functional.gelu(linear(unfold_frames(x, frames, channels, stride)))
            frames //= stride
        return x
