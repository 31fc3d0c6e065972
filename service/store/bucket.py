"""Object storage in S3, Google Cloud Storage or Azure, with credentials from the environment."""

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
from attendant.service.store.objects import ObjectInfo

STALL = "30s"
"""The read timeout: the longest wait for a response's next bytes."""
DOWNLOAD = "1day"
"""In effect no limit on a whole download, which obstore's `timeout` would otherwise set."""
UPLOAD_PART = "10min"
"""The timeout for each part of 5 MiB. No bytes come back meanwhile, so `STALL` cannot apply."""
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
            with _as_store_error():
                return bytes(self._store.get(key).bytes())
        except FileNotFoundError:
            return None

    def write(self, key: str, data: bytes) -> None:
        store = self._store if len(data) <= RECORD_BYTES else self._uploads
        with _as_store_error():
            store.put(key, data, max_concurrency=PARTS_AT_ONCE)

    def create(self, key: str, data: bytes) -> bool:
        with _as_store_error():
            try:
                self._store.put(key, data, mode="create")
            except AlreadyExistsError:
                return self.read(key) == data  # Our own first try, whose answer was lost.
        return True

    def delete(self, key: str) -> None:
        for name in [entry.key for entry in self.entries(key)] or [key]:
            with _as_store_error(), suppress(FileNotFoundError):
                self._store.delete(name)

    def entries(self, prefix: str) -> list[ObjectInfo]:
        with _as_store_error():
            found = self._store.list(prefix).collect()
        return [
            ObjectInfo(item["path"], item["size"], item["last_modified"].timestamp())
            for item in found
        ]

    def upload(self, prefix: str, folder: Path) -> None:
        with _as_store_error():
            for file in folder.iterdir():
                self._uploads.put(f"{prefix}/{file.name}", file, max_concurrency=PARTS_AT_ONCE)

    @contextmanager
    def download(self, prefix: str, scratch: Path) -> Iterator[Path]:
        with TemporaryDirectory(dir=scratch) as folder:
            for entry in self.entries(prefix):
                with _as_store_error(), Path(folder, Path(entry.key).name).open("wb") as stream:
                    stream.writelines(self._store.get(entry.key).stream())
            yield Path(folder)


def _client(url: str, **timeouts: str) -> ObjectStore:
    """A client with the environment's options, which obstore drops once it is given any."""
    prefix = PREFIXES[url.partition("://")[0]]
    found = {name: os.environ.get(f"{prefix}_{name.upper()}") for name in CLIENT_OPTIONS}
    options: Any = {name: value for name, value in found.items() if value} | timeouts
    with _as_store_error():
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
def _as_store_error() -> Iterator[None]:
    try:
        yield
    except BaseError as error:
        logger.warning("the store failed: %s", first_line(error))
        raise StoreError from error
