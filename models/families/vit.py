"""ViT and ViViT: encoders whose tokens are the patches of an image, or the tubelets of a video.

The class token is fed as a patch of zeros. Its embedding, and the bias of the patch projection,
are folded into the position embeddings.
"""

from collections.abc import Mapping
from functools import partial
from typing import Literal, Self

import torch
from pydantic import PositiveInt, model_validator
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

PROJECTION = "embeddings.patch_embeddings.projection"
POSITIONS = "embeddings.position_embeddings"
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


class VivitSettings(VitSettings):
    hidden_act: ActivationName = "gelu_fast"
    layer_norm_eps: float = 1e-6
    num_frames: PositiveInt = 32
    tubelet_size: tuple[PositiveInt, PositiveInt, PositiveInt] = (2, 16, 16)

    @model_validator(mode="after")
    def _tubelets_are_square(self) -> Self:
        if self.tubelet_size[1] != self.tubelet_size[2]:
            raise ValueError("a tubelet's height and width differ, which is unsupported")
        return self


def vit(config_json: str, task: EncoderTask) -> Blueprint:
    if task != "image-classification":
        raise CheckpointError("a ViT is served as a classifier of images, and this one has no head")
    settings = VitSettings.model_validate_json(config_json)
    return _blueprint(settings, settings.patch_size)


def vivit(config_json: str, task: EncoderTask) -> Blueprint:
    if task != "video-classification":
        raise CheckpointError(
            "a ViViT is served as a classifier of videos, and this one has no head"
        )
    settings = VivitSettings.model_validate_json(config_json)
    depth, side, _ = settings.tubelet_size
    return _blueprint(settings, side, depth, settings.num_frames)


def _blueprint(settings: VitSettings, side: int, depth: int = 1, frames: int = 1) -> Blueprint:
    """A patch is `side` pixels high and wide, and spans `depth` of the `frames`."""
    attention = AttentionSpec.multi_head(settings.hidden_size, settings.num_attention_heads)
    config = TransformerConfig(
        vocabulary=0,
        input_features=settings.num_channels * depth * side**2,
        patch_size=side,
        patch_frames=depth,
        width=settings.hidden_size,
        feed_forward=settings.intermediate_size,
        encoder=(attention,) * settings.num_hidden_layers,
        max_positions=1 + frames // depth * (settings.image_size // side) ** 2,
        head=(HeadLayer(settings.hidden_size, len(settings.labels)),),
        norm_first=True,
        norm_epsilon=settings.layer_norm_eps,
        activation=ACTIVATIONS[settings.hidden_act],
        positions="learned",
    )
    modules = stack_modules("encoder", settings.num_hidden_layers, "encoder.layer", LAYER)
    modules |= {"encoder.final_norm": ["layernorm"], "head.0.linear": ["classifier"]}
    weights = weights_of(modules, bias=True) | {
        "feature_projection.weight": (f"{PROJECTION}.weight",),
        "encoder.positions.weight": (POSITIONS,),
    }
    return Blueprint(
        config=config, weights=weights, adapt=partial(_adapted, f"{settings.model_type}.")
    )


def _adapted(prefix: str, stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    stored = {name.removeprefix(prefix): weight for name, weight in stored.items()}
    try:
        positions, first = stored[POSITIONS][0].float(), stored["embeddings.cls_token"][0]
        projection, bias = stored[f"{PROJECTION}.weight"], stored[f"{PROJECTION}.bias"]
    except KeyError as lacking:
        raise CheckpointError(f"the checkpoint lacks the weight {lacking.args[0]}") from None
    return {
        **stored,
        POSITIONS: torch.cat([positions[:1] + first, positions[1:] + bias]),
        f"{PROJECTION}.weight": projection.flatten(1),
    }
