"""The whole model: embeddings, an encoder with a head, a decoder with a generator, or both."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from attendant.models.transformer.attention import Attention, PaddedAttention, hide
from attendant.models.transformer.config import TransformerConfig
from attendant.models.transformer.head import make_head
from attendant.models.transformer.layers import CrossAttention, Layer, make_norm
from attendant.models.transformer.positions import RelativeBias, absolute_positions


class Stack(nn.Module):
    """The encoder or the decoder: positions, then layers."""

    def __init__(self, config: TransformerConfig, depth: int, *, is_decoder: bool) -> None:
        super().__init__()
        self.positions = absolute_positions(config)
        self.relative_bias = (
            RelativeBias(config, causal=is_decoder) if config.positions == "relative" else None
        )
        self.embedding_norm = make_norm(config) if config.embedding_norm else nn.Identity()
        self.dropout = nn.Dropout(config.dropout)
        reads_source = is_decoder and config.encoder_layers > 0
        self.layers = nn.ModuleList(
            Layer(config, index, reads_source=reads_source) for index in range(depth)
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

    def self_bias(self, positions: Tensor, visible: Tensor) -> Tensor:
        """The bias on self-attention, broadcast against [batch, heads, queries, keys]."""
        bias = hide(visible)
        if self.relative_bias is not None:
            bias = bias + self.relative_bias(positions - positions[:, None]).permute(2, 0, 1)
        return bias


class Transformer(nn.Module):
    """`encode`, `remember` and `decode` serve any `Attention`; `forward` joins them in PyTorch."""

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.config = config
        self.embedding = (
            nn.Linear(config.vocabulary, config.width, bias=False)
            if config.patch_size
            else nn.Embedding(config.vocabulary, config.width)
        )
        if config.segments:
            self.segments = nn.Embedding(config.segments, config.width)
        if config.encoder_layers:
            self.encoder = Stack(config, config.encoder_layers, is_decoder=False)
        if not config.decoder_layers:
            self.head = make_head(config)
            return
        self.decoder = Stack(config, config.decoder_layers, is_decoder=True)
        if config.target_vocabulary:
            self.target_embedding = nn.Embedding(config.target_vocabulary, config.width)
        self.generator = nn.Linear(
            config.width, config.output_vocabulary, bias=config.generator_bias
        )
        if config.tied_generator:
            self.generator.weight = self.decoder_embedding.weight

    @property
    def decoder_embedding(self) -> nn.Embedding | nn.Linear:
        return self.target_embedding if self.config.target_vocabulary else self.embedding

    def encode(
        self,
        tokens: Tensor,
        positions: Tensor,
        attention: Attention,
        segments: Tensor | None = None,
    ) -> Tensor:
        x = self._scaled(self.embedding(tokens))
        if segments is not None:
            x = x + self.segments(segments)
        memory: Tensor = self.encoder(x, positions, attention)
        return memory

    def remember(self, memory: Tensor) -> list[Tensor]:
        """Each decoder layer's keys and values for the source, [..., 2 * attention_width]."""
        return [
            module.key_value(memory)
            for module in self.decoder.modules()
            if isinstance(module, CrossAttention)
        ]

    def decode(self, tokens: Tensor, positions: Tensor, attention: Attention) -> Tensor:
        """The generator's input for each target token."""
        x = self._scaled(self.decoder_embedding(tokens))
        hidden: Tensor = self.decoder(x, positions, attention)
        return hidden * self.config.width**-0.5 if self.config.scale_output else hidden

    def forward(self, source: Tensor, source_mask: Tensor, target: Tensor) -> Tensor:
        """Logits [batch, length, vocabulary] for the token after each one of `target`.

        Both sides are padded on the right, and `source_mask` is true at real tokens.
        """
        remembered = self.remember(self.read(source, source_mask))
        return self.predict(target, hide(source_mask[:, None, None, :]), remembered)

    def read(self, source: Tensor, source_mask: Tensor, segments: Tensor | None = None) -> Tensor:
        """The encoder's half of `forward`, and so all of it for a model without a decoder."""
        positions = torch.arange(source.shape[1], device=source.device)
        bias = self.encoder.self_bias(positions, source_mask[:, None, None, :])
        return self.encode(source, positions, PaddedAttention(self.config, bias), segments)

    def predict(
        self, target: Tensor, source_bias: Tensor | None = None, source: Sequence[Tensor] = ()
    ) -> Tensor:
        """The decoder's half of `forward`, and so all of it for a model without an encoder."""
        positions = torch.arange(target.shape[1], device=target.device)
        causal = self.decoder.self_bias(positions, positions <= positions[:, None])
        attention = PaddedAttention(self.config, causal, source_bias, source)
        logits: Tensor = self.generator(self.decode(target, positions, attention))
        return logits

    def _scaled(self, x: Tensor) -> Tensor:
        return x * self.config.width**0.5 if self.config.scale_embeddings else x
