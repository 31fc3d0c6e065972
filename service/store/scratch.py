"""Temporary folders on the disk of `ATTENDANT_HOME`, since /tmp may be memory."""

import asyncio
import os
import shutil
import socket
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp

import psutil

from attendant.core.system import attendant_home


class Scratch:
    """A temporary folder, which is created when its `path` is first used."""

    @cached_property
    def path(self) -> Path:
        return Path(mkdtemp(dir=scratch_root()))

    async def remove(self) -> None:
        if "path" in vars(self):
            # Once a stream's client has left, every wait is cancelled before its work begins.
            await asyncio.shield(asyncio.to_thread(shutil.rmtree, self.path, ignore_errors=True))


def scratch_root() -> Path:
    """The folder that holds this process's temporary folders."""
    folder = _machine_root() / str(os.getpid())
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def sweep_scratch() -> None:
    """Remove what processes that have ended left behind."""
    for folder in _machine_root().glob("*"):
        if folder.name.isdecimal() and not psutil.pid_exists(int(folder.name)):
            shutil.rmtree(folder, ignore_errors=True)


def _machine_root() -> Path:
    return attendant_home() / "scratch" / socket.gethostname()
