"""ModernBERT: a pre-norm encoder with rotary positions, in which most layers see a window."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Literal

from pydantic import PositiveInt
from torch import Tensor

from attendant.models.families.blueprint import (
    ACTIVATIONS,
    ActivationName,
    Blueprint,
    CheckpointHeader,
    split_weights,
    stack_modules,
    standardized,
    weights_of,
    with_tied,
)
from attendant.models.families.rope import LayerType, RopeSettings
from attendant.models.transformer.config import AttentionSpec, HeadLayer, TransformerConfig
from attendant.runtime.bundle.encoder import EncoderTask

EMBEDDING = "embeddings.tok_embeddings"
LAYER = {
    "self_attention.norm": ["attn_norm"],
    "self_attention.query_key_value": ["attn.Wqkv"],
    "self_attention.output": ["attn.Wo"],
    "feed_forward.norm": ["mlp_norm"],
    "feed_forward.hidden": ["mlp.hidden"],
    "feed_forward.gated": ["mlp.gated"],
    "feed_forward.output": ["mlp.Wo"],
}


class ModernBertSettings(CheckpointHeader):
    """The keys that matter of a `standardized` config."""

    vocab_size: PositiveInt
    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    num_attention_heads: PositiveInt
    hidden_activation: ActivationName
    max_position_embeddings: PositiveInt
    norm_eps: float
    layer_types: list[LayerType]
    local_attention: PositiveInt
    rope_parameters: dict[LayerType, RopeSettings]
    norm_bias: Literal[False]
    attention_bias: Literal[False]
    mlp_bias: Literal[False]
    decoder_bias: bool
    classifier_bias: bool
    classifier_activation: ActivationName
    classifier_pooling: Literal["cls", "mean"]

    def attention(self, kind: LayerType) -> AttentionSpec:
        return replace(
            AttentionSpec.multi_head(self.hidden_size, self.num_attention_heads),
            positions=self.rope_parameters[kind].rotary(self.max_position_embeddings),
            window=self.local_attention // 2 + 1 if kind == "sliding_attention" else None,
        )

    def head(self, task: EncoderTask) -> dict[str, HeadLayer]:
        width, activation = self.hidden_size, ACTIVATIONS[self.classifier_activation]
        first = {"head.dense": HeadLayer(width, width, activation, True, self.classifier_bias)}
        if task == "fill-mask":
            return first | {"decoder": HeadLayer(width, self.vocab_size, bias=self.decoder_bias)}
        outputs = 2 if task == "answer" else len(self.labels)
        return {} if task == "embedding" else first | {"classifier": HeadLayer(width, outputs)}


def blueprint(config_json: str, task: EncoderTask) -> Blueprint:
    settings = ModernBertSettings.model_validate(standardized(config_json))
    head = settings.head(task)
    config = TransformerConfig(
        vocabulary=settings.vocab_size,
        width=settings.hidden_size,
        feed_forward=settings.intermediate_size,
        encoder=tuple(map(settings.attention, settings.layer_types)),
        head=tuple(head.values()),
        max_positions=settings.max_position_embeddings,
        positions=None,
        norm_first=True,
        embedding_norm=True,
        first_layer_norm=False,
        norm_epsilon=settings.norm_eps,
        activation=ACTIVATIONS[settings.hidden_activation],
        gated=True,
        bias=False,
        scale_embeddings=False,
    )
    modules = stack_modules("encoder", len(config.encoder), "layers", LAYER)
    del modules["encoder.layers.0.self_attention.norm"]
    modules["embedding"] = [EMBEDDING]
    modules["encoder.embedding_norm"] = ["embeddings.norm"]
    modules["encoder.final_norm"] = ["final_norm"]
    if head:
        modules["head.0.norm"] = ["head.norm"]
    weights = weights_of(modules, bias=False)
    for index, (name, layer) in enumerate(head.items()):
        weights |= weights_of({f"head.{index}.linear": [name]}, bias=layer.bias)
    adapt = partial(_adapted, config.feed_forward)
    return Blueprint(
        config=config, weights=weights, adapt=adapt, pooling=settings.classifier_pooling
    )


def _adapted(inner_width: int, stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    weights = {name.removeprefix("model."): weight for name, weight in stored.items()}
    weights = with_tied(weights, f"{EMBEDDING}.weight", "decoder.weight")
    return split_weights(weights, "Wi", {"hidden": inner_width, "gated": inner_width})
