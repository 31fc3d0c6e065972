"""What the store writes down. A record is small, and names the blob that holds the bulk."""

import secrets
import time
from typing import Final, Literal

from pydantic import BaseModel, ConfigDict, Field

from attendant.core.warnings import ResultWarning
from attendant.graphs.columns import Column
from attendant.runtime.gcn.card import ColumnUse, Validation
from attendant.runtime.gcn.config import Task

FORMAT_VERSION: Final = 2
"""Format 2 adds the types `date` and `ignore`, and baselines. Records without them stay at 1."""
ID_PATTERN = r"[a-z]+-[0-9a-f]{24}"


def new_id(kind: str) -> str:
    """Ids sort by age."""
    return f"{kind}-{time.time_ns() // 1000:014x}{secrets.token_hex(5)}"


class Versioned(BaseModel):
    model_config = ConfigDict(frozen=True)

    format_version: int = 1


class BundleRecord(Versioned):
    """A configured model's bundle, which belongs to no tenant."""

    blob: str


class ExportLease(Versioned):
    lease_end: float


class DownloadRecord(Versioned):
    filename: str
    media_type: str
    expires: float


class Checksums(Versioned):
    """A file in each blob. The first release wrote none."""

    crc32: dict[str, int]


class Record(Versioned):
    tenant: str
    created: int = Field(default_factory=lambda: int(time.time()))


class GraphRecord(Record):
    """Its blob has the same id."""

    format_version: int = FORMAT_VERSION
    id: str
    node_count: int
    edge_count: int
    directed: bool
    graph_column: str | None
    columns: list[Column]
    warnings: list[ResultWarning]


class ModelRecord(Record):
    format_version: int = FORMAT_VERSION
    name: str
    version: str
    """The id of the blob that holds its bundle."""
    job: str | None = None
    """The job that fitted it."""
    task: Task
    classes: list[str]
    features: list[str]
    validation: Validation | None


class JobRecord(Record):
    id: str
    lease_end: float
    """Its replica keeps moving this on. Once it has passed, nobody works on the job."""


class JobResult(BaseModel):
    model: str | None = Field(None, description="The name that a fitted model is served under.")
    model_version: str | None = None
    validation: Validation | None = Field(description="Null if there were too few labels.")
    features: list[str] = Field(description="The columns that the model learnt from.")
    columns: list[ColumnUse] = Field([], description="The type and the use of each column.")
    warnings: list[ResultWarning]


class JobProgress(Record):
    format_version: int = FORMAT_VERSION
    progress: float
    result: JobResult | None = None
    """Written before the model's record. Once that names this version, the job has succeeded."""


class JobFault(BaseModel):
    message: str
    type: str
    param: str | None
    code: str | None


class JobEnd(Record):
    format_version: int = FORMAT_VERSION
    status: Literal["succeeded", "failed", "cancelled"]
    result: JobResult | None = None
    error: JobFault | None = None
    output: Literal["json", "csv"] | None = None
    """Set if predictions are in a blob with the job's id."""
