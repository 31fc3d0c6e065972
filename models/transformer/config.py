"""The hyperparameters and architectural choices in which one Transformer differs from another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal, Self, TypeVar

Activation = Literal["relu", "gelu", "gelu_tanh", "quick_gelu", "silu"]
HEAD_MULTIPLE = 8
"""The attention operators that serve a model need a `head_size` that is a multiple of this."""

Made = TypeVar("Made")


@dataclass(frozen=True)
class Rotary:
    """Rotary position embeddings (RoPE), scaled to reach `factor` times the trained context.

    `linear` scaling divides every frequency by `factor`. `llama3` and `yarn` divide those that
    make fewer than `turns[0]` turns within `trained_positions`, keep those that make more than
    `turns[1]`, and interpolate between them. `longrope` has a factor for each frequency: the
    `short_factors` for a sequence that fits `trained_positions`, and else the `long_factors`.
    """

    base: float = 10_000
    factor: float = 1
    scaling: Literal["linear", "llama3", "yarn", "longrope"] = "linear"
    trained_positions: int = 2048
    turns: tuple[float, float] = (1, 32)
    amplitude: float = 1
    short_factors: tuple[float, ...] = ()
    long_factors: tuple[float, ...] = ()
    share: float = 1
    """The part of each head that is rotated, from its first coordinate on."""

    def size(self, head_size: int) -> int:
        return int(head_size * self.share)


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
    window: int | None = None
    """In sliding-window attention, a query sees the keys that are fewer positions away."""
    softcap: float | None = None
    """If set, scores become `softcap * tanh(scores / softcap)`."""

    @classmethod
    def multi_head(cls, width: int, heads: int, *, causal: bool = False) -> Self:
        """The original paper's attention: the heads split the width, and scores are scaled."""
        size = width // heads
        return cls(heads=heads, kv_heads=heads, head_size=size, scale=size**-0.5, causal=causal)

    @property
    def cross(self) -> Self:
        """The same layer's cross-attention, which sees the whole source and no positions."""
        return replace(self, positions=None, causal=False, window=None)

    @property
    def short_context(self) -> int | None:
        """With LongRoPE: the length past which a whole sequence has other rotary positions."""
        rotary = self.positions
        return (
            rotary.trained_positions
            if isinstance(rotary, Rotary) and rotary.scaling == "longrope"
            else None
        )

    @property
    def is_servable(self) -> bool:
        """`GroupQueryAttention` needs the multiple in each half of what it rotates, too."""
        rotated = self.positions.size(self.head_size) if isinstance(self.positions, Rotary) else 0
        return not (self.head_size % HEAD_MULTIPLE or rotated % (2 * HEAD_MULTIPLE))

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
class Experts:
    """A mixture of experts: gated feed-forward networks, of which each token passes a few."""

    count: int
    per_token: int
    feed_forward: int
    normalize: bool
    """Whether the chosen experts' probabilities are scaled to sum to 1."""
    layers: frozenset[int]
    """The layers that have experts. The others have one plain feed-forward network."""


@dataclass(frozen=True, kw_only=True)
class TransformerConfig:
    """Describes an encoder, a decoder or both. The defaults are those of the original paper."""

    vocabulary: int
    target_vocabulary: int | None = None
    """If set, the decoder has an embedding of its own, with this many tokens."""
    generator_outputs: int | None = None
    """If set, only so many of the decoder's tokens, from the first on, can be predicted."""
    input_features: int | None = None
    """If set, the encoder reads vectors of this size, such as image patches, and not token ids."""
    patch_size: int | None = None
    """For an image model: the side of a patch, in pixels."""
    patch_frames: int = 1
    """For a video model: the frames that a patch, or tubelet, spans."""
    convolution_strides: tuple[int, ...] = ()
    """For a speech model: the convolutions over time that embed its frames, each with its stride.
    A position's `input_features` are then the frames that the strides reduce to it."""
    width: int
    feed_forward: int
    experts: Experts | None = None
    encoder: tuple[AttentionSpec, ...] = ()
    """The self-attention of each encoder layer. Empty for a decoder-only model."""
    decoder: tuple[AttentionSpec, ...] = ()
    """The same for the decoder. An encoder-only model has none, and ends in its `head`."""
    head: tuple[HeadLayer, ...] = ()
    max_positions: int = 512
    max_source_positions: int | None = None
    """The encoder's, if they are not `max_positions` too."""
    positions: Literal["learned"] | Sinusoids | None = Sinusoids()
    """The absolute position embeddings, which are added to the token embeddings."""
    segments: int = 0
    """The number of token types, with which BERT tells the two texts of a pair apart."""

    norm: Literal["layer", "rms"] = "layer"
    norm_first: bool = False
    output_norm: bool = False
    """Whether a sublayer's output is normalized too, before it is added (Gemma's post-norm)."""
    embedding_norm: bool = False
    first_layer_norm: bool = True
    """If false, the embedding's norm stands in for that of the first attention (ModernBERT)."""
    query_key_norm: bool = False
    """Whether each head's queries and keys are normalized, before they are rotated."""
    norm_epsilon: float = 1e-5
    activation: Activation = "relu"
    gated: bool = False
    bias: bool = True
    query_key_value_bias: bool = False
    """Give self-attention's input projection a bias even where nothing else has one."""
    norm_bias: bool = False
    """The same for layer norms."""
    dropout: float = 0.1

    tied_generator: bool = True
    """Whether the generator (the LM head) shares its weights with the decoder's embedding."""
    generator_bias: bool = False
    scale_embeddings: bool = True
    """Multiply token embeddings by sqrt(width)."""
    scale_output: bool = False
    """Divide the decoder's output by sqrt(width) before the generator."""
    logit_softcap: float | None = None

    def __post_init__(self) -> None:
        if not all(spec.causal for spec in self.decoder):
            raise ValueError("a decoder's self-attention has to be causal")

    @property
    def output_vocabulary(self) -> int:
        return self.generator_outputs or self.target_vocabulary or self.vocabulary

    @property
    def source_positions(self) -> int:
        return self.max_source_positions or self.max_positions
