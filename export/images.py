"""Converts a checkpoint's image processor to run without transformers, and makes sample images."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from PIL import Image

from attendant.core.errors import ExportError
from attendant.export.reference import loading
from attendant.runtime.bundle.media import Images, Size

IMAGE_SIZES = ((320, 240), (131, 301), (64, 64))
WHOLE_FROM = 384
"""ConvNeXt's processor crops only below this size."""


def load_processor(folder: Path) -> Any:
    with loading(folder):
        return transformers.AutoImageProcessor.from_pretrained(
            folder, backend="pil", trust_remote_code=False
        )


def load_video_processor(folder: Path) -> Any:
    """ViViT's processor of frames. That of whole videos has its settings, but needs torchvision."""
    with loading(folder):
        own = folder / "video_preprocessor_config.json"
        file = own if own.exists() else folder / "preprocessor_config.json"
        return transformers.VivitImageProcessor(**json.loads(file.read_bytes()))


def images_of(processor: Any, *, any_size: bool = False) -> Images:
    """Read how a processor resizes, crops and normalizes. Verification refuses any other step."""

    def setting(name: str) -> Any:
        return getattr(processor, name, None)

    resize = _size(setting("size")) if setting("do_resize") else None
    crop = _size(setting("crop_size")) if setting("do_center_crop") else resize
    if isinstance(resize, int) and setting("crop_pct"):
        crop = (resize, resize)
        resize = int(resize / setting("crop_pct")) if resize < WHOLE_FROM else crop
    longest = setting("size").get("longest_edge") if resize else None
    is_fixed = resize and isinstance(crop, tuple) and _fits(crop, resize) and not longest
    if resize is None or not (is_fixed or (any_size and longest)):
        raise ExportError(
            f"{type(processor).__name__} does not resize and crop every image to one size, "
            "which is all that a bundle can do"
        )
    rescale = setting("rescale_factor") if setting("do_rescale") else 1
    offset = 1 if setting("offset") else 0  # ViViT's takes that off after it rescales.
    means, spreads = (
        _channels(setting(name) if setting("do_normalize") else default)
        for name, default in (("image_mean", 0), ("image_std", 1))
    )
    return Images(
        resize=resize,
        resample=int(setting("resample")),
        longest=longest,
        crop=crop if isinstance(crop, tuple) else None,
        scales=tuple(rescale / spread for spread in spreads),
        shifts=tuple(
            -(mean + offset) / spread for mean, spread in zip(means, spreads, strict=True)
        ),
    )


def _size(size: Any) -> Size | int | None:
    if size and size.get("height") and size.get("width"):
        return size["width"], size["height"]
    return size.get("shortest_edge") if size else None


def _fits(crop: Size, resize: Size | int) -> bool:
    room = (resize, resize) if isinstance(resize, int) else resize
    return crop[0] <= room[0] and crop[1] <= room[1]


def _channels(values: Any) -> list[float]:
    return list(values) if isinstance(values, list | tuple) else [values] * 3


def sample_images(seed: int = 0) -> list[Image.Image]:
    """Random images in which, as in a photograph, coarse detail is stronger than fine."""
    chance, images = np.random.default_rng(seed), []
    for size in IMAGE_SIZES:
        layers = (
            Image.fromarray(chance.integers(0, 256, (cells, cells, 3), np.uint8)).resize(size)
            for cells in (3, 3, 7, 19, 61)
        )
        mixed = np.mean([np.asarray(layer) for layer in layers], axis=0)
        images.append(Image.fromarray(((mixed - 128) * 2 + 128).clip(0, 255).astype(np.uint8)))
    return images
