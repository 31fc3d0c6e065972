"""See to it that no process that this one started outlives it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def end_children() -> Iterator[None]:
    """Kill those descendants that the block, which is meant to stop them all, leaves running.

    They are listed first: one whose parent ends is no longer found as a descendant.
    """
    children = psutil.Process().children(recursive=True)
    try:
        yield
    finally:
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        psutil.wait_procs(children, timeout=5)
