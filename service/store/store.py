"""One tenant's graphs and fitted models, as records and blobs.

Blobs never change. Each is written before the record that names it, and removed after it, so a
crash leaves at worst a blob that nothing names.
"""

import hashlib
import logging
import re
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from attendant.core.errors import (
    BundleError,
    ConflictError,
    DamagedError,
    DiskFullError,
    NewerFormatError,
    NotFoundError,
    StartupError,
    StoreError,
    TooLargeError,
    first_line,
    quote,
)
from attendant.core.system import attendant_home
from attendant.core.versions import STORE_RECORD, check_version
from attendant.service.config.keys import DEFAULT_TENANT
from attendant.service.config.schema import Config
from attendant.service.store.folder import Folder
from attendant.service.store.objects import ObjectStorage
from attendant.service.store.records import (
    ID_PATTERN,
    AppendRecord,
    Checksums,
    GraphRecord,
    ModelRecord,
    Versioned,
    new_id,
)
from attendant.service.store.scratch import scratch_root

ORPHAN_S = 86400
"""A blob without a record is kept this long: its record may be coming, or a job may use it."""
CHECKSUMS = "checksums.json"
READ_BYTES = 2**20

RecordT = TypeVar("RecordT", bound=Versioned)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Store:
    objects: ObjectStorage
    quota_bytes: int
    tenant: str = DEFAULT_TENANT

    def key(self, *parts: str) -> str:
        return "/".join(["tenants", self.tenant, *parts])

    def read(self, kind: type[RecordT], key: str, subject: str | None = None) -> RecordT | None:
        """The record under a key, or None. `subject` is what an error message calls it."""
        if (data := self.objects.read(key)) is None:
            return None
        try:
            return _parse(kind, data)
        except ValidationError:
            logger.warning("a record is damaged", extra={"fields": {"record": key}})
            raise DamagedError(subject or f"the record {key}") from None

    def names(self, section: str) -> list[str]:
        """The sorted names of the records in a section, such as "graphs"."""
        keys = (Path(entry.key) for entry in self.objects.entries(self.key(section)))
        return sorted(key.stem for key in keys if key.suffix == ".json")

    @contextmanager
    def new_blob(self, blob: str, folder: Path) -> Iterator[None]:
        """Store a folder as a blob, which is deleted if the block cannot write its record."""
        size = sum(file.stat().st_size for file in folder.iterdir())
        self._check_quota(size, coming=size)
        checksums = Checksums(crc32={file.name: _crc32(file) for file in folder.iterdir()})
        (folder / CHECKSUMS).write_text(checksums.model_dump_json(), encoding="utf-8")
        try:
            self.objects.upload(self.key("blobs", blob), folder)
            self._check_quota(size, coming=0)  # Another replica may have been writing too.
            yield
        except (TooLargeError, ConflictError, DiskFullError, OSError):
            self.delete_blob(blob)
            raise

    @contextmanager
    def blob(self, blob: str, subject: str | None = None) -> Iterator[Path]:
        """A folder with the blob's verified files. Raises `FileNotFoundError` if it has none."""
        damaged = DamagedError(subject or f"the {blob.partition('-')[0]} {quote(blob)}")
        with self.objects.download(self.key("blobs", blob), scratch_root()) as folder:
            if not (names := {file.name for file in folder.iterdir()}):
                raise FileNotFoundError(blob)
            if CHECKSUMS in names:
                if not _checksums_match(folder):
                    raise damaged
                yield folder
                return
            try:
                yield folder
            except (BundleError, EOFError, LookupError, OSError, ValueError) as error:
                raise damaged from error

    def delete_blob(self, blob: str) -> None:
        self.objects.delete(self.key("blobs", blob))

    def add_graph(self, record: GraphRecord, folder: Path) -> None:
        with self.new_blob(record.id, folder):
            self.objects.create(self._graph_key(record.id), record.model_dump_json().encode())

    def graph(self, graph: str) -> GraphRecord:
        record = re.fullmatch(ID_PATTERN, graph) and self.read(
            GraphRecord, self._graph_key(graph), f"the graph {quote(graph)}"
        )
        if not record:
            raise NotFoundError(
                f"there is no graph {quote(graph)}; GET /v1/graphs lists them",
                param="graph",
                code="graph_not_found",
            )
        return record

    def graphs(self, after: str) -> Iterator[GraphRecord | str]:
        """The graphs after this id, oldest first. A damaged record is given as its id."""
        for name in self.names("graphs"):
            try:
                if name > after:
                    yield self.graph(name)
            except DamagedError:
                yield name
            except NotFoundError:
                continue

    def delete_graph(self, graph: str) -> None:
        with suppress(DamagedError):
            self.graph(graph)
        self.objects.delete(self._graph_key(graph))
        self.delete_blob(graph)
        self._delete_appends(graph)

    def last_append(self, graph: str, seen: AppendRecord | None = None) -> AppendRecord | None:
        """The graph's latest append. If none came after the one `seen`, that takes one read."""
        if self.objects.read(self._append_key(graph, seen.number + 1 if seen else 1)) is None:
            return seen
        if not (names := self.names(f"appends/{graph}")):
            return None
        key = self._append_key(graph, int(names[-1]))
        return self.read(AppendRecord, key, f"the graph {quote(graph)}")

    def add_append(self, graph: str, record: AppendRecord, folder: Path) -> bool:
        """Store the record's last part, and commit it. False if another append took its number."""
        blob = record.parts[-1].blob
        with self.new_blob(blob, folder):
            key, data = self._append_key(graph, record.number), record.model_dump_json().encode()
            if self.objects.create(key, data):
                return True
        self.delete_blob(blob)
        return False

    def _delete_appends(self, graph: str) -> None:
        """If the last record is damaged, the parts are left to `sweep`."""
        with suppress(DamagedError):
            for part in last.parts if (last := self.last_append(graph)) else ():
                self.delete_blob(part.blob)
        self.objects.delete(self.key("appends", graph))

    def publish_model(self, record: ModelRecord, folder: Path, replace: bool) -> None:
        key, data = self._model_key(record.name), record.model_dump_json().encode()
        with self.new_blob(record.version, folder):
            if self.objects.create(key, data):
                return
            if not replace:
                raise name_taken(record.name)
            earlier = self.intact_model(record.name)
            self.objects.write(key, data)
        if earlier is not None:
            self.delete_blob(earlier.version)

    def model(self, name: str) -> ModelRecord | None:
        return self.read(ModelRecord, self._model_key(name), f"the model {quote(name)}")

    def intact_model(self, name: str) -> ModelRecord | None:
        with suppress(DamagedError):
            return self.model(name)
        return None

    def has_model(self, name: str) -> bool:
        return self.objects.read(self._model_key(name)) is not None

    def models(self) -> list[ModelRecord]:
        """The fitted models, without those whose records are damaged."""
        records = []
        for name in self.names("models"):
            with suppress(DamagedError):
                records.append(self.read(ModelRecord, self.key("models", f"{name}.json")))
        return sorted(filter(None, records), key=lambda record: record.name)

    def delete_model(self, name: str) -> None:
        """Delete a model. If its record is damaged, its blob is left to `sweep`."""
        record = self.intact_model(name)
        self.objects.delete(self._model_key(name))
        if record is not None:
            self.delete_blob(record.version)

    def expire(self) -> None:
        """Delete the graphs and the models whose time is up."""
        now = time.time()
        for graph in self.graphs(after=""):
            if isinstance(graph, GraphRecord) and (graph.expires or now) < now:
                with suppress(NotFoundError):
                    self.delete_graph(graph.id)
        for model in self.models():
            if (model.expires or now) < now:
                self.delete_model(model.name)

    def sweep(self) -> None:
        """Remove the blobs that crashes left without a record."""
        newest: dict[str, float] = {}
        for entry in self.objects.entries(self.key("blobs")):
            blob = Path(entry.key).parent.name
            newest[blob] = max(newest.get(blob, 0), entry.modified)
        versions = [model.version for model in self.models()]
        named = {*self.names("graphs"), *self.names("jobs"), *versions}
        if len(versions) < len(self.names("models")):  # A damaged record may name any of them.
            named.update(blob for blob in newest if blob.startswith("model-"))
        for graph in {
            Path(each.key).parent.name for each in self.objects.entries(self.key("appends"))
        }:
            try:
                if self.objects.read(self._graph_key(graph)) is None:  # Deleted during an append.
                    self._delete_appends(graph)
                elif last := self.last_append(graph):
                    named.update(part.blob for part in last.parts)
            except DamagedError:
                named.update(blob for blob in newest if blob.startswith("append-"))
        for blob, modified in newest.items():
            if blob not in named and modified < time.time() - ORPHAN_S:
                self.delete_blob(blob)

    def _check_quota(self, size: int, coming: int) -> None:
        used = sum(entry.size for entry in self.objects.entries(self.key("blobs")))
        if used + coming > self.quota_bytes:
            raise TooLargeError(
                f"{size:,} more bytes would take the store past its quota of {self.quota_bytes:,}; "
                "delete graphs, models or jobs, or raise limits.store_bytes",
                code="quota_exceeded",
            )

    def _graph_key(self, graph: str) -> str:
        return self.key("graphs", f"{graph}.json")

    def _append_key(self, graph: str, number: int) -> str:
        return self.key("appends", graph, f"{number:012}.json")

    def _model_key(self, name: str) -> str:
        """The key holds a hash of the name, since a file system may ignore letter case."""
        return self.key("models", f"{hashlib.sha256(ascii(name).encode()).hexdigest()[:32]}.json")


def _parse(kind: type[RecordT], data: bytes) -> RecordT:
    check_version(STORE_RECORD, data, "a record in the store", NewerFormatError)
    return kind.model_validate_json(data)


def _crc32(file: Path) -> int:
    checksum = 0
    with file.open("rb") as stream:
        while chunk := stream.read(READ_BYTES):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


def _checksums_match(folder: Path) -> bool:
    try:
        checksums = _parse(Checksums, (folder / CHECKSUMS).read_bytes()).crc32
        return all(_crc32(folder / name) == checksum for name, checksum in checksums.items())
    except (FileNotFoundError, ValidationError):
        return False


def name_taken(name: str) -> ConflictError:
    return ConflictError(
        f"there is a model named {quote(name)} already; choose another name, or set replace",
        param="name",
        code="name_taken",
    )


def open_store(config: Config) -> Store:
    place = (config.store or str(attendant_home())).removeprefix("file://")
    if "://" not in place:
        return Store(Folder(Path(place).expanduser().resolve()), config.limits.store_bytes)
    from attendant.service.store.bucket import Bucket

    bucket = Bucket(place, instance_role=config.store_credentials == "instance")
    return Store(bucket, config.limits.store_bytes)


def check_store(config: Config) -> None:
    """Check at startup that the store answers, and that a bucket honours conditional writes."""
    try:
        (store := open_store(config)).names("models")
    except StoreError as error:
        raise StartupError(
            f"cannot use the store {config.store}: {first_line(error.__cause__ or error)}"
        ) from None
    if isinstance(bucket := store.objects, Folder):
        return
    key, is_overwritten = f"probes/{new_id('probe')}", False
    with suppress(StoreError):  # Where nothing can be written, nothing is overwritten.
        bucket.write(key, b"first")
        is_overwritten = bucket.create(key, b"second")
        bucket.delete(key)
    if is_overwritten:
        raise StartupError(
            f"the store {config.store} ignores conditional writes, so one replica could "
            "overwrite another's model; use a bucket that honours If-None-Match"
        )
