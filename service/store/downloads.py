"""Translated files that wait to be fetched. Whoever knows the name of one may fetch it."""

import re
import secrets
import time

from attendant.core.errors import NotFoundError, TooLargeError
from attendant.service.store.records import DownloadRecord
from attendant.service.store.store import Store

LIFE_S = 1800
_SECTION = "downloads"


def keep_download(store: Store, filename: str, media_type: str, data: bytes) -> str:
    """Store a file for `LIFE_S`, and return a name for it that cannot be guessed."""
    if len(data) + sum(entry.size for entry in store.objects.entries(_SECTION)) > store.quota_bytes:
        raise TooLargeError(
            "the files that wait to be fetched fill limits.store_bytes; try again later",
            code="quota_exceeded",
        )
    token = secrets.token_hex(16)
    record = DownloadRecord(filename=filename, media_type=media_type, expires=time.time() + LIFE_S)
    store.objects.write(f"{_SECTION}/{token}.data", data)
    store.objects.write(f"{_SECTION}/{token}.json", record.model_dump_json().encode())
    return f"{token}.{filename.rpartition('.')[2]}"


def fetch_download(store: Store, name: str) -> tuple[DownloadRecord, bytes]:
    found = re.fullmatch(r"([0-9a-f]{32})\.\w+", name)
    record = found and store.read(DownloadRecord, f"{_SECTION}/{found[1]}.json")
    if found and record and time.time() < record.expires:
        data = store.objects.read(f"{_SECTION}/{found[1]}.data")
        if data is not None:
            return record, data
    raise NotFoundError(f"there is no such file; a translation is kept for {LIFE_S // 60} minutes")


def sweep_downloads(store: Store) -> None:
    for entry in store.objects.entries(_SECTION):
        if entry.modified < time.time() - LIFE_S:
            store.objects.delete(entry.key)
