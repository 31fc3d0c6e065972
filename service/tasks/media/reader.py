"""Runs the decoding of uploads on threads of its own, so that a large one delays no other work.

The modules for audio and video are imported on first use, since they need the extra `media`.
"""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from threading import Event
from typing import BinaryIO, TypeVar

from attendant.core.concurrency import ConcurrencyLimit
from attendant.core.errors import StartupError
from attendant.core.warnings import Warnings
from attendant.runtime.bundle.media import Images, Size
from attendant.runtime.engine.core_limiter import CoreLimiter
from attendant.runtime.pixels import Pixels, fitted
from attendant.runtime.spectrogram import Samples
from attendant.service.config.schema import Limits
from attendant.service.tasks.media.images import decode_image

MAX_THREADS = 4
"""For each kind of file. Decoding one image or one video can take hundreds of megabytes."""

Item = TypeVar("Item")


def require_decoders(model: str) -> None:
    if find_spec("av") is None:
        raise StartupError(
            f"{model} reads audio or video, which needs PyAV; run pip install 'attendant[media]'"
        )


class MediaReader:
    def __init__(self, limits: Limits, core_limiter: CoreLimiter) -> None:
        self._limits, self._core_limiter = limits, core_limiter
        self._images, self._videos, self._audio = (
            ThreadPoolExecutor(min(core_limiter.cores, MAX_THREADS), kind)
            for kind in ("image", "video", "audio")
        )
        self.queue = ConcurrencyLimit(limits.queue_requests, "the queue of media files")

    async def image(self, file: Path, images: Images, warnings: Warnings) -> tuple[Pixels, Size]:
        """The image as a model reads it, and its own size."""

        def read() -> tuple[Pixels, Size]:
            with self._core_limiter.turn(1):
                image = decode_image(file, self._limits.image_pixels, warnings)
                return fitted(image, images), image.size

        return await asyncio.wrap_future(self._images.submit(read))

    async def video(self, file: Path, images: Images, warnings: Warnings) -> Pixels:
        from attendant.service.tasks.media.video import sample_frames

        cancelled = Event()
        work = self._videos.submit(sample_frames, file, images, self._limits, cancelled, warnings)
        try:
            return await asyncio.wrap_future(work)
        finally:
            cancelled.set()

    async def duration(self, file: BinaryIO, warnings: Warnings) -> float:
        """Decode all of a file's audio, to refuse a damaged one early. Returns its seconds."""
        from attendant.service.tasks.media.audio import check_audio

        return max([at async for at in self._in_steps(check_audio(file, self._limits, warnings))])

    def audio(self, file: BinaryIO, rate: int) -> AsyncGenerator[Samples]:
        """A file's audio in one channel, a few seconds at a time."""
        from attendant.service.tasks.media.audio import read_audio

        return self._in_steps(read_audio(file, rate, self._limits))

    async def _in_steps(self, items: Iterator[Item]) -> AsyncGenerator[Item]:
        """Each item is a job of its own, so files take turns, and a cancelled one stops."""

        def step() -> Item | None:
            return next(items, None)

        while (item := await asyncio.wrap_future(self._audio.submit(step))) is not None:
            yield item
