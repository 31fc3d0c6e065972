"""Builds a bundle in a temporary folder, and moves it into place only when it is complete."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from glob import escape
from pathlib import Path
from typing import TypeVar

import psutil

from attendant.core.errors import ExportError, ResourceError
from attendant.core.system import is_disk_full
from attendant.runtime.bundle.encoder import GRAPHS, EncoderManifest
from attendant.runtime.bundle.files import (
    MANIFEST,
    MATRICES,
    NATIVE,
    PREPACKED,
    TARGET_TOKENIZER,
    checksum,
    is_bundle,
)
from attendant.runtime.bundle.transformer import FILES_BY_KIND, PAGED_FILES, Manifest
from attendant.runtime.gcn.bundle import FILE_PATTERN

AnyManifest = TypeVar("AnyManifest", Manifest, EncoderManifest)


def check_destination(out: Path) -> None:
    """Refuse a place that holds anything but a bundle, since an export replaces what is there."""
    if not out.exists():
        return
    if not out.is_dir():
        raise ExportError(f"{out} is a file; give a new or an empty folder")
    held = {file.name for file in out.iterdir()}
    unlisted = held.difference(
        [MANIFEST, MATRICES, PREPACKED, TARGET_TOKENIZER],
        NATIVE.values(),
        GRAPHS,
        PAGED_FILES,
        *FILES_BY_KIND.values(),
    )
    foreign = [name for name in unlisted if not FILE_PATTERN.fullmatch(name)]
    if held and (foreign or not is_bundle(out)):
        raise ExportError(
            f"{out} holds files that are not a bundle's; give a new or an empty folder"
        )


def write_manifest(folder: Path, manifest: AnyManifest) -> AnyManifest:
    """Add the checksums of the folder's files to the manifest, and save it there."""
    sums = {name: checksum(folder / name) for name in manifest.files}
    manifest = manifest.model_copy(update={"sha256": sums})
    (folder / MANIFEST).write_text(manifest.model_dump_json(indent=2), encoding="utf-8")
    return manifest


@contextmanager
def disk_faults(source: str, out: Path) -> Iterator[None]:
    """Turn an `OSError` during an export into a `ResourceError` for the user."""
    try:
        yield
    except OSError as failure:
        if is_disk_full(failure):
            raise ResourceError(
                f"the disk is full: no room to export {source} to {out}; free some space"
            ) from None
        raise ResourceError(f"cannot export {source} to {out}: {failure}") from None


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """Yield an empty folder that becomes `out` if the block succeeds, and vanishes if not.

    Its parent is for scratch files, and vanishes either way.
    """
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
