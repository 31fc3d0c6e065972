"""Image preprocessing: resize, crop and normalize, then cut into patches or map to a palette."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from attendant.runtime.bundle.media import Images, Palette, Size

Pixels = NDArray[np.uint8]
"""An RGB image of [height, width, 3], or a video of [frames, height, width, 3]."""
MAX_RESIZED_PIXELS = 2**22
"""Above this, as for a long strip, only the crop is resized. Its pixels may round differently."""


def fitted(image: Image.Image, images: Images) -> Pixels:
    """Resize and center-crop an RGB image to the size that the model was trained on."""
    width, height = _resized(image.size, images)
    crop = images.crop or (width, height)
    left, top = (width - crop[0]) // 2, (height - crop[1]) // 2
    across, down = (left, left + crop[0]), (top, top + crop[1])
    if width * height <= MAX_RESIZED_PIXELS:
        whole = image.resize((width, height), images.resample)
        return np.asarray(whole)[slice(*down), slice(*across)].copy()
    x0, x1 = (edge * image.width / width for edge in across)
    y0, y1 = (edge * image.height / height for edge in down)
    return np.asarray(image.resize(crop, images.resample, box=(x0, y0, x1, y1)))


def _resized(size: Size, images: Images) -> Size:
    """The size before the crop, rounded as transformers rounds it."""
    if not isinstance(images.resize, int):
        return images.resize
    short, long = sorted(size)
    wanted: float = images.resize
    if images.longest and long / short * wanted > images.longest:
        wanted = images.longest * short / long
    if round(wanted) != short:
        short, long = max(round(wanted), 1), int(wanted * long / short)
    return (short, long) if size[0] < size[1] else (long, short)


def channels(pixels: Pixels, images: Images) -> NDArray[np.float32]:
    """The pixels, normalized and channels first: [3, height, width], for each frame of a video."""
    values = pixels * np.array(images.scales, np.float32) + np.array(images.shifts, np.float32)
    return np.ascontiguousarray(np.moveaxis(values, -1, -3), np.float32)


def patches(pixels: Pixels, images: Images) -> NDArray[np.float32]:
    """A ViT's input, [tokens, values]: zeros for the class token, then the patches row by row."""
    size, depth = images.patch_size, images.patch_frames
    assert size is not None
    frames = channels(pixels.reshape(-1, *pixels.shape[-3:]), images)
    times, down, across = len(frames) // depth, frames.shape[2] // size, frames.shape[3] // size
    values = frames[: times * depth, :, : down * size, : across * size]
    cubes = values.reshape(times, depth, -1, down, size, across, size)
    ordered = cubes.transpose(0, 3, 5, 2, 1, 4, 6).reshape(times * down * across, -1)
    return np.pad(ordered, ((1, 0), (0, 0)))


def colour_tokens(pixels: Pixels, palette: Palette) -> list[int]:
    """The nearest colour of the palette for each pixel, row by row."""
    values = channels(pixels, palette.images).reshape(3, -1).T
    distances = np.square(values[:, None] - np.array(palette.colours)).sum(axis=-1)
    return list(map(int, distances.argmin(axis=1)))


def painted(tokens: Sequence[int], palette: Palette) -> Pixels:
    """The picture whose pixels have these tokens' colours."""
    values = (
        np.array(palette.colours)[list(tokens)] - palette.images.shifts
    ) / palette.images.scales
    return np.asarray(values.round().clip(0, 255), np.uint8).reshape(-1, palette.size[0], 3)
