"""How many cores this process may really use."""

import os
import sys

from attendant.service.cgroups import cpu_quota


def usable_cores() -> int:
    """The cores it may run on, or its container's quota if that is less."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(1, min(cores, int(cpu_quota() or cores)))
