"""Whisper: a pre-norm BART whose encoder reads a log-mel spectrogram, through two convolutions."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import torch
from pydantic import PositiveInt
from torch import Tensor

from attendant.models.families.bart import BartSettings, bart_config, layer_weights, unprefixed
from attendant.models.families.blueprint import Blueprint, weights_of, with_tied

STRIDES = (1, 2)
EMBEDDING, GENERATOR = "decoder.embed_tokens.weight", "proj_out.weight"


class WhisperSettings(BartSettings):
    vocab_size: PositiveInt = 51865
    d_model: PositiveInt = 384
    encoder_layers: PositiveInt = 4
    decoder_layers: PositiveInt = 4
    encoder_ffn_dim: PositiveInt = 1536
    decoder_ffn_dim: PositiveInt = 1536
    encoder_attention_heads: PositiveInt = 6
    decoder_attention_heads: PositiveInt = 6
    activation_function: Literal["gelu"] = "gelu"
    decoder_start_token_id: int = 50257
    eos_token_id: int = 50256
    num_mel_bins: PositiveInt = 80
    max_source_positions: PositiveInt = 1500
    max_target_positions: PositiveInt = 448


def blueprint(config_json: str, stored: Mapping[str, Tensor]) -> Blueprint:
    settings = WhisperSettings.model_validate_json(config_json)
    config = replace(
        bart_config(settings, stored),
        input_features=settings.num_mel_bins * math.prod(STRIDES),
        convolution_strides=STRIDES,
        max_positions=settings.max_target_positions,
        max_source_positions=settings.max_source_positions,
        positions="learned",
        norm_first=True,
        tied_generator=settings.tie_word_embeddings,
        scale_embeddings=False,
    )
    convolutions = {
        f"feature_projection.{n}": [f"encoder.conv{n + 1}"] for n in range(len(STRIDES))
    }
    weights = layer_weights(config) | weights_of(convolutions, bias=True)
    weights["embedding.weight"] = (EMBEDDING,)
    if not config.tied_generator:
        weights["generator.weight"] = (GENERATOR,)
    return Blueprint(
        config=config,
        weights=weights,
        adapt=_adapted,
        start_tokens=(settings.decoder_start_token_id,),
        end_token=settings.eos_token_id,
    )


def _adapted(stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Flatten the convolutions' kernels, and give the keys the bias that they alone lack."""
    weights = with_tied(unprefixed(stored), EMBEDDING, GENERATOR)
    for name, weight in list(weights.items()):
        if name.endswith("k_proj.weight"):
            weights[name.replace(".weight", ".bias")] = torch.zeros(len(weight))
        elif weight.ndim == 3:
            weights[name] = weight.mT.flatten(1)
    return weights
