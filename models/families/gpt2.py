"""GPT-2 and DistilGPT-2, and ImageGPT, whose tokens are the colours of a picture's pixels."""

from collections.abc import Collection
from dataclasses import replace
from typing import Literal

from pydantic import BaseModel, PositiveInt

from attendant.models.families.blueprint import (
    ACTIVATIONS,
    ActivationName,
    Blueprint,
    stack_modules,
    weights_of,
)
from attendant.models.transformer.config import AttentionSpec, TransformerConfig

NORMS = {"self_attention.norm": ["ln_1"], "feed_forward.norm": ["ln_2"]}
LINEARS = {
    "self_attention.query_key_value": ["attn.c_attn"],
    "self_attention.output": ["attn.c_proj"],
    "feed_forward.hidden": ["mlp.c_fc"],
    "feed_forward.output": ["mlp.c_proj"],
}


class Gpt2Settings(BaseModel):
    """The keys of `config.json` that matter, with the defaults that transformers gives them."""

    vocab_size: PositiveInt = 50257
    n_embd: PositiveInt = 768
    n_inner: PositiveInt | None = None
    n_head: PositiveInt = 12
    n_layer: PositiveInt = 12
    n_positions: PositiveInt = 1024
    activation_function: ActivationName = "gelu_new"
    layer_norm_epsilon: float = 1e-5
    resid_pdrop: float = 0.1
    scale_attn_weights: bool = True
    scale_attn_by_inverse_layer_idx: Literal[False] = False
    add_cross_attention: Literal[False] = False


class ImageGptSettings(Gpt2Settings):
    vocab_size: PositiveInt = 513
    n_embd: PositiveInt = 512
    n_head: PositiveInt = 8
    n_layer: PositiveInt = 24
    activation_function: ActivationName = "quick_gelu"


def gpt2(config_json: str, stored: Collection[str]) -> Blueprint:
    return _blueprint(_config(Gpt2Settings.model_validate_json(config_json), stored), stored)


def imagegpt(config_json: str, stored: Collection[str]) -> Blueprint:
    """Its last token starts a picture. It is never predicted, so only its length ends one."""
    settings = ImageGptSettings.model_validate_json(config_json)
    start = settings.vocab_size - 1
    config = replace(
        _config(settings, stored), norm="rms", generator_outputs=start, tied_generator=False
    )
    return replace(_blueprint(config, stored), start_tokens=(start,), end_token=start)


def _config(settings: Gpt2Settings, stored: Collection[str]) -> TransformerConfig:
    attention = AttentionSpec.multi_head(settings.n_embd, settings.n_head, causal=True)
    if not settings.scale_attn_weights:
        attention = replace(attention, scale=1.0)
    return TransformerConfig(
        vocabulary=settings.vocab_size,
        width=settings.n_embd,
        feed_forward=settings.n_inner or 4 * settings.n_embd,
        decoder=(attention,) * settings.n_layer,
        max_positions=settings.n_positions,
        norm_first=True,
        norm_epsilon=settings.layer_norm_epsilon,
        activation=ACTIVATIONS[settings.activation_function],
        dropout=settings.resid_pdrop,
        positions="learned",
        tied_generator="lm_head.weight" not in stored,
        scale_embeddings=False,
    )


def _blueprint(config: TransformerConfig, stored: Collection[str]) -> Blueprint:
    body = "" if "wte.weight" in stored else "transformer."
    norms, linears = (
        stack_modules("decoder", len(config.decoder), f"{body}h", each) for each in (NORMS, LINEARS)
    )
    norms["decoder.final_norm"] = [f"{body}ln_f"]
    tables = {"embedding": [f"{body}wte"], "decoder.positions": [f"{body}wpe"]}
    weights = weights_of(tables, bias=False) | weights_of(linears, bias=True)
    weights |= weights_of(norms, bias=config.norm == "layer")
    if not config.tied_generator:
        weights["generator.weight"] = ("lm_head.weight",)
    transposed = {f"{ours}.weight" for ours in linears}
    return Blueprint(config=config, weights=weights, transposed=transposed)
