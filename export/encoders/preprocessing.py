"""Converts a checkpoint's tokenizer or image processor to run without transformers."""

import json
from typing import Any

from attendant.core.errors import ExportError
from attendant.export.reference import unpadded
from attendant.export.sentencepiece_model import NEVER
from attendant.runtime.bundle.encoder import Images, Size

WHOLE_FROM = 384
"""ConvNeXt's processor crops only below this size."""


def tokenizer_json(
    tokenizer: Any, *, reads_mask: bool, lower_case: bool, has_segments: bool
) -> str:
    definition = json.loads(unpadded(tokenizer.backend_tokenizer).to_str())
    for added in definition["added_tokens"]:
        if added["special"] and definition["model"]["type"] == "Unigram":
            # It lists `</s>` as a piece too, and would find that in a text.
            for piece in definition["model"]["vocab"][added["id"] : added["id"] + 1]:
                piece[1] = NEVER
        if reads_mask and added["id"] == tokenizer.mask_token_id:
            added["special"] = False
    if lower_case:
        steps = [{"type": "Lowercase"}, *filter(None, [definition["normalizer"]])]
        definition["normalizer"] = {"type": "Sequence", "normalizers": steps}
    if not has_segments:
        _one_segment(definition["post_processor"])
    return json.dumps(definition, ensure_ascii=False)


def images_of(processor: Any, patch_size: int | None) -> Images:
    """Read how a processor resizes, crops and normalizes. Verification refuses any other step."""

    def setting(name: str) -> Any:
        return getattr(processor, name, None)

    resize = _size(setting("size")) if setting("do_resize") else None
    crop = _size(setting("crop_size")) if setting("do_center_crop") else resize
    if isinstance(resize, int) and setting("crop_pct"):
        crop = (resize, resize)
        resize = int(resize / setting("crop_pct")) if resize < WHOLE_FROM else crop
    if resize is None or not isinstance(crop, tuple) or not _fits(crop, resize):
        raise ExportError(
            f"{type(processor).__name__} does not resize and crop every image to one size, "
            "which is all that a bundle can do"
        )
    rescale = setting("rescale_factor") if setting("do_rescale") else 1
    means, spreads = (
        _channels(setting(name) if setting("do_normalize") else default)
        for name, default in (("image_mean", 0), ("image_std", 1))
    )
    return Images(
        resize=resize,
        resample=int(setting("resample")),
        crop=crop,
        scales=tuple(rescale / spread for spread in spreads),
        shifts=tuple(-mean / spread for mean, spread in zip(means, spreads, strict=True)),
        patch_size=patch_size,
    )


def _one_segment(part: Any) -> None:
    """Set every token type in a post-processor to 0, for a model that has only one type."""
    if isinstance(part, dict) and "type_id" in part:
        part["type_id"] = 0
    elif isinstance(part, dict | list):
        for inner in part.values() if isinstance(part, dict) else part:
            _one_segment(inner)


def _size(size: Any) -> Size | int | None:
    if size and size.get("height") and size.get("width"):
        return size["width"], size["height"]
    return size.get("shortest_edge") if size and not size.get("longest_edge") else None


def _fits(crop: Size, resize: Size | int) -> bool:
    room = (resize, resize) if isinstance(resize, int) else resize
    return crop[0] <= room[0] and crop[1] <= room[1]


def _channels(values: Any) -> list[float]:
    return list(values) if isinstance(values, list | tuple) else [values] * 3
