"""The storage interface under the store, which `Folder` and `Bucket` implement."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol


@dataclass(frozen=True)
class ObjectInfo:
    key: str
    size: int
    modified: float


class ObjectStorage(Protocol):
    """Bytes by key, as in S3: a write is atomic and durable, and there is no rename or lock."""

    def read(self, key: str) -> bytes | None: ...

    def write(self, key: str, data: bytes) -> None: ...

    def create(self, key: str, data: bytes) -> bool:
        """Write only if there is nothing under the key, and say whether that was so."""

    def delete(self, key: str) -> None:
        """Delete the key, or all keys below it. It need not exist."""

    def entries(self, prefix: str) -> list[ObjectInfo]: ...

    def upload(self, prefix: str, folder: Path) -> None:
        """Store the folder's files below the prefix. This may move the folder."""

    def download(self, prefix: str, scratch: Path) -> AbstractContextManager[Path]:
        """A folder with the prefix's files. Those that the block opens or maps stay readable."""
