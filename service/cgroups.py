"""The limits of this process's container or systemd unit, under cgroup v1 or v2."""

from collections.abc import Iterator
from pathlib import Path

import psutil

MEMBERSHIP = Path("/proc/self/cgroup")
MOUNT = Path("/sys/fs/cgroup")


def cpu_quota() -> float | None:
    """In cores."""
    quotas = []
    for group in _groups("cpu"):
        version_1 = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        if len(found := _numbers(group / "cpu.max") or version_1) == 2:
            quotas.append(found[0] / found[1])
    return min(quotas, default=None)


def usable_memory() -> int:
    """In bytes: the machine's, or the least limit on this process."""
    limits = [psutil.virtual_memory().total]
    for group in _groups("memory"):
        limits += _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
    return min(limits)


def _groups(controller: str) -> Iterator[Path]:
    """Our group and those above it. A container may see its own group at the mount's root."""
    for line in _text(MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root, own = MOUNT / (controllers and controller), Path(path.lstrip("/"))
            yield from (root / group for group in (own, *own.parents))


def _numbers(file: Path) -> list[int]:
    """No limit is written as `max` or `-1`, which are left out."""
    return [int(word) for word in _text(file).split() if word.isdecimal()]


def _text(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:
        return ""
