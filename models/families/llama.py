"""Llama, and the decoders that descend from it: Qwen, Mistral, Gemma, Phi and SmolLM.

What differs in their configs is read by `LlamaSettings`, and the rest is a `LlamaLike`'s fields.
Any of them also serves as an encoder, which embeds or classifies.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from pydantic import AliasChoices, Field, PositiveFloat, PositiveInt, field_validator
from torch import Tensor

from attendant.core.errors import CheckpointError
from attendant.models.families.blueprint import (
    ACTIVATIONS,
    ActivationName,
    Blueprint,
    CheckpointHeader,
    split_weights,
    standardized,
    weights_of,
)
from attendant.models.families.rope import LayerType, RopeSettings
from attendant.models.transformer.config import AttentionSpec, Experts, HeadLayer, TransformerConfig
from attendant.runtime.bundle.encoder import EncoderTask

PROJECTIONS = [f"self_attn.{part}_proj" for part in "qkv"]
FEED_FORWARD = ("hidden", "gated", "output")
MLP = ("gate_proj", "up_proj", "down_proj")
HEAD = "lm_head.weight"


class LlamaSettings(CheckpointHeader):
    """The keys that matter of a `standardized` config. One with a default, some families lack."""

    vocab_size: PositiveInt
    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    num_hidden_layers: PositiveInt
    num_attention_heads: PositiveInt
    num_key_value_heads: PositiveInt
    head_dim: PositiveInt | None = None
    hidden_act: ActivationName = Field(
        validation_alias=AliasChoices("hidden_activation", "hidden_act")
    )
    rms_norm_eps: float
    tie_word_embeddings: bool
    attention_bias: Literal[False] = False
    mlp_bias: Literal[False] = False

    max_position_embeddings: PositiveInt
    rope_parameters: dict[LayerType, RopeSettings]
    no_rope_layers: list[bool] | None = None
    """Despite its name, true for the layers that do have rotary positions."""
    sliding_window: PositiveInt | None = None
    layer_types: list[LayerType] | None = None
    use_bidirectional_attention: bool | None = None
    is_causal: bool | None = None
    auto_map: dict[str, object] = Field(default_factory=dict)
    """The classes that the checkpoint's own code replaces."""
    query_pre_attn_scalar: PositiveFloat | None = None
    attn_logit_softcapping: PositiveFloat | None = None
    final_logit_softcapping: PositiveFloat | None = None

    num_local_experts: int = 0
    num_experts_per_tok: PositiveInt = 1
    moe_intermediate_size: PositiveInt | None = None
    norm_topk_prob: bool = True
    decoder_sparse_step: PositiveInt = 1
    mlp_only_layers: list[int] = Field(default_factory=list)

    @field_validator("rope_parameters", mode="before")
    @classmethod
    def _for_each_layer_type(cls, rope: dict[str, object]) -> object:
        if "full_attention" in rope:
            return {kind: rope[kind] for kind in ("full_attention", "sliding_attention")}
        return {"full_attention": rope, "sliding_attention": rope}

    def attention(self, layer: int) -> AttentionSpec:
        size = self.head_dim or self.hidden_size // self.num_attention_heads
        kind = self.layer_types[layer] if self.layer_types else "sliding_attention"
        rotary = self.rope_parameters[kind].rotary(self.max_position_embeddings)
        window = self.sliding_window if kind == "sliding_attention" else None
        if window and self.use_bidirectional_attention:
            window = window // 2 + 1
        elif window and self.is_causal is False:
            window += 1
        return AttentionSpec(
            heads=self.num_attention_heads,
            kv_heads=self.num_key_value_heads,
            head_size=size,
            scale=(self.query_pre_attn_scalar or size) ** -0.5,
            positions=None if self.no_rope_layers and not self.no_rope_layers[layer] else rotary,
            causal=not self.use_bidirectional_attention and self.is_causal is not False,
            window=window if window and window < self.context else None,
            softcap=self.attn_logit_softcapping,
        )

    @property
    def context(self) -> int:
        return self.rope_parameters["full_attention"].context(self.max_position_embeddings)

    @property
    def experts(self) -> Experts | None:
        if not self.num_local_experts:
            return None
        step = self.decoder_sparse_step
        return Experts(
            count=self.num_local_experts,
            per_token=self.num_experts_per_tok,
            feed_forward=self.moe_intermediate_size or self.intermediate_size,
            normalize=self.norm_topk_prob,
            layers=frozenset(range(step - 1, self.num_hidden_layers, step))
            - {*self.mlp_only_layers},
        )


@dataclass(frozen=True, kw_only=True)
class LlamaLike:
    query_key_value_bias: bool = False
    query_key_norm: bool = False
    is_gemma: bool = False
    """Gemma scales its embeddings, normalizes each sublayer's output, and stores gains less 1."""
    experts: str = "mlp"
    expert: Sequence[str] = MLP

    def decoder(self, config_json: str, stored: Mapping[str, Tensor]) -> Blueprint:
        settings = LlamaSettings.model_validate(standardized(config_json))
        is_tied = settings.tie_word_embeddings and HEAD not in _unprefixed(stored)
        config = replace(self._config(settings), decoder=_specs(settings), tied_generator=is_tied)
        head = {} if is_tied else {"generator.weight": (HEAD,)}
        return self._blueprint(config, "decoder", head)

    def encoder(self, config_json: str, task: EncoderTask) -> Blueprint | None:
        settings = LlamaSettings.model_validate(standardized(config_json))
        is_stated = settings.is_causal is not None or settings.use_bidirectional_attention
        if "AutoModel" in settings.auto_map and not is_stated:
            raise CheckpointError(
                "this checkpoint has its own code, which is never run and may let tokens attend "
                'both ways; if it does, add "is_causal": false to its config.json, and else true'
            )
        config = replace(self._config(settings), encoder=_specs(settings))
        if task == "embedding":
            return self._blueprint(config, "encoder", {})
        if task != "classification":
            return None
        labels = CheckpointHeader.model_validate_json(config_json).labels
        head = HeadLayer(config.width, len(labels), bias=False)
        score = {"head.0.linear.weight": ("score.weight",)}
        return self._blueprint(replace(config, head=(head,)), "encoder", score)

    def _config(self, settings: LlamaSettings) -> TransformerConfig:
        return TransformerConfig(
            vocabulary=settings.vocab_size,
            width=settings.hidden_size,
            feed_forward=settings.intermediate_size,
            experts=settings.experts,
            max_positions=settings.context,
            norm="rms",
            norm_first=True,
            output_norm=self.is_gemma,
            query_key_norm=self.query_key_norm,
            norm_epsilon=settings.rms_norm_eps,
            activation=ACTIVATIONS[settings.hidden_act],
            gated=True,
            bias=False,
            query_key_value_bias=self.query_key_value_bias,
            dropout=0,
            positions=None,
            scale_embeddings=self.is_gemma,
            logit_softcap=settings.final_logit_softcapping,
        )

    def _blueprint(
        self, config: TransformerConfig, stack: str, head: Mapping[str, tuple[str, ...]]
    ) -> Blueprint:
        weights = weights_of(
            {"embedding": ["embed_tokens"], f"{stack}.final_norm": ["norm"]}, bias=False
        )
        for index in range(len(getattr(config, stack))):
            for ours, theirs in self._layer(config, index).items():
                names = tuple(f"layers.{index}.{name}" for name in theirs)
                weights[f"{stack}.layers.{index}.{ours}"] = names
        adapt = partial(self._adapted, config)
        return Blueprint(
            config=config, weights={**weights, **head}, adapt=adapt, pooling="lasttoken"
        )

    def _layer(self, config: TransformerConfig, index: int) -> dict[str, tuple[str, ...]]:
        modules = {
            "self_attention.norm": ["input_layernorm"],
            "self_attention.output": ["self_attn.o_proj"],
            "feed_forward.norm": ["post_attention_layernorm"],
        }
        if self.query_key_norm:
            modules["self_attention.query_norm"] = ["self_attn.q_norm"]
            modules["self_attention.key_norm"] = ["self_attn.k_norm"]
        if self.is_gemma:
            modules["self_attention.output_norm"] = ["post_attention_layernorm"]
            modules["feed_forward.norm"] = ["pre_feedforward_layernorm"]
            modules["feed_forward.output_norm"] = ["post_feedforward_layernorm"]
        weights = weights_of(
            {"self_attention.query_key_value": PROJECTIONS}, bias=self.query_key_value_bias
        )
        if config.experts and index in config.experts.layers:
            weights["feed_forward.router"] = (f"{self.experts}.gate.weight",)
            modules |= {
                f"feed_forward.{ours}.{number}": [f"{self.experts}.experts.{number}.{theirs}"]
                for ours, theirs in zip(FEED_FORWARD, self.expert, strict=True)
                for number in range(config.experts.count)
            }
        else:
            pairs = zip(FEED_FORWARD, MLP, strict=True)
            modules |= {f"feed_forward.{ours}": [f"mlp.{theirs}"] for ours, theirs in pairs}
        return weights | weights_of(modules, bias=False)

    def _adapted(
        self, config: TransformerConfig, stored: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        # Phi fuses these matrices.
        widths = (config.decoder or config.encoder)[0].query_key_value_widths
        weights = split_weights(
            _unprefixed(stored), "self_attn.qkv_proj", dict(zip(PROJECTIONS, widths, strict=True))
        )
        weights = split_weights(
            weights, "gate_up_proj", dict.fromkeys(MLP[:2], config.feed_forward)
        )
        if self.is_gemma:
            weights |= {
                k: gain.float() + 1 for k, gain in weights.items() if k.endswith("norm.weight")
            }
        return weights


def _specs(settings: LlamaSettings) -> tuple[AttentionSpec, ...]:
    return tuple(map(settings.attention, range(settings.num_hidden_layers)))


def _unprefixed(stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """An embedder's names have no `model.`, and beside a vision tower they get a second prefix."""
    return {
        name.removeprefix("model.").removeprefix("language_model.").removeprefix("model."): weight
        for name, weight in stored.items()
    }


LLAMAS = {
    "llama": LlamaLike(),
    "mistral": LlamaLike(),
    "ministral": LlamaLike(),
    "mixtral": LlamaLike(experts="block_sparse_moe", expert=("w1", "w3", "w2")),
    "qwen2": LlamaLike(query_key_value_bias=True),
    "qwen3": LlamaLike(query_key_norm=True),
    "qwen3_moe": LlamaLike(query_key_norm=True),
    "gemma2": LlamaLike(is_gemma=True),
    "gemma3": LlamaLike(is_gemma=True, query_key_norm=True),
    "gemma3_text": LlamaLike(is_gemma=True, query_key_norm=True),
    "phi3": LlamaLike(),
    "smollm3": LlamaLike(),
}
