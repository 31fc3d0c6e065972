"""The server's one config. Flags override the environment, which overrides the YAML file."""

import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from attendant.export.bundle import Precision
from attendant.export.gcn.process import EXAMPLE
from attendant.models.graphs.options import SizeLimits
from attendant.service.translation.languages import parse_pair

DEFAULT_SOURCES = {
    "t5-small": "google-t5/t5-small",
    "smollm2-135m-instruct": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "citations": EXAMPLE,
}


def _checked_name(name: str) -> str:
    if not re.fullmatch(r"[\w][\w.+-]{0,127}", name):
        raise ValueError("a model's name is letters, digits, '.', '+', '_' and '-'")
    return name


def _checked_store(place: str) -> str:
    if "://" in place and not place.startswith(("file://", "s3://", "gs://", "az://")):
        raise ValueError("should be a folder, or a URL with s3://, gs:// or az://")
    return place


def default_name(source: str) -> str:
    """The last part of a hub id or of a path, in lower case."""
    last = Path(source).resolve().name.removeprefix("example:")
    return re.sub(r"[^\w.+-]+", "-", last.lower()).strip(".+-")


ModelName = Annotated[str, AfterValidator(_checked_name)]
PairText = Annotated[str, AfterValidator(lambda text: str(parse_pair(text)))]


class _Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )


class Limits(_Section):
    deadline_s: PositiveFloat = 300
    queue_requests: Annotated[int, Field(ge=1, le=2000)] = 256
    """Requests that one model holds at once, waiting or running. HAProxy takes 4,096 in all."""
    body_bytes: PositiveInt = 32 * 2**20
    json_depth: Annotated[int, Field(ge=2, le=500)] = 64
    texts: PositiveInt = 2048
    characters: PositiveInt = 1_000_000
    beam_size: PositiveInt = 16
    upload_bytes: PositiveInt = SizeLimits.upload_bytes
    graph_nodes: Annotated[int, Field(ge=1, le=10**9)] = SizeLimits.graph_nodes
    graph_edges: Annotated[int, Field(ge=1, le=5 * 10**8)] = SizeLimits.graph_edges
    """Both directions and the self-loops have to fit an index of 32 bits."""
    graph_columns: PositiveInt = SizeLimits.graph_columns
    graph_json_values: PositiveInt = 8_000_000
    explained_nodes: PositiveInt = 100
    store_bytes: PositiveInt = 50 * 2**30
    queue_jobs: PositiveInt = 32
    running_jobs: PositiveInt = 2
    worker_memory_mb: PositiveInt | None = None
    """By default half of the machine's."""


class ModelConfig(_Section):
    source: Annotated[str, Field(pattern=r"^[^\x00-\x1f]+$")]
    revision: str | None = None
    precision: Precision | None = None
    """Unset, a bundle keeps its own and a checkpoint gets int8. Graph models stay fp32."""
    threads: Annotated[int, Field(ge=1, le=256)] | None = None
    cache_mb: PositiveInt | None = None
    """Unset, it depends on the kind of model."""
    max_rows: Annotated[int, Field(ge=1, le=4096)] = 128
    languages: Annotated[list[PairText], Field(min_length=1)] | None = None
    prompt: str | None = None

    @model_validator(mode="after")
    def _prompt_has_its_pair(self) -> Self:
        if self.prompt is not None and len(self.languages or ()) != 1:
            raise ValueError(
                "a prompt asks for one language pair: name it in languages, as [en-de]"
            )
        return self


def _default_models() -> dict[str, ModelConfig]:
    return {name: ModelConfig(source=source) for name, source in DEFAULT_SOURCES.items()}


class Config(_Section):
    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    port: Annotated[int, Field(ge=1, le=65535)] = 8000
    allow_unauthenticated: bool = False
    """Needed to listen beyond loopback."""
    store: Annotated[str, AfterValidator(_checked_store)] | None = None
    """A folder or a bucket's URL. By default `ATTENDANT_HOME`."""
    limits: Limits = Limits()
    models: dict[ModelName, ModelConfig] = Field(default_factory=_default_models, min_length=1)
