"""One tenant's part of the store.

Blobs never change. Each is written before the record that names it, and removed after it, so a
crash leaves at worst a blob that nothing names.
"""

import hashlib
import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from attendant.models.errors import quote
from attendant.service.config import Config
from attendant.service.errors import ConflictError, NotFoundError, TooLargeError, UnavailableError
from attendant.service.home import attendant_home
from attendant.service.keys import DEFAULT_TENANT as DEFAULT_TENANT
from attendant.service.store.bucket import Bucket
from attendant.service.store.folder import Folder
from attendant.service.store.objects import Objects
from attendant.service.store.records import (
    FORMAT_VERSION,
    ID_PATTERN,
    GraphRecord,
    ModelRecord,
    Versioned,
)
from attendant.service.store.scratch import scratch_root

ORPHAN_S = 86400
"""A younger blob that nothing names may be about to get its record, or be lent to a job."""

Kind = TypeVar("Kind", bound=Versioned)


@dataclass(frozen=True)
class Store:
    objects: Objects
    quota_bytes: int
    tenant: str = DEFAULT_TENANT

    def key(self, *parts: str) -> str:
        return "/".join(["tenants", self.tenant, *parts])

    def read(self, kind: type[Kind], key: str) -> Kind | None:
        if (data := self.objects.read(key)) is None:
            return None
        if (version := Versioned.model_validate_json(data).format_version) > FORMAT_VERSION:
            raise UnavailableError(
                f"the store holds a record of format {version}, and this release reads up to "
                f"{FORMAT_VERSION}; upgrade Attendant",
                code="newer_format",
            )
        return kind.model_validate_json(data)

    def names(self, section: str) -> list[str]:
        """Of the records in a section, in order."""
        keys = (Path(entry.key) for entry in self.objects.entries(self.key(section)))
        return sorted(key.stem for key in keys if key.suffix == ".json")

    @contextmanager
    def new_blob(self, blob: str, folder: Path) -> Iterator[None]:
        """Keep a folder's files, unless the block fails."""
        size = sum(file.stat().st_size for file in folder.iterdir())
        self._check_quota(size, coming=size)
        try:
            self.objects.upload(self.key("blobs", blob), folder)
            self._check_quota(size, coming=0)  # Another replica may have been writing too.
            yield
        except (TooLargeError, ConflictError, OSError):
            self.delete_blob(blob)
            raise

    def blob(self, blob: str) -> AbstractContextManager[Path]:
        return self.objects.download(self.key("blobs", blob), scratch_root())

    def delete_blob(self, blob: str) -> None:
        self.objects.delete(self.key("blobs", blob))

    def add_graph(self, record: GraphRecord, folder: Path) -> None:
        with self.new_blob(record.id, folder):
            self.objects.create(self._graph_key(record.id), record.model_dump_json().encode())

    def graph(self, graph: str) -> GraphRecord:
        record = re.fullmatch(ID_PATTERN, graph) and self.read(GraphRecord, self._graph_key(graph))
        if not record:
            raise NotFoundError(
                f"there is no graph {quote(graph)}; GET /v1/graphs lists them",
                param="graph",
                code="graph_not_found",
            )
        return record

    def graphs(self, after: str, limit: int) -> list[GraphRecord]:
        names = [name for name in self.names("graphs") if name > after][:limit]
        return list(filter(None, (self.read(GraphRecord, self._graph_key(name)) for name in names)))

    def delete_graph(self, graph: str) -> None:
        self.objects.delete(self._graph_key(self.graph(graph).id))
        self.delete_blob(graph)

    def publish_model(self, record: ModelRecord, folder: Path, replace: bool) -> None:
        key, data = self._model_key(record.name), record.model_dump_json().encode()
        with self.new_blob(record.version, folder):
            if self.objects.create(key, data):
                return
            if not replace:
                raise name_taken(record.name)
            earlier = self.model(record.name)
            self.objects.write(key, data)
        if earlier is not None:
            self.delete_blob(earlier.version)

    def model(self, name: str) -> ModelRecord | None:
        return self.read(ModelRecord, self._model_key(name))

    def models(self) -> list[ModelRecord]:
        records = (
            self.read(ModelRecord, self.key("models", f"{name}.json"))
            for name in self.names("models")
        )
        return sorted(filter(None, records), key=lambda record: record.name)

    def delete_model(self, record: ModelRecord) -> None:
        self.objects.delete(self._model_key(record.name))
        self.delete_blob(record.version)

    def sweep(self) -> None:
        """Remove the blobs that crashes left without a record."""
        newest: dict[str, float] = {}
        for entry in self.objects.entries(self.key("blobs")):
            blob = Path(entry.key).parent.name
            newest[blob] = max(newest.get(blob, 0), entry.modified)
        named = {
            *self.names("graphs"),
            *self.names("jobs"),
            *(model.version for model in self.models()),
        }
        for blob, modified in newest.items():
            if blob not in named and modified < time.time() - ORPHAN_S:
                self.delete_blob(blob)

    def _check_quota(self, size: int, coming: int) -> None:
        if (
            coming + sum(entry.size for entry in self.objects.entries(self.key("blobs")))
            > self.quota_bytes
        ):
            raise TooLargeError(
                f"{size:,} more bytes would take the store past its quota of {self.quota_bytes:,}; "
                "delete graphs, models or jobs, or raise limits.store_bytes",
                code="quota_exceeded",
            )

    def _graph_key(self, graph: str) -> str:
        return self.key("graphs", f"{graph}.json")

    def _model_key(self, name: str) -> str:
        """By a hash, since a file system may not tell letter cases apart."""
        return self.key("models", f"{hashlib.sha256(ascii(name).encode()).hexdigest()[:32]}.json")


def name_taken(name: str) -> ConflictError:
    return ConflictError(
        f"there is a model named {quote(name)} already; choose another name, or set replace",
        param="name",
        code="name_taken",
    )


def open_store(config: Config) -> Store:
    place = (config.store or str(attendant_home())).removeprefix("file://")
    objects: Objects = (
        Bucket(place) if "://" in place else Folder(Path(place).expanduser().resolve())
    )
    return Store(objects, config.limits.store_bytes)
