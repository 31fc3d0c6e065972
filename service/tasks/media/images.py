"""Decodes an uploaded image as a viewer shows it: upright, in RGB, on white."""

from pathlib import Path
from warnings import filterwarnings

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from attendant.core.errors import InvalidRequestError, TooLargeError, first_line
from attendant.core.warnings import Warnings

FORMATS = ("JPEG", "PNG", "WEBP")
MAX_SIDE = 65_535
"""JPEG's limit. Pillow has an overhead for each row, so a taller PNG could take gigabytes."""

Image.MAX_IMAGE_PIXELS = None  # `limits.image_pixels` replaces Pillow's limit.
filterwarnings("ignore", module=r"PIL\.")  # It warns of bad metadata in users' files.


def decode_image(file: Path, max_pixels: int, warnings: Warnings) -> Image.Image:
    try:
        with Image.open(file, formats=FORMATS) as image:
            check_size("image", *image.size, max_pixels)
            # A camera's JPEG may hold a second picture, for depth or as a preview.
            if image.format != "MPO" and getattr(image, "is_animated", False):
                warnings.add("first_frame", "the image is animated; its first frame was read")
            image.load()
            return _to_rgb(_upright(image))
    except UnidentifiedImageError:
        raise _unreadable("it is not a JPEG, PNG or WebP; convert it to one") from None
    except (TooLargeError, MemoryError):
        raise
    except Exception as error:  # Pillow's readers have no base class for a damaged file.
        raise _unreadable(f"it is damaged ({first_line(error)})") from None


def check_size(subject: str, width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise TooLargeError(
            f"the {subject} is {width:,} by {height:,} pixels, and the limit is "
            f"{max_pixels:,} in all; scale it down, or raise limits.image_pixels",
            param="file",
            code="image_too_large",
        )
    if max(width, height) > MAX_SIDE:
        raise TooLargeError(
            f"a side of the {subject} is over {MAX_SIDE:,} pixels; scale it down",
            param="file",
            code="image_too_large",
        )


def _upright(image: Image.Image) -> Image.Image:
    """Apply the EXIF orientation. As in viewers, damaged EXIF data is ignored."""
    try:
        return ImageOps.exif_transpose(image)
    except Exception:
        return image


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Grey in 16 bits, which Pillow would clip and not scale.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    white, layer = Image.new("RGB", image.size, "white"), image.convert("RGBA")
    white.paste(layer, mask=layer)
    return white


def _unreadable(cause: str) -> InvalidRequestError:
    return InvalidRequestError(
        f"the image cannot be read: {cause}", param="file", code="invalid_image"
    )
