"""Everything in which one Transformer differs from another."""

from dataclasses import dataclass
from typing import Literal

Activation = Literal["relu", "gelu", "gelu_tanh", "silu"]
HEAD_MULTIPLE = 8
"""The attention operator that serves a model takes no other `head_size`."""


@dataclass(frozen=True)
class Rotary:
    """To reach `factor` times as far as it was trained, a model turns that much more slowly.

    `linear` slows all pairs of coordinates. The other two slow those that made few turns within
    `trained_positions`, leave those that made many, and blend the ones between the two `turns`.
    """

    base: float = 10_000
    factor: float = 1
    scaling: Literal["linear", "llama3", "yarn"] = "linear"
    trained_positions: int = 2048
    turns: tuple[float, float] = (1, 32)
    amplitude: float = 1


@dataclass(frozen=True)
class Sinusoids:
    """The defaults are the paper's, which `"sinusoidal"` stands for."""

    interleaved: bool = True
    """If not, all sines come before all cosines."""
    first: int = 0
    reaches_base: bool = False
    """Whether the slowest rate is 1 / 10,000 itself, and not one step short of it."""


@dataclass(frozen=True)
class HeadLayer:
    """A linear layer, then its activation, then a norm."""

    inputs: int
    outputs: int
    activation: Activation | Literal["tanh"] | None = None
    norm: bool = False
    bias: bool = True


@dataclass(frozen=True, kw_only=True)
class TransformerConfig:
    """The defaults are the choices of the original paper."""

    vocabulary: int
    target_vocabulary: int | None = None
    """If set, the decoder has an embedding of its own, for so many tokens."""
    width: int
    heads: int
    grouped_heads: int | None = None
    """If heads share their keys and values in self-attention: how many groups there are."""
    head_size: int
    feed_forward: int
    encoder_layers: int
    """With none, the model is a decoder alone."""
    decoder_layers: int
    """With none, it is an encoder alone, and has a `head` in place of the generator."""
    max_positions: int = 512
    head: tuple[HeadLayer, ...] = ()
    segments: int = 0
    """How many kinds of token there are, such as the first and the second text's."""
    patch_size: int | None = None
    """If set, a token is a square of so many pixels a side, which has `vocabulary` values."""

    norm: Literal["layer", "rms"] = "layer"
    norm_first: bool = False
    embedding_norm: bool = False
    norm_epsilon: float = 1e-5
    activation: Activation = "relu"
    gated: bool = False
    bias: bool = True
    query_key_value_bias: bool = False
    """Give self-attention's inputs a bias even where nothing else has one."""
    dropout: float = 0.1

    positions: Literal["sinusoidal", "learned", "relative"] | Sinusoids | Rotary = "sinusoidal"
    relative_buckets: int = 32
    relative_max_distance: int = 128

    tied_generator: bool = True
    """The generator's weights are the decoder's embedding."""
    generator_bias: bool = False
    scale_embeddings: bool = True
    """Multiply embeddings by sqrt(width)."""
    scale_attention: bool = True
    """Divide attention scores by sqrt(head_size)."""
    scale_output: bool = False
    """Divide the decoder's output by sqrt(width) before the generator."""

    @property
    def output_vocabulary(self) -> int:
        return self.target_vocabulary or self.vocabulary

    @property
    def attention_width(self) -> int:
        return self.heads * self.head_size

    @property
    def key_heads(self) -> int:
        return self.grouped_heads or self.heads

    @property
    def query_key_value_widths(self) -> list[int]:
        return [heads * self.head_size for heads in (self.heads, self.key_heads, self.key_heads)]

    @property
    def attention_scale(self) -> float:
        return self.head_size**-0.5 if self.scale_attention else 1.0
