"""The Vision Transformer: an encoder whose tokens are the patches of an image.

The class token is fed as a patch of zeros. Its embedding, and the bias of the patch projection,
are folded into the position embeddings.
"""

from collections.abc import Mapping
from typing import Literal

import torch
from pydantic import PositiveInt
from torch import Tensor

from attendant.core.errors import CheckpointError
from attendant.models.families.blueprint import (
    ACTIVATIONS,
    ActivationName,
    Blueprint,
    CheckpointHeader,
    stack_modules,
    weights_of,
)
from attendant.models.transformer.config import AttentionSpec, HeadLayer, TransformerConfig
from attendant.runtime.bundle.encoder import EncoderTask

PROJECTION = "vit.embeddings.patch_embeddings.projection"
POSITIONS = "vit.embeddings.position_embeddings"
LAYER = {
    "self_attention.norm": ["layernorm_before"],
    "self_attention.query_key_value": [
        f"attention.attention.{part}" for part in ("query", "key", "value")
    ],
    "self_attention.output": ["attention.output.dense"],
    "feed_forward.norm": ["layernorm_after"],
    "feed_forward.hidden": ["intermediate.dense"],
    "feed_forward.output": ["output.dense"],
}


class VitSettings(CheckpointHeader):
    """The keys of `config.json` that matter, with the defaults that transformers gives them."""

    hidden_size: PositiveInt = 768
    intermediate_size: PositiveInt = 3072
    num_hidden_layers: PositiveInt = 12
    num_attention_heads: PositiveInt = 12
    hidden_act: ActivationName = "gelu"
    layer_norm_eps: float = 1e-12
    image_size: PositiveInt = 224
    patch_size: PositiveInt = 16
    num_channels: Literal[3] = 3
    qkv_bias: Literal[True] = True


def blueprint(config_json: str, task: EncoderTask) -> Blueprint:
    if task != "image-classification":
        raise CheckpointError("a ViT is served as a classifier of images, and this one has no head")
    settings = VitSettings.model_validate_json(config_json)
    attention = AttentionSpec.multi_head(settings.hidden_size, settings.num_attention_heads)
    config = TransformerConfig(
        vocabulary=0,
        input_features=settings.num_channels * settings.patch_size**2,
        patch_size=settings.patch_size,
        width=settings.hidden_size,
        feed_forward=settings.intermediate_size,
        encoder=(attention,) * settings.num_hidden_layers,
        max_positions=1 + (settings.image_size // settings.patch_size) ** 2,
        head=(HeadLayer(settings.hidden_size, len(settings.labels)),),
        norm_first=True,
        norm_epsilon=settings.layer_norm_eps,
        activation=ACTIVATIONS[settings.hidden_act],
        positions="learned",
    )
    modules = stack_modules("encoder", settings.num_hidden_layers, "vit.encoder.layer", LAYER)
    modules |= {"encoder.final_norm": ["vit.layernorm"], "head.0.linear": ["classifier"]}
    weights = weights_of(modules, bias=True) | {
        "feature_projection.weight": (f"{PROJECTION}.weight",),
        "encoder.positions.weight": (POSITIONS,),
    }
    return Blueprint(config=config, weights=weights, adapt=_adapted)


def _adapted(stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    try:
        positions, first = stored[POSITIONS][0].float(), stored["vit.embeddings.cls_token"][0]
        projection, bias = stored[f"{PROJECTION}.weight"], stored[f"{PROJECTION}.bias"]
    except KeyError as lacking:
        raise CheckpointError(f"the checkpoint lacks the weight {lacking.args[0]}") from None
    return {
        **stored,
        POSITIONS: torch.cat([positions[:1] + first, positions[1:] + bias]),
        f"{PROJECTION}.weight": projection.flatten(1),
    }
