"""The server's one config. Flags override the environment, which overrides the YAML file."""

import math
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from attendant.core.languages import parse_pair
from attendant.core.validation import lower_case
from attendant.export.gcn.process import EXAMPLE
from attendant.graphs.options import SizeLimits
from attendant.runtime.bundle.files import Device, Precision
from attendant.runtime.bundle.generation_config import GenerationConfig

DEFAULT_SOURCES = {
    "t5-small": "google-t5/t5-small",
    "smollm2-135m-instruct": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "all-minilm-l6-v2": "sentence-transformers/all-MiniLM-L6-v2",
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


def _checked_origin(origin: str) -> str:
    """Normalize an origin to the form in a browser's `Origin` header."""
    origin = re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin.lower().rstrip("/"))
    if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[a-z0-9_.:\[\]-]+", origin):
        raise ValueError("should be an origin such as https://app.example.org, with no path, or *")
    return origin


def _checked_host(name: str) -> str:
    if not re.fullmatch(r"\*|(\*\.)?[a-z0-9_.-]+", name := name.lower().rstrip(".")):
        raise ValueError("should be a name such as models.example.org or *.example.org, no port")
    return name


def _listed(value: object) -> object:
    return [item.strip() for item in value.split(",")] if isinstance(value, str) else value


def default_name(source: str) -> str:
    """The last part of a hub id or of a path, in lower case."""
    last = Path(source).resolve().name.removeprefix("example:")
    return re.sub(r"[^\w.+-]+", "-", last.lower()).strip(".+-")


ModelName = Annotated[str, AfterValidator(_checked_name)]
HostName = Annotated[str, AfterValidator(_checked_host)]
Origin = Annotated[str, AfterValidator(_checked_origin)]
PairText = Annotated[str, AfterValidator(lambda text: str(parse_pair(text)))]


class _Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )


class Limits(_Section):
    """The `limits` section. docs/configuration.md says what each bounds."""

    deadline_s: PositiveFloat = 300
    queue_requests: Annotated[int, Field(ge=1, le=2000)] = 256
    """Requests that one model holds at once, waiting or running. HAProxy takes 4,096 in all."""
    requests_per_minute: PositiveInt | None = None
    """For each tenant, at each replica that takes HTTP requests."""
    stuck_s: PositiveFloat = 60
    """An engine whose step takes longer has its replica replaced."""
    body_bytes: PositiveInt = 32 * 2**20
    body_timeout_s: PositiveFloat = 30
    """The longest pause in a body that is being sent."""
    json_depth: Annotated[int, Field(ge=2, le=500)] = 64
    texts: PositiveInt = 2048
    characters: PositiveInt = 1_000_000
    beam_size: PositiveInt = 16
    upload_bytes: PositiveInt = SizeLimits.upload_bytes
    document_bytes: PositiveInt = 128 * 2**20
    """The largest image or file to translate, after any decompression."""
    queue_files: PositiveInt = 16
    """Files to translate that a replica holds at once."""
    glossary_bytes: PositiveInt = 32 * 2**20
    """For all of a tenant's stored glossaries together."""
    translation_memory_bytes: PositiveInt = 64 * 2**20
    image_pixels: PositiveInt = 50_000_000
    """Of one image, or of one frame of a video."""
    media_seconds: PositiveFloat = 24 * 3600
    video_frames: PositiveInt = 250_000
    video_pixels: PositiveInt = 20_000_000_000
    attention_weights: PositiveInt = 4_000_000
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
    """By default half of the machine's, or of the container's."""


class Deployment(_Section):
    """What each replica reserves, and how many there are."""

    num_cpus: NonNegativeFloat | None = None
    num_gpus: Annotated[float, Field(ge=0, le=1)] = 0
    """A model runs on one GPU. Replicas with fractions share one."""
    min_replicas: NonNegativeInt = 1
    max_replicas: PositiveInt | None = None
    target_load: PositiveFloat = 32
    """The running or waiting sequences that autoscaling aims at for each replica."""
    upscale_delay_s: NonNegativeFloat = 5
    downscale_delay_s: NonNegativeFloat = 300
    surge: bool = True
    """Start a new version's replica before an old one stops, which needs room for one more."""

    @property
    def most_replicas(self) -> int:
        return self.max_replicas or max(self.min_replicas, 1)

    @property
    def cores(self) -> int | None:
        return math.ceil(self.num_cpus) if self.num_cpus else None

    @model_validator(mode="after")
    def _bounds_are_in_order(self) -> Self:
        if self.min_replicas > self.most_replicas:
            raise ValueError("min_replicas is more than max_replicas")
        return self


class ModelConfig(_Section):
    """One entry of the `models` section."""

    source: Annotated[str, Field(pattern=r"^[^\x00-\x1f]+$")]
    revision: str | None = None
    precision: Precision | None = None
    """Unset, a bundle keeps its own and a checkpoint gets its device's. Graph models stay fp32."""
    device: Device | None = None
    """Unset, `cuda` if its replica reserves a GPU, or its source is a bundle for one."""
    threads: Annotated[int, Field(ge=1, le=256)] | None = None
    cache_mb: PositiveInt | None = None
    """The size of the KV cache. Unset, it depends on the kind of model."""
    max_rows: Annotated[int, Field(ge=1, le=4096)] = 128
    context: Annotated[int, Field(ge=64)] | None = None
    """Shortens a decoder's context. On a GPU, each sequence takes memory for all of it."""
    languages: Annotated[list[PairText], Field(min_length=1)] | None = None
    prompt: str | None = None
    prompts: dict[str, str] | None = None
    """For an embedding model: named prompts, beside or in place of the checkpoint's."""
    default_prompt_name: str | None = None
    generation: GenerationConfig | None = None
    """Defaults for completions and chats, over those of the checkpoint."""
    quality_checks: bool = True
    """If false, a translation is the model's own, even where it is invented or changes a number."""
    deployment: Deployment | None = None
    """Unset, the model runs in the replicas that take the HTTP requests."""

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
    """Needed to listen beyond loopback without API keys."""
    allowed_hosts: Annotated[list[HostName], BeforeValidator(_listed)] = []
    """Names that a server without API keys answers to, beside IP addresses and localhost."""
    cors_origins: Annotated[list[Origin], BeforeValidator(_listed)] = []
    log_level: Annotated[Literal["info", "warning", "error"], BeforeValidator(lower_case)] = "info"
    store: Annotated[str, AfterValidator(_checked_store)] | None = None
    """A folder or a bucket's URL. By default `ATTENDANT_HOME`."""
    store_credentials: Literal["environment", "instance"] = "environment"
    """With `instance`, a bucket may ask the cloud's metadata service for the machine's role."""
    limits: Limits = Limits()
    models: dict[ModelName, ModelConfig] = Field(default_factory=_default_models, min_length=1)
    deployment: Deployment = Deployment()
    """The ingress deployment, whose replicas take the HTTP requests."""

    @model_validator(mode="after")
    def _someone_takes_requests(self) -> Self:
        if not self.deployment.min_replicas:
            raise ValueError(
                "deployment.min_replicas should be at least 1; only a model's may be 0"
            )
        return self

    def device_of(self, name: str) -> Device | None:
        """The device that a model runs on, or None if the config leaves that to its bundle."""
        model = self.models[name]
        return model.device or ("cuda" if (model.deployment or self.deployment).num_gpus else None)

    def alone(self, name: str) -> "Config":
        """The config of a replica in the model's own deployment."""
        model = self.models[name]
        assert model.deployment is not None
        cpus = model.deployment.num_cpus
        reserved = {"num_cpus": (model.threads or 1) if cpus is None else cpus}
        return self.model_copy(
            update={
                "models": {name: model.model_copy(update={"deployment": None})},
                "deployment": model.deployment.model_copy(update=reserved),
            }
        )
