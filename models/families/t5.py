"""T5, and its gated variants T5 v1.1, Flan-T5 and MADLAD-400. Its encoder alone also embeds."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from pydantic import BaseModel, PositiveInt
from torch import Tensor

from attendant.models.families.blueprint import Blueprint, stack_modules, weights_of, with_tied
from attendant.models.families.embeddings import ENCODER, SHARED, find_embeddings
from attendant.models.transformer.config import (
    Activation,
    AttentionSpec,
    RelativePositions,
    TransformerConfig,
)
from attendant.runtime.bundle.encoder import EncoderTask

ACTIVATIONS: dict[str, Activation] = {
    "relu": "relu",
    "gelu": "gelu",
    "gated-relu": "relu",
    "gated-gelu": "gelu_tanh",
    "gated-silu": "silu",
}


class TaskParams(BaseModel):
    prefix: str = ""


class T5Settings(BaseModel):
    """The keys of `config.json` that matter, with the defaults that transformers gives them."""

    vocab_size: PositiveInt = 32128
    d_model: PositiveInt = 512
    d_kv: PositiveInt = 64
    d_ff: PositiveInt = 2048
    num_heads: PositiveInt = 8
    num_layers: PositiveInt = 6
    num_decoder_layers: PositiveInt | None = None
    n_positions: PositiveInt = 512
    relative_attention_num_buckets: PositiveInt = 32
    relative_attention_max_distance: PositiveInt = 128
    layer_norm_epsilon: float = 1e-6
    dropout_rate: float = 0.1
    feed_forward_proj: Literal["relu", "gelu", "gated-relu", "gated-gelu", "gated-silu"] = "relu"
    tie_word_embeddings: bool = True
    scale_decoder_outputs: bool | None = None
    decoder_start_token_id: int = 0
    eos_token_id: int = 1
    task_specific_params: dict[str, TaskParams] | None = None


def _config(settings: T5Settings) -> TransformerConfig:
    # transformers 5 saves every T5 as tied, and keeps the scaling in a key of its own.
    scale_output = settings.scale_decoder_outputs
    attention = AttentionSpec(
        heads=settings.num_heads,
        kv_heads=settings.num_heads,
        head_size=settings.d_kv,
        scale=1.0,
        positions=RelativePositions(
            settings.relative_attention_num_buckets, settings.relative_attention_max_distance
        ),
    )
    causal = replace(attention, causal=True)
    return TransformerConfig(
        vocabulary=settings.vocab_size,
        width=settings.d_model,
        feed_forward=settings.d_ff,
        encoder=(attention,) * settings.num_layers,
        decoder=(causal,) * (settings.num_decoder_layers or settings.num_layers),
        max_positions=settings.n_positions,
        norm="rms",
        norm_first=True,
        norm_epsilon=settings.layer_norm_epsilon,
        activation=ACTIVATIONS[settings.feed_forward_proj],
        gated=settings.feed_forward_proj.startswith("gated-"),
        bias=False,
        dropout=settings.dropout_rate,
        positions=None,
        scale_embeddings=False,
        scale_output=settings.tie_word_embeddings if scale_output is None else scale_output,
    )


def encoder(config_json: str, task: EncoderTask) -> Blueprint | None:
    if task != "embedding":
        return None
    config = replace(_config(T5Settings.model_validate_json(config_json)), decoder=())
    return Blueprint(
        config=config,
        weights={"embedding.weight": (ENCODER,), **_weights(config)},
        adapt=lambda stored: with_tied(stored, ENCODER, SHARED),
    )


def blueprint(config_json: str, stored: Mapping[str, Tensor]) -> Blueprint:
    settings = T5Settings.model_validate_json(config_json)
    config, embeddings = _config(settings), find_embeddings(stored)
    return Blueprint(
        config=embeddings.configure(config),
        weights=embeddings.weights | _weights(config),
        start_tokens=(settings.decoder_start_token_id,),
        end_token=settings.eos_token_id,
        prompts={
            f"{pair[1]}-{pair[2]}": task.prefix
            for name, task in (settings.task_specific_params or {}).items()
            if (pair := re.fullmatch(r"translation_([a-z]{2,3})_to_([a-z]{2,3})", name))
        },
    )


def _weights(config: TransformerConfig) -> dict[str, tuple[str, ...]]:
    names: dict[str, list[str]] = {}
    for stack in ("encoder", "decoder") if config.decoder else ("encoder",):
        layer = _layer(config, is_decoder=stack == "decoder")
        names |= stack_modules(stack, len(getattr(config, stack)), f"{stack}.block", layer)
        names[f"{stack}.final_norm"] = [f"{stack}.final_layer_norm"]
        names[f"{stack}.relative_bias.table"] = [
            f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias"
        ]
    return weights_of(names, bias=False)


def _layer(config: TransformerConfig, *, is_decoder: bool) -> dict[str, list[str]]:
    last = 2 if is_decoder else 1
    names = {
        "self_attention.norm": ["0.layer_norm"],
        "self_attention.query_key_value": [f"0.SelfAttention.{part}" for part in "qkv"],
        "self_attention.output": ["0.SelfAttention.o"],
        "feed_forward.norm": [f"{last}.layer_norm"],
        "feed_forward.hidden": [f"{last}.DenseReluDense.{'wi_0' if config.gated else 'wi'}"],
        "feed_forward.output": [f"{last}.DenseReluDense.wo"],
    }
    if config.gated:
        names["feed_forward.gated"] = [f"{last}.DenseReluDense.wi_1"]
    if is_decoder:
        names |= {
            "cross_attention.norm": ["1.layer_norm"],
            "cross_attention.query": ["1.EncDecAttention.q"],
            "cross_attention.key_value": [f"1.EncDecAttention.{part}" for part in "kv"],
            "cross_attention.output": ["1.EncDecAttention.o"],
        }
    return {ours: [f"layer.{name}" for name in theirs] for ours, theirs in names.items()}
