"""What the machine offers this process: cores and memory within its cgroup, and its disk."""

import ctypes
import errno
import gc
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

MEMBERSHIP = Path("/proc/self/cgroup")
MOUNT = Path("/sys/fs/cgroup")
LARGE_BYTES = 2**30
"""After work on this much memory, `release_memory` is worth its tenth of a second."""

_FULL = (errno.ENOSPC, errno.EDQUOT)
_WITHOUT_ERRNO = re.compile(
    r"No space left on device|Disk quota exceeded"
    r"|^\d+ requested and \d+ written|^Not enough free space"  # NumPy's.
)


def cpu_quota() -> float | None:
    """The cores that the cgroup (v1 or v2) allows, or None if it sets no limit."""
    quotas = []
    for group in _groups("cpu"):
        version_1 = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        if len(found := _numbers(group / "cpu.max") or version_1) == 2:
            quotas.append(found[0] / found[1])
    return min(quotas, default=None)


def usable_memory() -> int:
    """The bytes of memory that the machine has, or the cgroup's limit if that is less."""
    limits = [psutil.virtual_memory().total]
    for group in _groups("memory"):
        limits += _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
    return min(limits)


def release_memory() -> None:
    """Free what is unreachable, and give the C library's free memory back to the system."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # Only glibc has it.
        trim(0)


def _groups(controller: str) -> Iterator[Path]:
    """Our group and those above it. A container may see its own group at the mount's root."""
    for line in _text(MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root, own = MOUNT / (controllers and controller), Path(path.lstrip("/"))
            yield from (root / group for group in (own, *own.parents))


def _numbers(file: Path) -> list[int]:
    """The numbers in a cgroup's file. `max` and `-1`, which mean no limit, are left out."""
    return [int(word) for word in _text(file).split() if word.isdecimal()]


def _text(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:
        return ""


def usable_cores() -> int:
    """The cores that this process may run on, or its container's quota if that is less."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(1, min(cores, int(cpu_quota() or cores)))


def attendant_home() -> Path:
    """The folder for exported bundles, the default store and scratch files."""
    return Path(os.environ.get("ATTENDANT_HOME") or "~/.attendant").expanduser().resolve()


def is_disk_full(error: BaseException | None) -> bool:
    """Whether this error, or one that led to it, says that a disk is full.

    Only an `OSError`'s message is read, since other errors may quote a user's text.
    """
    if error is None:
        return False
    if isinstance(error, OSError) and error.errno is not None:
        is_full = error.errno in _FULL
    else:
        is_full = isinstance(error, OSError) and bool(_WITHOUT_ERRNO.search(str(error)))
    return is_full or is_disk_full(error.__cause__ or error.__context__)
