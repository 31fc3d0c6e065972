"""Objects in S3, Google Cloud Storage or Azure, whose credentials come from the environment."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import from_url

from attendant.models.errors import first_line
from attendant.service.errors import StoreError
from attendant.service.store.objects import Entry

logger = logging.getLogger(__name__)


class Bucket:
    def __init__(self, url: str) -> None:
        with _faults():
            self._store = from_url(
                url, retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=10)}
            )

    def read(self, key: str) -> bytes | None:
        try:
            with _faults():
                return bytes(self._store.get(key).bytes())
        except FileNotFoundError:
            return None

    def write(self, key: str, data: bytes) -> None:
        with _faults():
            self._store.put(key, data)

    def create(self, key: str, data: bytes) -> bool:
        with _faults():
            try:
                self._store.put(key, data, mode="create")
            except AlreadyExistsError:
                return self.read(key) == data  # Our own first try, whose answer was lost.
        return True

    def delete(self, key: str) -> None:
        for name in [entry.key for entry in self.entries(key)] or [key]:
            with _faults(), suppress(FileNotFoundError):
                self._store.delete(name)

    def entries(self, prefix: str) -> list[Entry]:
        with _faults():
            found = self._store.list(prefix).collect()
        return [
            Entry(item["path"], item["size"], item["last_modified"].timestamp()) for item in found
        ]

    def upload(self, prefix: str, folder: Path) -> None:
        with _faults():
            for file in folder.iterdir():
                self._store.put(f"{prefix}/{file.name}", file)

    @contextmanager
    def download(self, prefix: str, scratch: Path) -> Iterator[Path]:
        with TemporaryDirectory(dir=scratch) as folder:
            for entry in self.entries(prefix):
                with _faults(), Path(folder, Path(entry.key).name).open("wb") as stream:
                    stream.writelines(self._store.get(entry.key).stream())
            yield Path(folder)


@contextmanager
def _faults() -> Iterator[None]:
    try:
        yield
    except BaseError as error:
        logger.warning("the store failed: %s", first_line(error))
        raise StoreError from error
