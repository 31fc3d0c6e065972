"""Llama, with SmolLM2, and Qwen2, which adds biases to the queries, keys and values."""

import math
from collections.abc import Collection
from typing import Literal

from pydantic import AliasChoices, BaseModel, Field, PositiveFloat, PositiveInt

from attendant.models.families.blueprint import (
    ACTIVATIONS,
    ActivationName,
    Blueprint,
    stack_modules,
    weights_of,
)
from attendant.models.transformer.config import AttentionSpec, Rotary, TransformerConfig

LAYER = {
    "self_attention.norm": ["input_layernorm"],
    "self_attention.query_key_value": [f"self_attn.{part}_proj" for part in "qkv"],
    "self_attention.output": ["self_attn.o_proj"],
    "feed_forward.norm": ["post_attention_layernorm"],
    "feed_forward.hidden": ["mlp.gate_proj"],
    "feed_forward.gated": ["mlp.up_proj"],
    "feed_forward.output": ["mlp.down_proj"],
}


class RopeSettings(BaseModel):
    """RoPE scaling. `dynamic` and `longrope` vary with the length, so keys cannot be cached."""

    rope_type: Literal["default", "linear", "llama3", "yarn"] = Field(
        "default", validation_alias=AliasChoices("rope_type", "type")
    )
    rope_theta: PositiveFloat | None = None
    factor: PositiveFloat = 1
    original_max_position_embeddings: PositiveInt | None = None
    low_freq_factor: PositiveFloat = 1
    high_freq_factor: PositiveFloat = 4
    beta_slow: PositiveFloat = 1
    beta_fast: PositiveFloat = 32
    attention_factor: PositiveFloat | None = None
    truncate: Literal[True] = True
    mscale_all_dim: None = None


class LlamaSettings(BaseModel):
    """The keys of `config.json` that matter, with the defaults that transformers gives them."""

    model_type: str
    vocab_size: PositiveInt = 32000
    hidden_size: PositiveInt = 4096
    intermediate_size: PositiveInt = 11008
    num_hidden_layers: PositiveInt = 32
    num_attention_heads: PositiveInt = 32
    num_key_value_heads: PositiveInt | None = None
    head_dim: PositiveInt | None = None
    max_position_embeddings: PositiveInt = 2048
    hidden_act: ActivationName = "silu"
    rms_norm_eps: float = 1e-6
    rope_theta: PositiveFloat = 10_000
    rope_scaling: RopeSettings | None = None
    rope_parameters: RopeSettings = RopeSettings()
    """Where transformers 5 saves the two keys above."""
    attention_bias: Literal[False] = False
    mlp_bias: Literal[False] = False
    use_sliding_window: Literal[False] = False
    tie_word_embeddings: bool = False


def blueprint(config_json: str, stored: Collection[str]) -> Blueprint:
    settings = LlamaSettings.model_validate_json(config_json)
    head_size = settings.head_dim or settings.hidden_size // settings.num_attention_heads
    attention = AttentionSpec(
        heads=settings.num_attention_heads,
        kv_heads=settings.num_key_value_heads or settings.num_attention_heads,
        head_size=head_size,
        scale=head_size**-0.5,
        positions=_rotary(settings),
        causal=True,
    )
    config = TransformerConfig(
        vocabulary=settings.vocab_size,
        width=settings.hidden_size,
        feed_forward=settings.intermediate_size,
        decoder=(attention,) * settings.num_hidden_layers,
        max_positions=settings.max_position_embeddings,
        norm="rms",
        norm_first=True,
        norm_epsilon=settings.rms_norm_eps,
        activation=ACTIVATIONS[settings.hidden_act],
        gated=True,
        bias=False,
        query_key_value_bias=settings.model_type == "qwen2",
        dropout=0,
        positions=None,
        tied_generator=settings.tie_word_embeddings and "lm_head.weight" not in stored,
        scale_embeddings=False,
    )
    return Blueprint(config=config, weights=_weights(config))


def _rotary(settings: LlamaSettings) -> Rotary:
    rope = settings.rope_scaling or settings.rope_parameters
    base = rope.rope_theta or settings.rope_theta
    trained = rope.original_max_position_embeddings or settings.max_position_embeddings
    match rope.rope_type:
        case "default":
            return Rotary(base)
        case "linear":
            return Rotary(base, rope.factor)
        case "llama3":
            turns = rope.low_freq_factor, rope.high_freq_factor
            return Rotary(base, rope.factor, "llama3", trained, turns)
        case "yarn":
            turns = rope.beta_slow, rope.beta_fast
            amplitude = rope.attention_factor or 1 + math.log(max(rope.factor, 1)) / 10
            return Rotary(base, rope.factor, "yarn", trained, turns, amplitude)


def _weights(config: TransformerConfig) -> dict[str, tuple[str, ...]]:
    modules = stack_modules("decoder", len(config.decoder), "model.layers", LAYER)
    modules |= {"embedding": ["model.embed_tokens"], "decoder.final_norm": ["model.norm"]}
    if not config.tied_generator:
        modules["generator"] = ["lm_head"]
    inputs = {ours: theirs for ours, theirs in modules.items() if ours.endswith("query_key_value")}
    return weights_of(modules, bias=False) | weights_of(inputs, bias=config.query_key_value_bias)
