"""The processes that this one has started, so that none of them outlives it."""

from contextlib import suppress

import psutil


class Children:
    """Remembers descendants: one whose parent has died can no longer be found as one."""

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
