"""The store's records: small JSON documents. Large data is in a blob, a folder of files."""

import secrets
import time
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from attendant.core.versions import STORE_RECORD
from attendant.core.warnings import ResultWarning
from attendant.graphs.columns import Column
from attendant.graphs.schema import GraphSchema
from attendant.runtime.gcn.card import ColumnUse, Validation
from attendant.runtime.gcn.config import GraphTask

ID_PATTERN = r"[a-z]+-[0-9a-f]{24}"


def new_id(kind: str) -> str:
    """A unique id that starts with `kind`. Ids of one kind sort by age."""
    return f"{kind}-{time.time_ns() // 1000:014x}{secrets.token_hex(5)}"


class Versioned(BaseModel):
    model_config = ConfigDict(frozen=True)

    format_version: int = 1


class BundleRecord(Versioned):
    """A configured model's bundle, which belongs to no tenant."""

    blob: str


class ExportLease(Versioned):
    """Says that a process is exporting a bundle. Once it has expired, another may take over."""

    lease_end: float
    token: str = Field(default_factory=lambda: secrets.token_hex(8))
    """Makes each lease differ, since a bucket takes equal bytes for the writer's own retry."""


class DownloadRecord(Versioned):
    filename: str
    media_type: str
    expires: float


class Checksums(Versioned):
    """The checksums of a blob's files, stored beside them. Older blobs have none."""

    crc32: dict[str, int]


class Record(Versioned):
    tenant: str
    created: int = Field(default_factory=lambda: int(time.time()))


class Dictionary(BaseModel):
    """A glossary's terms for one language pair."""

    source: str
    target: str
    terms: dict[str, str]


class GlossaryRecord(Record):
    id: str
    name: str
    dictionaries: list[Dictionary]


class MemoryRecord(Record):
    """A tenant's translation memory."""

    units: list[dict[str, str]]
    """Each is one segment by its languages. Of two for the same source, the later counts."""


class GraphRecord(Record):
    """A stored graph, whose blob has the same id."""

    format_version: int = STORE_RECORD.current
    id: str
    node_count: int
    edge_count: int
    directed: bool
    graph_column: str | None
    columns: list[Column]
    warnings: list[ResultWarning]
    graph_schema: GraphSchema = GraphSchema()
    edge_columns: list[Column] = []
    expires: int | None = None


class AppendedPart(BaseModel):
    blob: str
    size: int
    """Its nodes and edges."""


class AppendRecord(Record):
    """The state of a stored graph after its `number`th append. Only the last one counts."""

    format_version: int = STORE_RECORD.current
    number: int
    parts: list[AppendedPart]
    """Everything that was appended so far, in order."""
    node_count: int
    edge_count: int


class ModelRecord(Record):
    """A model that a tenant has fitted or imported."""

    format_version: int = STORE_RECORD.current
    name: str
    version: str
    """The id of the blob that holds its bundle."""
    job: str | None = None
    """The job that fitted it."""
    task: GraphTask
    classes: list[str]
    features: list[str]
    validation: Validation | None
    expires: int | None = None


class JobRecord(Record):
    id: str
    lease_end: float
    """The job's replica keeps renewing this. Once it has passed, the job counts as interrupted."""


class JobResult(BaseModel):
    model: str | None = Field(None, description="The name that a fitted model is served under.")
    model_version: str | None = None
    validation: Validation | None = Field(description="Null if there were too few labels.")
    features: list[str] = Field(description="The columns that the model learnt from.")
    columns: list[ColumnUse] = Field([], description="The type and the use of each column.")
    warnings: list[ResultWarning]


class FileResult(BaseModel):
    filename: str = Field(description="With the target in it.", examples=["guide.de.md"])
    media_type: str
    source: str = Field(description="The language that it was translated from.", examples=["en"])
    characters: int = Field(description="Of the text that was translated.")
    warnings: list[ResultWarning]


class JobProgress(Record):
    format_version: int = STORE_RECORD.current
    progress: float
    result: JobResult | None = None
    """Written before the model's record. Once that names this version, the job has succeeded."""


class JobFault(BaseModel):
    message: str
    type: str
    param: str | None
    code: str | None


class JobEnd(Record):
    """How a job ended. A job without this record is queued or running."""

    format_version: int = STORE_RECORD.current
    status: Literal["succeeded", "failed", "cancelled"]
    result: JobResult | None = None
    error: JobFault | None = None
    file: FileResult | None = None
    """In place of `result`, for a translation."""
    output: Literal["json", "csv", "file"] | None = None
    """Set if predictions or a translation are in a blob with the job's id."""
