"""Image preprocessing for vision models: resize, crop, normalize and cut into patches."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from attendant.runtime.bundle.encoder import Images

Pixels = NDArray[np.uint8]
"""An RGB image: [height, width, 3]."""
MAX_RESIZED_PIXELS = 2**22
"""Above this, as for a long strip, only the crop is resized. Its pixels may round differently."""


def fitted(image: Image.Image, images: Images) -> Pixels:
    """Resize and center-crop an RGB image to the size that the model was trained on."""
    if isinstance(size := images.resize, int):
        width, height = (int(size * side / min(image.size)) for side in image.size)
    else:
        width, height = size
    left, top = (width - images.crop[0]) // 2, (height - images.crop[1]) // 2
    across, down = (left, left + images.crop[0]), (top, top + images.crop[1])
    if width * height <= MAX_RESIZED_PIXELS:
        whole = image.resize((width, height), images.resample)
        return np.asarray(whole)[slice(*down), slice(*across)].copy()
    x0, x1 = (edge * image.width / width for edge in across)
    y0, y1 = (edge * image.height / height for edge in down)
    return np.asarray(image.resize(images.crop, images.resample, box=(x0, y0, x1, y1)))


def channels(pixels: Pixels, images: Images) -> NDArray[np.float32]:
    """The pixels, normalized and channels first: [3, height, width]."""
    values = pixels * np.array(images.scales, np.float32) + np.array(images.shifts, np.float32)
    return np.ascontiguousarray(values.transpose(2, 0, 1), np.float32)


def patches(pixels: Pixels, images: Images) -> NDArray[np.float32]:
    """A ViT's input, [tokens, values]: zeros for the class token, then the patches row by row."""
    size = images.patch_size
    assert size is not None
    across, down = (side // size for side in images.crop)
    values = channels(pixels, images)[:, : down * size, : across * size]
    squares = values.reshape(-1, down, size, across, size).transpose(1, 3, 0, 2, 4)
    return np.pad(squares.reshape(down * across, -1), ((1, 0), (0, 0)))
