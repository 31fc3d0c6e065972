"""Put a session's weights in huge pages. A step reads them all, and so misses the TLB less."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

HUGE_PAGE = 2**21
MADV_COLLAPSE = 25


@contextmanager
def in_huge_pages() -> Iterator[None]:
    """For what the block allocates. Linux does it from 6.1 on, where it has such pages free."""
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
