"""Finds an encoder-decoder's two embeddings and its generator among a checkpoint's tensors.

A checkpoint may hold any subset of the four names, since safetensors keeps one of those that are
tied. As in transformers, a tensor that is stored is used whatever the config says about tying.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from attendant.models.transformer.config import TransformerConfig

SHARED = "shared.weight"
ENCODER = "encoder.embed_tokens.weight"
DECODER = "decoder.embed_tokens.weight"
HEAD = "lm_head.weight"


@dataclass(frozen=True)
class Embeddings:
    """The checkpoint's name for each of the three matrices. Tied ones have the same name."""

    source: str
    target: str
    generator: str

    def configure(
        self, config: TransformerConfig, target_vocabulary: int | None = None
    ) -> TransformerConfig:
        size = target_vocabulary or config.vocabulary
        return replace(
            config,
            target_vocabulary=None if self.target == self.source else size,
            tied_generator=self.generator == self.target,
        )

    @property
    def weights(self) -> dict[str, tuple[str, ...]]:
        """Their entries in `Blueprint.weights`."""
        names: dict[str, tuple[str, ...]] = {"embedding.weight": (self.source,)}
        if self.target != self.source:
            names["target_embedding.weight"] = (self.target,)
        if self.generator != self.target:
            names["generator.weight"] = (self.generator,)
        return names


def find_embeddings(
    stored: Mapping[str, Tensor], *, shared: bool = True, tied: bool = True
) -> Embeddings:
    """`shared`: the config gives both sides one embedding. `tied`: it is the generator too."""

    def first(*names: str, otherwise: str) -> str:
        return next((name for name in names if name in stored), otherwise)

    def unless_equal(name: str, other: str) -> str:
        is_equal = name in stored and other in stored and torch.equal(stored[name], stored[other])
        return other if is_equal else name

    if shared:
        source = first(ENCODER, SHARED, DECODER, HEAD, otherwise=SHARED)
        target = unless_equal(first(DECODER, SHARED, otherwise=source), source)
    else:
        source, target = ENCODER, first(DECODER, HEAD, otherwise=DECODER)
    generator = first(HEAD, SHARED, otherwise=target) if tied else HEAD
    return Embeddings(source, target, unless_equal(generator, target))
