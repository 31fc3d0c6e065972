"""Build a bundle out of sight, and put it in place only when it is whole."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from glob import escape
from pathlib import Path

import psutil

from attendant.core.errors import ExportError, ResourceError
from attendant.runtime.bundle.encoder import GRAPHS
from attendant.runtime.bundle.files import MANIFEST, NATIVE, PREPACKED, is_bundle
from attendant.runtime.bundle.transformer import FILES_BY_KIND
from attendant.runtime.gcn.bundle import FILE_PATTERN


def check_destination(out: Path) -> None:
    """Refuse a place that holds anything but a bundle, since an export replaces what is there."""
    if not out.exists():
        return
    if not out.is_dir():
        raise ExportError(f"{out} is a file; give a new or an empty folder")
    held = {file.name for file in out.iterdir()}
    unlisted = held.difference(
        [MANIFEST, PREPACKED], NATIVE.values(), GRAPHS, *FILES_BY_KIND.values()
    )
    foreign = [name for name in unlisted if not FILE_PATTERN.fullmatch(name)]
    if held and (foreign or not is_bundle(out)):
        raise ExportError(
            f"{out} holds files that are not a bundle's; give a new or an empty folder"
        )


@contextmanager
def disk_faults(source: str, out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as failure:
        if failure.errno in (errno.ENOSPC, errno.EDQUOT):
            raise ResourceError(
                f"the disk is full: no room to export {source} to {out}; free some space"
            ) from None
        raise ResourceError(f"cannot export {source} to {out}: {failure}") from None


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """Yield an empty folder that becomes `out` if the block succeeds, and vanishes if not."""
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    _sweep(out)
    workshop = out.with_name(f".{out.name}.partial-{os.getpid()}")
    new, old = workshop / "new", workshop / "old"
    try:
        new.mkdir(parents=True)
        yield new
        for file in new.iterdir():
            with file.open("rb") as stream:
                os.fsync(stream.fileno())
        check_destination(out)
        if out.exists():
            out.rename(old)
        new.rename(out)
    finally:
        shutil.rmtree(workshop, ignore_errors=True)


def _sweep(out: Path) -> None:
    """Remove what killed exports left behind."""
    for workshop in out.parent.glob(f".{escape(out.name)}.partial-*"):
        owner = workshop.name.rpartition("-")[2]
        if owner.isdigit() and (int(owner) == os.getpid() or not psutil.pid_exists(int(owner))):
            shutil.rmtree(workshop, ignore_errors=True)
