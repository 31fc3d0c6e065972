"""What the store asks of a place to keep things: no more than an object store can do."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol


@dataclass(frozen=True)
class Entry:
    key: str
    size: int
    modified: float


class Objects(Protocol):
    """A single write is atomic, and durable once it returns. There is no rename, and no lock."""

    def read(self, key: str) -> bytes | None: ...

    def write(self, key: str, data: bytes) -> None: ...

    def create(self, key: str, data: bytes) -> bool:
        """Write only if there is nothing under the key, and say whether that was so."""

    def delete(self, key: str) -> None:
        """The key, or all keys below it. It need not exist."""

    def entries(self, prefix: str) -> list[Entry]: ...

    def upload(self, prefix: str, folder: Path) -> None:
        """Keep the folder's files below the prefix. The folder may be gone afterwards."""

    def download(self, prefix: str, scratch: Path) -> AbstractContextManager[Path]:
        """A folder with those files. What is opened or mapped inside the block outlasts it."""
