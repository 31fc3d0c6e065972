"""The whole model: embeddings, then an encoder with a head, a decoder with a generator, or both."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from attendant.models.transformer.attention import (
    Attention,
    PaddedAttention,
    mask_to_bias,
    soft_cap,
)
from attendant.models.transformer.config import (
    AttentionSpec,
    RelativePositions,
    TransformerConfig,
    per_layer,
)
from attendant.models.transformer.convolutions import Convolutions
from attendant.models.transformer.layers import CrossAttention, Dense, Layer, make_norm
from attendant.models.transformer.positions import RelativeBias, absolute_positions


class Stack(nn.Module):
    """The encoder or the decoder: position embeddings, a layer for each spec, and a final norm."""

    def __init__(
        self,
        config: TransformerConfig,
        specs: Sequence[AttentionSpec],
        positions: int,
        *,
        cross_attends: bool,
    ) -> None:
        super().__init__()
        self.specs = specs
        self.positions = absolute_positions(config, positions)
        if sizes := [
            (spec.positions.buckets, spec.heads)
            for spec in specs
            if isinstance(spec.positions, RelativePositions)
        ]:
            self.relative_bias = RelativeBias(*max(sizes))
        self.embedding_norm = make_norm(config) if config.embedding_norm else nn.Identity()
        self.dropout = nn.Dropout(config.dropout)
        self.layers = nn.ModuleList(
            Layer(config, spec, index, cross_attends=cross_attends)
            for index, spec in enumerate(specs)
        )
        self.final_norm = make_norm(config) if config.norm_first else nn.Identity()

    def forward(self, x: Tensor, positions: Tensor, attention: Attention) -> Tensor:
        if self.positions is not None:
            x = x + self.positions(positions)
        x = self.dropout(self.embedding_norm(x))
        for layer in self.layers:
            x = layer(x, attention)
        output: Tensor = self.final_norm(x)
        return output

    def self_biases(self, positions: Tensor, is_real: Tensor | bool = True) -> list[Tensor]:
        """Each layer's mask and position bias, broadcastable to [batch, heads, queries, keys]."""
        offsets = positions - positions[:, None]

        def bias(spec: AttentionSpec) -> Tensor:
            visible = (offsets <= 0) & is_real if spec.causal else torch.as_tensor(is_real)
            if spec.window:
                # Padding sees itself, or its softmax could be over nothing.
                visible = visible & (offsets.abs() < spec.window) | (offsets == 0)
            if not isinstance(spec.positions, RelativePositions):
                return mask_to_bias(visible)
            relative: Tensor = self.relative_bias(offsets, spec.positions, spec.causal)
            return mask_to_bias(visible) + relative.permute(2, 0, 1)

        return per_layer(self.specs, bias)


class Transformer(nn.Module):
    """The one model class, for all families.

    `encode`, `cross_key_values`, `decode` and `logits` work with any `Attention`, and are what the
    exporter traces. `forward` and its two halves run them in PyTorch, on padded batches.
    """

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.config = config
        if config.vocabulary:
            self.embedding = nn.Embedding(config.vocabulary, config.width)
        if config.convolution_strides:
            self.feature_projection: nn.Module = Convolutions(config)
        elif config.input_features:
            self.feature_projection = nn.Linear(config.input_features, config.width, bias=False)
        if config.segments:
            self.segments = nn.Embedding(config.segments, config.width)
        if config.encoder:
            self.encoder = Stack(
                config, config.encoder, config.source_positions, cross_attends=False
            )
        if not config.decoder:
            self.head = nn.Sequential(*(Dense(config, layer) for layer in config.head))
            return
        self.decoder = Stack(
            config, config.decoder, config.max_positions, cross_attends=bool(config.encoder)
        )
        if config.target_vocabulary:
            self.target_embedding = nn.Embedding(config.target_vocabulary, config.width)
        self.generator = nn.Linear(
            config.width, config.output_vocabulary, bias=config.generator_bias
        )
        if config.tied_generator:
            self.generator.weight = self.decoder_embedding.weight

    @property
    def decoder_embedding(self) -> nn.Embedding:
        return self.target_embedding if self.config.target_vocabulary else self.embedding

    def encode(
        self,
        source: Tensor,
        positions: Tensor,
        attention: Attention,
        segments: Tensor | None = None,
    ) -> Tensor:
        """The encoder's hidden states, for token ids or for [..., input_features]."""
        if self.config.input_features:
            x = self.feature_projection(source)
        else:
            x = self._scaled(self.embedding(source))
        if segments is not None:
            x = x + self.segments(segments)
        memory: Tensor = self.encoder(x, positions, attention)
        return memory

    def cross_key_values(self, memory: Tensor) -> list[Tensor]:
        """Each decoder layer's keys and values for the encoder's states, [..., 2 * kv_width]."""
        return [
            module.key_value(memory)
            for module in self.decoder.modules()
            if isinstance(module, CrossAttention)
        ]

    def decode(self, tokens: Tensor, positions: Tensor, attention: Attention) -> Tensor:
        """The decoder's hidden states, which the generator turns into logits."""
        x = self._scaled(self.decoder_embedding(tokens))
        hidden: Tensor = self.decoder(x, positions, attention)
        return hidden * self.config.width**-0.5 if self.config.scale_output else hidden

    def logits(self, hidden: Tensor) -> Tensor:
        return soft_cap(self.generator(hidden), self.config.logit_softcap)

    def forward(self, source: Tensor, source_mask: Tensor, target: Tensor) -> Tensor:
        """Logits [batch, length, vocabulary] for the token after each one of `target`.

        Both sides are padded on the right, and `source_mask` is true at real tokens.
        """
        key_values = self.cross_key_values(self.forward_encoder(source, source_mask))
        return self.forward_decoder(target, mask_to_bias(source_mask[:, None, None]), key_values)

    def forward_encoder(self, source: Tensor, source_mask: Tensor) -> Tensor:
        positions = torch.arange(source.shape[1], device=source.device)
        biases = self.encoder.self_biases(positions, source_mask[:, None, None])
        return self.encode(source, positions, PaddedAttention(self.config.encoder, biases))

    def forward_decoder(
        self, target: Tensor, source_bias: Tensor | None = None, key_values: Sequence[Tensor] = ()
    ) -> Tensor:
        """The logits. For a decoder-only model this is the whole forward pass."""
        positions = torch.arange(target.shape[1], device=target.device)
        biases = self.decoder.self_biases(positions)
        attention = PaddedAttention(self.config.decoder, biases, source_bias, key_values)
        return self.logits(self.decode(target, positions, attention))

    def _scaled(self, x: Tensor) -> Tensor:
        return x * self.config.width**0.5 if self.config.scale_embeddings else x
