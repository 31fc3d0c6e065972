"""Objects as files in a folder."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from attendant.service.store.objects import Entry


@dataclass(frozen=True)
class Folder:
    root: Path

    def read(self, key: str) -> bytes | None:
        try:
            return (self.root / key).read_bytes()
        except FileNotFoundError:
            return None

    def write(self, key: str, data: bytes) -> None:
        with self._draft(key, data) as draft:
            draft.replace(self.root / key)

    def create(self, key: str, data: bytes) -> bool:
        try:
            with self._draft(key, data) as draft:
                (self.root / key).hardlink_to(draft)
        except FileExistsError:
            return False
        return True

    def delete(self, key: str) -> None:
        path = self.root / key
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)

    def entries(self, prefix: str) -> list[Entry]:
        found = []
        for folder, _, names in os.walk(self.root / prefix):
            for file in (Path(folder, name) for name in names):
                with suppress(FileNotFoundError):
                    status = file.stat()
                    found.append(
                        Entry(
                            file.relative_to(self.root).as_posix(), status.st_size, status.st_mtime
                        )
                    )
        return found

    def upload(self, prefix: str, folder: Path) -> None:
        target = self.root / prefix
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(folder, target)
        for path in (*target.iterdir(), target, target.parent):
            _flush(path)

    @contextmanager
    def download(self, prefix: str, scratch: Path) -> Iterator[Path]:
        yield self.root / prefix

    @contextmanager
    def _draft(self, key: str, data: bytes) -> Iterator[Path]:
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


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
