"""Temporary folders on the disk of `ATTENDANT_HOME`, since /tmp may be memory."""

import os
import shutil
import socket
from pathlib import Path

import psutil

from attendant.service.home import attendant_home


def scratch_root() -> Path:
    """This process's own."""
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
