"""Bundles in the store, so that a model is exported once and every node can fetch it."""

import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from attendant.core.errors import StartupError, StoreError
from attendant.core.system import attendant_home
from attendant.export.staging import staged
from attendant.runtime.bundle.encoder import EncoderBundle, EncoderManifest
from attendant.runtime.bundle.files import (
    MANIFEST,
    ManifestHeader,
    read_manifest,
)
from attendant.runtime.bundle.transformer import Bundle, Manifest
from attendant.runtime.bundles import AnyBundle, open_any_bundle
from attendant.runtime.gcn.bundle import GraphBundle, GraphManifest
from attendant.service.store.records import BundleRecord, ExportLease, new_id
from attendant.service.store.scratch import scratch_root
from attendant.service.store.store import Store

LEASE_S = 30.0
POLL_S = 1.0


@dataclass(frozen=True)
class BundleSource:
    """How to get a configured model's bundle, which may not exist yet."""

    name: str
    """The bundle's key: the same on every machine, and different for each version of the model."""
    obtain: Callable[[], AnyBundle]
    export: Callable[[Path, str | None], None] | None = None
    """Exports a revision of its source into a folder. None for a bundle that was given."""


@dataclass(frozen=True)
class BundleStore:
    """The configured models' bundles in the store. They belong to no tenant."""

    store: Store

    def ensure(self, bundle: BundleSource) -> str:
        """The id of the bundle's blob. If it is missing, one caller exports it and others wait."""
        key, attempt = f"bundles/{bundle.name}.json", 0
        while (record := self.store.read(BundleRecord, key)) is None:
            lease = f"bundles/leases/{bundle.name}/{attempt}.json"
            if (held := self.store.read(ExportLease, lease)) is None:
                if self.store.objects.create(lease, _lease(LEASE_S)):
                    with self._renewing(lease):
                        self._publish(key, bundle.obtain().folder)
            elif held.lease_end > time.time():
                time.sleep(POLL_S)
            elif self.store.read(BundleRecord, key) is None:
                attempt += 1
        return record.blob

    def describe(self, blob: str) -> AnyBundle:
        """The bundle without its files: its manifest, and the folder that `fetch` would fill."""
        with TemporaryDirectory(dir=scratch_root()) as scratch:
            if (text := self.store.objects.read(f"{_prefix(blob)}/{MANIFEST}")) is None:
                raise StartupError(
                    f"the store lacks {_prefix(blob)}; delete the record that names it"
                )
            (folder := Path(scratch)).joinpath(MANIFEST).write_bytes(text)
            if (kind := read_manifest(folder, ManifestHeader).kind) == "encoder":
                return EncoderBundle(_folder(blob), read_manifest(folder, EncoderManifest))
            if kind == "graph":
                return GraphBundle(_folder(blob), read_manifest(folder, GraphManifest))
            return Bundle(_folder(blob), read_manifest(folder, Manifest))

    def fetch(self, blob: str) -> Path:
        """Download and verify the bundle, unless this node has it, and return its folder."""
        (folder := _folder(blob)).parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                with (
                    self.store.objects.download(_prefix(blob), scratch_root()) as files,
                    staged(folder) as copy,
                ):
                    shutil.copytree(files, copy, dirs_exist_ok=True)
                    open_any_bundle(copy)
        return folder

    def _publish(self, key: str, folder: Path) -> None:
        record = BundleRecord(blob=new_id("bundle"))
        with TemporaryDirectory(dir=scratch_root()) as scratch:
            (copy := Path(scratch, "bundle")).mkdir()
            for file in filter(Path.is_file, folder.iterdir()):
                shutil.copyfile(file, copy / file.name)
            self.store.objects.upload(_prefix(record.blob), copy)
        if not self.store.objects.create(key, record.model_dump_json().encode()):
            self.store.objects.delete(_prefix(record.blob))

    @contextmanager
    def _renewing(self, lease: str) -> Iterator[None]:
        done = threading.Event()

        def renew() -> None:
            while not done.wait(LEASE_S / 3):
                with suppress(StoreError):
                    self.store.objects.write(lease, _lease(LEASE_S))

        (renewer := threading.Thread(target=renew, daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            renewer.join()
            with suppress(StoreError):
                self.store.objects.write(lease, _lease(0))


def _lease(seconds: float) -> bytes:
    return ExportLease(lease_end=time.time() + seconds).model_dump_json().encode()


def _prefix(blob: str) -> str:
    return f"bundles/blobs/{blob}"


def _folder(blob: str) -> Path:
    return attendant_home() / "fetched" / blob
