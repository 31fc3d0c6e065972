"""DETR, which is traced from transformers, and so needs no blueprint.

Its checkpoints name a ResNet of timm as their backbone. That is loaded into transformers' own
ResNet, which computes the same, so that timm and torchvision need not be installed.
"""

import json
import re
from pathlib import Path
from typing import Any

import transformers

from attendant.core.errors import CheckpointError
from attendant.models.weights import read_weights

BACKBONE = "model.backbone.conv_encoder.model."
BASIC = {"layer_type": "basic", "hidden_sizes": [64, 128, 256, 512]}
RESNETS: dict[str, dict[str, Any]] = {
    "resnet18": {"depths": [2, 2, 2, 2], **BASIC},
    "resnet34": {"depths": [3, 4, 6, 3], **BASIC},
    "resnet50": {"depths": [3, 4, 6, 3]},
    "resnet101": {"depths": [3, 4, 23, 3]},
}
STEM = {"conv1": "embedder.embedder.convolution", "bn1": "embedder.embedder.normalization"}
BLOCK = {
    "downsample.0": "shortcut.convolution",
    "downsample.1": "shortcut.normalization",
    **{f"conv{n + 1}": f"layer.{n}.convolution" for n in range(3)},
    **{f"bn{n + 1}": f"layer.{n}.normalization" for n in range(3)},
}


def load_detr(folder: Path, **options: object) -> tuple[Any, dict[str, Any]]:
    """The model, and transformers' report on its weights."""
    settings, weights = json.loads((folder / "config.json").read_bytes()), read_weights(folder)
    backbone = settings.get("backbone_config") or {"backbone": settings.get("backbone")}
    is_timm = backbone.get("model_type", "timm_backbone") == "timm_backbone"
    if is_timm:
        if (name := backbone.get("backbone") or "resnet50") not in RESNETS:
            raise CheckpointError(f"the backbone {name!r} is not one of {', '.join(RESNETS)}")
        own = {"model_type": "resnet", "out_features": ["stage4"], **RESNETS[name]}
        settings = {k: v for k, v in settings.items() if "backbone" not in k}
        settings["backbone_config"] = own
        weights = {_renamed(name): weight for name, weight in weights.items()}
    load: Any = transformers.DetrForObjectDetection.from_pretrained
    model, report = load(
        None, config=transformers.DetrConfig(**settings), state_dict=weights, **options
    )
    if is_timm and settings.get("dilation"):
        _dilate(model.model.backbone.model.encoder.stages[-1].layers)
    return model, report


def _renamed(name: str) -> str:
    if found := re.fullmatch(rf"{re.escape(BACKBONE)}(?:layer(\d)\.(\d+)\.)?(.+)\.(\w+)", name):
        stage, block, module, part = found.groups()
        if stage is None:
            return f"{BACKBONE}{STEM[module]}.{part}"
        return f"{BACKBONE}encoder.stages.{int(stage) - 1}.layers.{block}.{BLOCK[module]}.{part}"
    return name


def _dilate(blocks: Any) -> None:
    """Keep the resolution in a ResNet's last stage, as the checkpoints named dc5 do."""
    for convolution in (each for each in blocks.modules() if hasattr(each, "dilation")):
        if convolution.stride == (1, 1) and convolution.kernel_size == (3, 3):
            convolution.dilation = convolution.padding = (2, 2)
        convolution.stride = (1, 1)
