"""Keeps weights where a step reads them fastest: prepacked, shared, and in huge pages."""

import ctypes
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from attendant.runtime.backends.kernels import QUAD_BYTES
from attendant.runtime.bundle.files import PREPACKED

_loaded: WeakValueDictionary[tuple[Path, int], NDArray[np.int8]] = WeakValueDictionary()
_lock = threading.Lock()

HUGE_PAGE = 2**21
MADV_COLLAPSE = 25


def prepacked_weights(folder: Path) -> NDArray[np.int8]:
    """The int8 matrices of a bundle's native graphs. All of its sessions share one copy.

    They are read, not mapped: NumPy asks for huge pages, from which a step reads a third faster.
    """
    file = folder / PREPACKED
    status = file.stat()
    with _lock:
        if (weights := _loaded.get(key := (file, status.st_mtime_ns))) is None:
            room = np.empty(status.st_size + QUAD_BYTES, np.int8)
            aligned = room[-room.ctypes.data % QUAD_BYTES :][: status.st_size]
            with file.open("rb") as stream:
                stream.readinto(aligned.data)
            weights = _loaded[key] = aligned.reshape(-1, QUAD_BYTES)
        return weights


@contextmanager
def in_huge_pages() -> Iterator[None]:
    """Move what the `with` block allocates into huge pages. That needs Linux 6.1 or later."""
    before = _anonymous_ranges()
    yield
    for start, end in _anonymous_ranges() - before:
        madvise = ctypes.CDLL(None).madvise
        for page in range(start + -start % HUGE_PAGE, end - HUGE_PAGE + 1, HUGE_PAGE):
            madvise(ctypes.c_void_p(page), ctypes.c_size_t(HUGE_PAGE), MADV_COLLAPSE)


def _anonymous_ranges() -> set[tuple[int, int]]:
    lines = Path("/proc/self/maps").read_bytes().splitlines() if sys.platform == "linux" else []
    ranges = set()
    for line in lines:
        span, rights, _, _, inode, *_ = line.split()
        if rights == b"rw-p" and inode == b"0":
            start, end = span.split(b"-")
            ranges.add((int(start, 16), int(end, 16)))
    return ranges
