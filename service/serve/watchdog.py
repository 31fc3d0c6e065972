"""A process that removes what is left of a private Ray, even after `kill -9` of its server."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil


@contextmanager
def watchdog(folder: Path, home: Path) -> Iterator[None]:
    """When the block or this process ends, so do all processes whose `HOME` is `home`."""
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, folder, home],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ):
        yield


def _clean_up(folder: str, home: str) -> None:
    while left := [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get("HOME") == home
    ]:
        for process in left:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(left, timeout=0.05)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.read()  # Until the server's end of the pipe closes.
    _clean_up(*sys.argv[1:])
