"""Objects in S3, Google Cloud Storage or Azure, whose credentials come from the environment."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import ObjectStore, from_url

from attendant.core.errors import StartupError, StoreError, first_line
from attendant.service.store.objects import Entry

STALL = "30s"
"""The longest wait for an answer's next bytes."""
DOWNLOAD = "1day"
"""obstore's `timeout` runs until a body's last byte."""
UPLOAD_PART = "10min"
"""For each part of 5 MiB. Nothing comes back while one is sent, so `STALL` cannot apply."""
PARTS_AT_ONCE = 4
RECORD_BYTES = 2**16
PREFIXES = {"s3": "AWS", "gs": "GOOGLE", "az": "AZURE"}
CLIENT_OPTIONS = (
    *("allow_http", "allow_invalid_certificates", "connect_timeout", "default_content_type"),
    *("http1_only", "http2_only", "http2_keep_alive_interval", "http2_keep_alive_timeout"),
    *("http2_keep_alive_while_idle", "pool_idle_timeout", "pool_max_idle_per_host"),
    *("proxy_url", "proxy_ca_certificate", "proxy_excludes", "randomize_addresses", "user_agent"),
)
CREDENTIALS = {
    "s3": (
        "AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY",
        "AWS_WEB_IDENTITY_TOKEN_FILE AWS_ROLE_ARN",
        "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    ),
    "gs": (
        "GOOGLE_APPLICATION_CREDENTIALS",
        "GOOGLE_SERVICE_ACCOUNT",
        "GOOGLE_SERVICE_ACCOUNT_PATH",
        "GOOGLE_SERVICE_ACCOUNT_KEY",
        "GOOGLE_BEARER_TOKEN",
    ),
    "az": (
        "AZURE_STORAGE_ACCOUNT_KEY",
        "AZURE_STORAGE_ACCESS_KEY",
        "AZURE_STORAGE_SAS_KEY",
        "AZURE_STORAGE_SAS_TOKEN",
        "AZURE_STORAGE_TOKEN",
        "AZURE_CLIENT_ID AZURE_TENANT_ID AZURE_CLIENT_SECRET",
        "AZURE_CLIENT_ID AZURE_TENANT_ID AZURE_FEDERATED_TOKEN_FILE",
    ),
}
"""By scheme: sets of variables, any of which keeps obstore from asking a metadata service."""

logger = logging.getLogger(__name__)


class Bucket:
    def __init__(self, url: str, *, instance_role: bool = False) -> None:
        if not instance_role:
            _require_credentials(url)
        self._store = _client(url, timeout=DOWNLOAD, read_timeout=STALL)
        self._uploads = _client(url, timeout=UPLOAD_PART)

    def read(self, key: str) -> bytes | None:
        try:
            with _faults():
                return bytes(self._store.get(key).bytes())
        except FileNotFoundError:
            return None

    def write(self, key: str, data: bytes) -> None:
        store = self._store if len(data) <= RECORD_BYTES else self._uploads
        with _faults():
            store.put(key, data, max_concurrency=PARTS_AT_ONCE)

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
                self._uploads.put(f"{prefix}/{file.name}", file, max_concurrency=PARTS_AT_ONCE)

    @contextmanager
    def download(self, prefix: str, scratch: Path) -> Iterator[Path]:
        with TemporaryDirectory(dir=scratch) as folder:
            for entry in self.entries(prefix):
                with _faults(), Path(folder, Path(entry.key).name).open("wb") as stream:
                    stream.writelines(self._store.get(entry.key).stream())
            yield Path(folder)


def _client(url: str, **timeouts: str) -> ObjectStore:
    """Given any client option, obstore drops those of the environment, so they are passed on."""
    prefix = PREFIXES[url.partition("://")[0]]
    found = {name: os.environ.get(f"{prefix}_{name.upper()}") for name in CLIENT_OPTIONS}
    options: Any = {name: value for name, value in found.items() if value} | timeouts
    with _faults():
        return from_url(
            url,
            client_options=options,
            retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=10)},
        )


def _require_credentials(url: str) -> None:
    choices = [names.split() for names in CREDENTIALS[url.partition("://")[0]]]
    is_public = url.startswith("s3:") and os.environ.get("AWS_SKIP_SIGNATURE", "").lower() == "true"
    if not (is_public or any(all(map(os.environ.get, names)) for names in choices)):
        raise StartupError(
            f"the store {url} has no credentials; set {' and '.join(choices[0])}, or to use this "
            "machine's cloud role, store_credentials: instance"
        )


@contextmanager
def _faults() -> Iterator[None]:
    try:
        yield
    except BaseError as error:
        logger.warning("the store failed: %s", first_line(error))
        raise StoreError from error
