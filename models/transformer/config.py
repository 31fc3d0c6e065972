"""Everything in which one Transformer differs from another."""

from dataclasses import dataclass
from typing import Literal

Activation = Literal["relu", "gelu", "gelu_tanh", "silu"]


@dataclass(frozen=True, kw_only=True)
class TransformerConfig:
    """The defaults are the choices of the original paper."""

    vocabulary: int
    width: int
    heads: int
    head_size: int
    feed_forward: int
    encoder_layers: int
    decoder_layers: int
    max_positions: int = 512

    norm: Literal["layer", "rms"] = "layer"
    norm_first: bool = False
    norm_epsilon: float = 1e-5
    activation: Activation = "relu"
    gated: bool = False
    bias: bool = True
    dropout: float = 0.1

    positions: Literal["sinusoidal", "learned", "relative"] = "sinusoidal"
    relative_buckets: int = 32
    relative_max_distance: int = 128

    tied_generator: bool = True
    scale_embeddings: bool = True
    """Multiply embeddings by sqrt(width)."""
    scale_attention: bool = True
    """Divide attention scores by sqrt(head_size)."""
    scale_output: bool = False
    """Divide the decoder's output by sqrt(width) before the generator."""

    @property
    def attention_width(self) -> int:
        return self.heads * self.head_size

    @property
    def attention_scale(self) -> float:
        return self.head_size**-0.5 if self.scale_attention else 1.0
