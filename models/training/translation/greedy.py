"""Greedy decoding in PyTorch, with which training scores itself."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from attendant.models.training.translation.corpus import Sentences, by_length
from attendant.models.training.translation.vocabulary import END, PAD, START
from attendant.models.transformer.attention import PaddedAttention, hide
from attendant.models.transformer.model import Transformer

BATCH_TOKENS = 2000
EXTRA_TOKENS = 10
"""A translation may have twice its source's tokens, and these."""


class GrowingAttention:
    """For one token a row at a time. It keeps the keys and values of those before."""

    def __init__(self, over_source: PaddedAttention) -> None:
        self._padded = over_source
        self._kept: dict[int, Tensor] = {}
        self.over_source = over_source.over_source

    def over_self(self, layer: int, query_key_value: Tensor) -> Tensor:
        width = self._padded.config.attention_width
        query, new = query_key_value.split([width, 2 * width], dim=-1)
        self._kept[layer] = torch.cat([self._kept.get(layer, new[:, :0]), new], dim=1)
        as_source = replace(self._padded, source_bias=None, source_key_values=[self._kept[layer]])
        return as_source.over_source(0, query)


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
    source_bias, memory = hide(is_real[:, None, None, :]), model.read(source, is_real)
    attention = GrowingAttention(
        PaddedAttention(model.config, source_bias, source_bias, model.remember(memory))
    )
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
