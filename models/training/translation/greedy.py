"""Greedy decoding in PyTorch, for the validation BLEU during training."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from attendant.models.training.translation.corpus import END, PAD, START, Sentences, by_length
from attendant.models.transformer.attention import PaddedAttention, attend, mask_to_bias
from attendant.models.transformer.model import Transformer

BATCH_TOKENS = 2000
EXTRA_TOKENS = 10
"""A translation may have twice as many tokens as its source, plus this many."""


@dataclass(frozen=True)
class IncrementalAttention(PaddedAttention):
    """Decodes one token at a time over a KV cache, for a model with absolute positions."""

    cache: dict[int, Tensor] = field(default_factory=dict)

    def self_attention(self, layer: int, query_key_value: Tensor) -> Tensor:
        spec = self.specs[layer]
        query, new = query_key_value.split([spec.query_width, 2 * spec.kv_width], dim=-1)
        self.cache[layer] = torch.cat([self.cache.get(layer, new[:, :0]), new], dim=1)
        return attend(spec, (query, *self.cache[layer].chunk(2, dim=-1)), None)


@torch.inference_mode()
def translate(model: Transformer, tokenizer: Tokenizer, texts: Sequence[str]) -> list[str]:
    sources, translated = Sentences(tokenizer, texts), [""] * len(texts)
    for rows in by_length(np.arange(len(texts)), sources.lengths, BATCH_TOKENS):
        written = _decode(model, sources.padded(rows).to(model.embedding.weight.device))
        for row, text in zip(rows, tokenizer.decode_batch(written.tolist()), strict=True):
            translated[row] = text
    return translated


def _decode(model: Transformer, source: Tensor) -> Tensor:
    is_real = source != PAD
    key_values = model.cross_key_values(model.forward_encoder(source, is_real))
    source_bias = mask_to_bias(is_real[:, None, None])
    attention = IncrementalAttention(model.config.decoder, (), source_bias, key_values)
    tokens, written = torch.full_like(source[:, :1], START), []
    has_ended = torch.zeros_like(tokens, dtype=torch.bool)
    steps = min(2 * source.shape[1] + EXTRA_TOKENS, model.config.max_positions)
    for position in torch.arange(steps, device=source.device):
        logits = model.generator(model.decode(tokens, position, attention))
        tokens = logits.argmax(dim=-1).masked_fill(has_ended, END)
        written.append(tokens)
        if (has_ended := tokens == END).all():
            break
    return torch.cat(written, dim=1)
