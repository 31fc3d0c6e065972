"""Object storage in a local or shared folder, with a file for each key."""

import logging
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from attendant.core.errors import DiskFullError, StoreError
from attendant.core.system import is_disk_full
from attendant.service.store.objects import ObjectInfo

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Folder:
    root: Path

    def read(self, key: str) -> bytes | None:
        with _as_store_error(), suppress(FileNotFoundError):
            return (self.root / key).read_bytes()
        return None

    def write(self, key: str, data: bytes) -> None:
        with _as_store_error(), self._draft(key, data) as draft:
            draft.replace(self.root / key)

    def create(self, key: str, data: bytes) -> bool:
        with _as_store_error(), self._draft(key, data) as draft:
            try:
                (self.root / key).hardlink_to(draft)
            except FileExistsError:
                return False
        return True

    def delete(self, key: str) -> None:
        path = self.root / key
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            with _as_store_error():
                path.unlink(missing_ok=True)

    def entries(self, prefix: str) -> list[ObjectInfo]:
        found = []
        for folder, _, names in os.walk(self.root / prefix):
            for file in (Path(folder, name) for name in names):
                with suppress(FileNotFoundError):
                    key, status = file.relative_to(self.root).as_posix(), file.stat()
                    found.append(ObjectInfo(key, status.st_size, status.st_mtime))
        return found

    def upload(self, prefix: str, folder: Path) -> None:
        target = self.root / prefix
        with _as_store_error():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(folder, target)
            for path in (*target.iterdir(), target, target.parent):
                _flush(path)

    @contextmanager
    def download(self, prefix: str, scratch: Path) -> Iterator[Path]:
        yield self.root / prefix

    @contextmanager
    def _draft(self, key: str, data: bytes) -> Iterator[Path]:
        """A temporary file with the data, synced to disk, for the block to move or link."""
        folder = (self.root / key).parent
        folder.mkdir(parents=True, exist_ok=True)
        draft = folder / f"{secrets.token_hex(8)}.draft"
        try:
            draft.write_bytes(data)
            _flush(draft)
            yield draft
            _flush(folder)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def _as_store_error() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if is_disk_full(error):
            raise DiskFullError from error
        logger.warning("the store failed: %s", error.strerror)
        raise StoreError from error


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
