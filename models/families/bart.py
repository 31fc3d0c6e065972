"""BART, and the families that keep its weights' names: mBART, Marian (OPUS-MT), M2M100 (NLLB)."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Self

from pydantic import BaseModel, PositiveInt, field_validator, model_validator
from torch import Tensor

from attendant.models.families.blueprint import (
    ACTIVATIONS,
    ActivationName,
    Blueprint,
    stack_modules,
    weights_of,
)
from attendant.models.families.embeddings import find_embeddings
from attendant.models.transformer.config import AttentionSpec, Sinusoids, TransformerConfig

FIRST_POSITION = 2
"""BART, mBART and M2M100 number their positions from the padding token's id plus one."""
LOGITS_BIAS = "final_logits_bias"
LAYER = {
    "self_attention.norm": ["self_attn_layer_norm"],
    "self_attention.query_key_value": [f"self_attn.{part}_proj" for part in "qkv"],
    "self_attention.output": ["self_attn.out_proj"],
    "feed_forward.norm": ["final_layer_norm"],
    "feed_forward.hidden": ["fc1"],
    "feed_forward.output": ["fc2"],
}
DECODER_LAYER = LAYER | {
    "cross_attention.norm": ["encoder_attn_layer_norm"],
    "cross_attention.query": ["encoder_attn.q_proj"],
    "cross_attention.key_value": [f"encoder_attn.{part}_proj" for part in "kv"],
    "cross_attention.output": ["encoder_attn.out_proj"],
}


class BartSettings(BaseModel):
    """The keys of `config.json` that matter, with the defaults that transformers gives them."""

    vocab_size: PositiveInt = 50265
    max_position_embeddings: PositiveInt = 1024
    d_model: PositiveInt = 1024
    encoder_layers: PositiveInt = 12
    decoder_layers: PositiveInt = 12
    encoder_ffn_dim: PositiveInt = 4096
    decoder_ffn_dim: PositiveInt = 4096
    encoder_attention_heads: PositiveInt = 16
    decoder_attention_heads: PositiveInt = 16
    activation_function: ActivationName = "gelu"
    dropout: float = 0.1
    scale_embedding: bool = False
    tie_word_embeddings: bool = True
    decoder_start_token_id: int = 2
    eos_token_id: int = 2

    @model_validator(mode="after")
    def _stacks_are_alike(self) -> Self:
        for size in ("ffn_dim", "attention_heads"):
            if getattr(self, f"encoder_{size}") != getattr(self, f"decoder_{size}"):
                raise ValueError(f"encoder_{size} and decoder_{size} differ, which is unsupported")
        return self


class MarianSettings(BartSettings):
    vocab_size: PositiveInt = 58101
    decoder_start_token_id: int = 58100
    eos_token_id: int = 0
    share_encoder_decoder_embeddings: bool = True
    decoder_vocab_size: PositiveInt | None = None


class MBartSettings(BartSettings):
    @field_validator("decoder_start_token_id", mode="before")
    @classmethod
    def _starts_with_the_end_token(cls, token: object) -> object:
        """transformers saves `null` where a checkpoint names none."""
        return 2 if token is None else token


class M2M100Settings(BartSettings):
    vocab_size: PositiveInt = 128112
    activation_function: ActivationName = "relu"
    scale_embedding: bool = True


def bart(config_json: str, stored: Mapping[str, Tensor]) -> Blueprint:
    settings = BartSettings.model_validate_json(config_json)
    config = replace(bart_config(settings, stored), positions="learned", embedding_norm=True)
    return _blueprint(settings, config, stored)


def mbart(config_json: str, stored: Mapping[str, Tensor]) -> Blueprint:
    settings = MBartSettings.model_validate_json(config_json)
    config = replace(
        bart_config(settings, stored), positions="learned", embedding_norm=True, norm_first=True
    )
    return _blueprint(settings, config, stored)


def marian(config_json: str, stored: Mapping[str, Tensor]) -> Blueprint:
    settings = MarianSettings.model_validate_json(config_json)
    config = replace(bart_config(settings, stored), positions=Sinusoids(interleaved=False))
    if settings.share_encoder_decoder_embeddings:
        return _blueprint(settings, config, stored)
    return _blueprint(settings, config, stored, settings.decoder_vocab_size or settings.vocab_size)


def m2m100(config_json: str, stored: Mapping[str, Tensor]) -> Blueprint:
    settings = M2M100Settings.model_validate_json(config_json)
    positions = Sinusoids(interleaved=False, first=FIRST_POSITION, reaches_base=True)
    config = replace(bart_config(settings, stored), positions=positions, norm_first=True)
    return _blueprint(settings, config, stored)


def bart_config(settings: BartSettings, stored: Mapping[str, Tensor]) -> TransformerConfig:
    attention = AttentionSpec.multi_head(settings.d_model, settings.encoder_attention_heads)
    return TransformerConfig(
        vocabulary=settings.vocab_size,
        width=settings.d_model,
        feed_forward=settings.encoder_ffn_dim,
        encoder=(attention,) * settings.encoder_layers,
        decoder=(replace(attention, causal=True),) * settings.decoder_layers,
        max_positions=settings.max_position_embeddings,
        activation=ACTIVATIONS[settings.activation_function],
        dropout=settings.dropout,
        generator_bias=LOGITS_BIAS in stored,
        scale_embeddings=settings.scale_embedding,
    )


def _blueprint(
    settings: BartSettings,
    config: TransformerConfig,
    stored: Mapping[str, Tensor],
    target_vocabulary: int | None = None,
) -> Blueprint:
    """`target_vocabulary` is given if the encoder and the decoder have separate embeddings."""
    embeddings = find_embeddings(
        unprefixed(stored), shared=target_vocabulary is None, tied=settings.tie_word_embeddings
    )
    return Blueprint(
        config=embeddings.configure(config, target_vocabulary),
        weights=embeddings.weights | layer_weights(config),
        adapt=partial(_adapted, config.positions == "learned"),
        start_tokens=(settings.decoder_start_token_id,),
        end_token=settings.eos_token_id,
    )


def unprefixed(stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix("model."): weight for name, weight in stored.items()}


def _adapted(learned: bool, stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    weights = unprefixed(stored)
    for name, weight in weights.items():
        if learned and name.endswith("embed_positions.weight"):
            weights[name] = weight[FIRST_POSITION:]
        elif name == LOGITS_BIAS:
            weights[name] = weight.flatten()
    return weights


def layer_weights(config: TransformerConfig) -> dict[str, tuple[str, ...]]:
    names: dict[str, tuple[str, ...]] = {}
    if config.generator_bias:
        names["generator.bias"] = (LOGITS_BIAS,)
    for stack, layer in (("encoder", LAYER), ("decoder", DECODER_LAYER)):
        modules = stack_modules(stack, len(getattr(config, stack)), f"{stack}.layers", layer)
        if config.norm_first:
            modules[f"{stack}.final_norm"] = [f"{stack}.layer_norm"]
        if config.embedding_norm:
            modules[f"{stack}.embedding_norm"] = [f"{stack}.layernorm_embedding"]
        if config.positions == "learned":
            names[f"{stack}.positions.weight"] = (f"{stack}.embed_positions.weight",)
        names |= weights_of(modules, bias=True)
    return names
