"""The memory under a cache."""

import mmap
import sys
from contextlib import suppress

import numpy as np
from onnxruntime import OrtValue

# Python names this flag only from 3.13. Without it, Linux refuses a range larger than its memory.
MAP_NORESERVE = 0x4000 if sys.platform == "linux" else 0


class HostPages:
    """Costs nothing until it is written, and can be handed back page by page."""

    device = "cpu"
    page_size = mmap.PAGESIZE

    def __init__(self, size: int) -> None:
        self._map = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANON | MAP_NORESERVE)
        if sys.platform == "linux":
            # One token in a huge page would commit all 2 MB of it.
            with suppress(OSError):
                self._map.madvise(mmap.MADV_NOHUGEPAGE)
        self.address: int = np.frombuffer(self._map, np.uint8).ctypes.data

    def release(self, offset: int, size: int) -> None:
        self._map.madvise(mmap.MADV_DONTNEED, offset, size)


class DevicePages:
    """A GPU's memory, which is all taken at once and kept."""

    page_size = 1

    def __init__(self, size: int, device: str = "cuda") -> None:
        # Attention multiplies what lies past a row's end by zero, so that must not be NaN.
        self._value = OrtValue.ortvalue_from_numpy(np.zeros(size, np.uint8), device)
        self.device = device
        self.address: int = self._value.data_ptr()

    def release(self, offset: int, size: int) -> None:
        """Only a whole allocation could be given back."""


PAGES: dict[str, type[HostPages] | type[DevicePages]] = {"cpu": HostPages, "cuda": DevicePages}
