"""Prepare an image as its model was trained to see it."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from attendant.runtime.bundle.encoder import Images

Pixels = NDArray[np.uint8]
"""[height, width, 3]"""
MOST_RESIZED = 2**22
"""Past so many pixels, as for a long strip, only the crop is computed. That rounds otherwise."""


def fitted(image: Image.Image, images: Images) -> Pixels:
    """Resize and crop an RGB image."""
    if isinstance(size := images.resize, int):
        width, height = (int(size * side / min(image.size)) for side in image.size)
    else:
        width, height = size
    left, top = (width - images.crop[0]) // 2, (height - images.crop[1]) // 2
    across, down = (left, left + images.crop[0]), (top, top + images.crop[1])
    if width * height <= MOST_RESIZED:
        whole = image.resize((width, height), images.resample)
        return np.asarray(whole)[slice(*down), slice(*across)].copy()
    x0, x1 = (edge * image.width / width for edge in across)
    y0, y1 = (edge * image.height / height for edge in down)
    return np.asarray(image.resize(images.crop, images.resample, box=(x0, y0, x1, y1)))


def channels(pixels: Pixels, images: Images) -> NDArray[np.float32]:
    """[3, height, width]"""
    values = pixels * np.array(images.scales, np.float32) + np.array(images.shifts, np.float32)
    return np.ascontiguousarray(values.transpose(2, 0, 1), np.float32)


def patches(pixels: Pixels, images: Images) -> NDArray[np.float32]:
    """A patch of zeros for the class token, then the image's, row by row: [tokens, values]."""
    size = images.patch_size
    assert size is not None
    across, down = (side // size for side in images.crop)
    values = channels(pixels, images)[:, : down * size, : across * size]
    squares = values.reshape(-1, down, size, across, size).transpose(1, 3, 0, 2, 4)
    return np.pad(squares.reshape(down * across, -1), ((1, 0), (0, 0)))
