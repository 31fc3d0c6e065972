"""Stops processes: this one at a signal, and the processes that it started when it ends."""

import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil


class Children:
    """The descendants that this process starts from now on.

    They are remembered, since one whose parent has died can no longer be found as a descendant.
    """

    def __init__(self) -> None:
        self._earlier = set(psutil.Process().children(recursive=True))
        self._known: set[psutil.Process] = set()

    def alive(self) -> list[psutil.Process]:
        found = set(psutil.Process().children(recursive=True)) - self._earlier
        self._known = set(filter(is_alive, self._known | found))
        return list(self._known)

    def names(self) -> set[str]:
        names = set()
        for child in self.alive():
            with suppress(psutil.NoSuchProcess):
                names.add(child.name())
        return names

    def kill(self) -> None:
        while children := self.alive():
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.kill()
            psutil.wait_procs(children, timeout=0.05)


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def stop_event(numbers: Iterable[signal.Signals]) -> threading.Event:
    """An event that the first of these signals sets. A second one raises `KeyboardInterrupt`."""
    stop = threading.Event()

    def on_signal(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    for number in numbers:
        signal.signal(number, on_signal)
    return stop


@contextmanager
def watchdog(folder: Path, home: Path) -> Iterator[None]:
    """Run this module as a process that cleans up after the block, even after `kill -9` of ours.

    It kills all processes whose `HOME` is `home`, and deletes `folder`.
    """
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
