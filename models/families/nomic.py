"""Nomic's embedders: BERT with rotary positions, a gated feed-forward network and no biases."""

from dataclasses import replace
from typing import Literal, Self

from pydantic import BaseModel, Field, PositiveInt, model_validator

from attendant.models.families.blueprint import (
    Blueprint,
    stack_modules,
    standardized,
    weights_of,
)
from attendant.models.families.rope import RopeSettings
from attendant.models.transformer.config import AttentionSpec, TransformerConfig
from attendant.runtime.bundle.encoder import EncoderTask

NORMS = {"self_attention.norm": ["norm1"], "feed_forward.norm": ["norm2"]}
LINEARS = {
    "self_attention.query_key_value": ["attn.Wqkv"],
    "self_attention.output": ["attn.out_proj"],
    "feed_forward.hidden": ["mlp.fc12"],
    "feed_forward.gated": ["mlp.fc11"],
    "feed_forward.output": ["mlp.fc2"],
}
TABLES = {
    "embedding": ["embeddings.word_embeddings"],
    "segments": ["embeddings.token_type_embeddings"],
}


class NomicSettings(BaseModel):
    """The keys that matter of a `standardized` config.

    Nomic's own code reads those from `n_head` on, and transformers does not. Where they differ,
    a bundle would pass verification and still be wrong.
    """

    vocab_size: PositiveInt
    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    num_hidden_layers: PositiveInt
    num_attention_heads: PositiveInt
    hidden_act: Literal["silu"]
    max_position_embeddings: PositiveInt
    type_vocab_size: PositiveInt
    layer_norm_eps: float
    rope_parameters: RopeSettings

    n_head: int | None = None
    n_layer: int | None = None
    rotary_emb_base: float | None = None
    rotary_emb_fraction: float = Field(1, ge=1, le=1)
    rotary_emb_interleaved: Literal[False] = False
    activation_function: Literal["swiglu"] = "swiglu"
    prenorm: Literal[False] = False
    qkv_proj_bias: Literal[False] = False
    mlp_fc1_bias: Literal[False] = False
    moe_every_n_layers: Literal[0] = 0

    @model_validator(mode="after")
    def _both_read_the_same(self) -> Self:
        for own, usual, value in (
            ("n_head", "num_attention_heads", self.num_attention_heads),
            ("n_layer", "num_hidden_layers", self.num_hidden_layers),
            ("rotary_emb_base", "rope_theta", self.rope_parameters.rope_theta),
        ):
            if getattr(self, own) not in (None, value):
                raise ValueError(f"transformers does not read {own}; set {usual} to the same")
        return self


def blueprint(config_json: str, task: EncoderTask) -> Blueprint | None:
    if task != "embedding":
        return None
    settings = NomicSettings.model_validate(standardized(config_json))
    attention = replace(
        AttentionSpec.multi_head(settings.hidden_size, settings.num_attention_heads),
        positions=settings.rope_parameters.rotary(settings.max_position_embeddings),
    )
    depth = settings.num_hidden_layers
    config = TransformerConfig(
        vocabulary=settings.vocab_size,
        width=settings.hidden_size,
        feed_forward=settings.intermediate_size,
        encoder=(attention,) * depth,
        max_positions=settings.max_position_embeddings,
        positions=None,
        segments=settings.type_vocab_size,
        embedding_norm=True,
        norm_epsilon=settings.layer_norm_eps,
        activation="silu",
        gated=True,
        bias=False,
        norm_bias=True,
        scale_embeddings=False,
    )
    norms = stack_modules("encoder", depth, "encoder.layers", NORMS)
    norms["encoder.embedding_norm"] = ["emb_ln"]
    linears = stack_modules("encoder", depth, "encoder.layers", LINEARS)
    weights = weights_of(norms, bias=True) | weights_of(linears | TABLES, bias=False)
    return Blueprint(config=config, weights=weights)
