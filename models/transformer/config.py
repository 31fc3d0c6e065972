"""The hyperparameters and architectural choices in which one Transformer differs from another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal, Self, TypeVar

Activation = Literal["relu", "gelu", "gelu_tanh", "silu"]
HEAD_MULTIPLE = 8
"""The attention operators that serve a model need a `head_size` that is a multiple of this."""

Made = TypeVar("Made")


@dataclass(frozen=True)
class Rotary:
    """Rotary position embeddings (RoPE), scaled to reach `factor` times the trained context.

    `linear` scaling divides every frequency by `factor`. `llama3` and `yarn` divide those that
    make fewer than `turns[0]` turns within `trained_positions`, keep those that make more than
    `turns[1]`, and interpolate between them.
    """

    base: float = 10_000
    factor: float = 1
    scaling: Literal["linear", "llama3", "yarn"] = "linear"
    trained_positions: int = 2048
    turns: tuple[float, float] = (1, 32)
    amplitude: float = 1


@dataclass(frozen=True)
class RelativePositions:
    """T5's relative position bias, which is learned for each head and bucket of distances."""

    buckets: int = 32
    max_distance: int = 128


@dataclass(frozen=True)
class Sinusoids:
    """Fixed sinusoidal position embeddings. The defaults are those of the original paper."""

    interleaved: bool = True
    """If false, all sines come before all cosines."""
    first: int = 0
    reaches_base: bool = False
    """Whether the lowest frequency is 1 / 10,000 itself, and not one step short of it."""


@dataclass(frozen=True, kw_only=True)
class AttentionSpec:
    """One layer's attention. PyTorch and every ONNX lowering compute it from this alone."""

    heads: int
    kv_heads: int
    """Fewer than `heads` in grouped-query attention."""
    head_size: int
    scale: float
    """What the scores are multiplied by before the softmax."""
    positions: Rotary | RelativePositions | None = None
    causal: bool = False

    @classmethod
    def multi_head(cls, width: int, heads: int, *, causal: bool = False) -> Self:
        """The original paper's attention: the heads split the width, and scores are scaled."""
        size = width // heads
        return cls(heads=heads, kv_heads=heads, head_size=size, scale=size**-0.5, causal=causal)

    @property
    def cross(self) -> Self:
        """The same layer's cross-attention, which sees the whole source and no positions."""
        return replace(self, positions=None, causal=False)

    @property
    def query_width(self) -> int:
        return self.heads * self.head_size

    @property
    def kv_width(self) -> int:
        return self.kv_heads * self.head_size

    @property
    def query_key_value_widths(self) -> list[int]:
        return [self.query_width, self.kv_width, self.kv_width]


def per_layer(specs: Sequence[AttentionSpec], make: Callable[[AttentionSpec], Made]) -> list[Made]:
    """`make(spec)` for each layer, such as its mask. Layers with equal specs share one result."""
    return list(map(cache(make), specs))


@dataclass(frozen=True)
class HeadLayer:
    """One layer of an encoder's task head: a linear layer, then an activation, then a norm."""

    inputs: int
    outputs: int
    activation: Activation | Literal["tanh"] | None = None
    norm: bool = False
    bias: bool = True


@dataclass(frozen=True, kw_only=True)
class TransformerConfig:
    """Describes an encoder, a decoder or both. The defaults are those of the original paper."""

    vocabulary: int
    target_vocabulary: int | None = None
    """If set, the decoder has an embedding of its own, with this many tokens."""
    input_features: int | None = None
    """If set, the encoder reads vectors of this size, such as image patches, and not token ids."""
    patch_size: int | None = None
    """For an image model: the side of a patch, in pixels."""
    width: int
    feed_forward: int
    encoder: tuple[AttentionSpec, ...] = ()
    """The self-attention of each encoder layer. Empty for a decoder-only model."""
    decoder: tuple[AttentionSpec, ...] = ()
    """The same for the decoder. An encoder-only model has none, and ends in its `head`."""
    head: tuple[HeadLayer, ...] = ()
    max_positions: int = 512
    positions: Literal["learned"] | Sinusoids | None = Sinusoids()
    """The absolute position embeddings, which are added to the token embeddings."""
    segments: int = 0
    """The number of token types, with which BERT tells the two texts of a pair apart."""

    norm: Literal["layer", "rms"] = "layer"
    norm_first: bool = False
    embedding_norm: bool = False
    norm_epsilon: float = 1e-5
    activation: Activation = "relu"
    gated: bool = False
    bias: bool = True
    query_key_value_bias: bool = False
    """Give self-attention's input projection a bias even where nothing else has one."""
    dropout: float = 0.1

    tied_generator: bool = True
    """Whether the generator (the LM head) shares its weights with the decoder's embedding."""
    generator_bias: bool = False
    scale_embeddings: bool = True
    """Multiply token embeddings by sqrt(width)."""
    scale_output: bool = False
    """Divide the decoder's output by sqrt(width) before the generator."""

    def __post_init__(self) -> None:
        if not all(spec.causal for spec in self.decoder):
            raise ValueError("a decoder's self-attention has to be causal")

    @property
    def output_vocabulary(self) -> int:
        return self.target_vocabulary or self.vocabulary
