"""Decodes an uploaded image as a viewer shows it: upright, in RGB, on white."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from warnings import filterwarnings

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from attendant.core.concurrency import ConcurrencyLimit
from attendant.core.errors import InvalidRequestError, TooLargeError, first_line
from attendant.core.warnings import Warnings
from attendant.runtime.bundle.encoder import Images
from attendant.runtime.engine.core_limiter import CoreLimiter
from attendant.runtime.pixels import Pixels, fitted
from attendant.service.config.schema import Limits

FORMATS = ("JPEG", "PNG", "WEBP")
MAX_SIDE = 65_535
"""JPEG's limit. Pillow has an overhead for each row, so a taller PNG could take gigabytes."""
MAX_THREADS = 4
"""Decoding one image can take hundreds of megabytes."""

Image.MAX_IMAGE_PIXELS = None  # `limits.image_pixels` replaces Pillow's limit.
filterwarnings("ignore", module=r"PIL\.")  # It warns of bad metadata in users' files.


class ImageReader:
    """Decodes and resizes uploaded images on a small pool of threads."""

    def __init__(self, limits: Limits, core_limiter: CoreLimiter) -> None:
        self._max_pixels, self._core_limiter = limits.image_pixels, core_limiter
        self._threads = ThreadPoolExecutor(min(core_limiter.cores, MAX_THREADS), "image")
        self.queue = ConcurrencyLimit(limits.queue_requests, "the queue of images")

    async def read(self, file: Path, images: Images, warnings: Warnings) -> Pixels:
        def read() -> Pixels:
            with self._core_limiter.turn(1):
                return fitted(_decode(file, self._max_pixels, warnings), images)

        return await asyncio.get_running_loop().run_in_executor(self._threads, read)


def _decode(file: Path, max_pixels: int, warnings: Warnings) -> Image.Image:
    try:
        with Image.open(file, formats=FORMATS) as image:
            if image.width * image.height > max_pixels:
                raise TooLargeError(
                    f"the image is {image.width:,} by {image.height:,} pixels, and the limit is "
                    f"{max_pixels:,} in all; scale it down, or raise limits.image_pixels",
                    param="file",
                    code="image_too_large",
                )
            if max(image.size) > MAX_SIDE:
                raise TooLargeError(
                    f"a side of the image is over {MAX_SIDE:,} pixels; scale it down",
                    param="file",
                    code="image_too_large",
                )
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
