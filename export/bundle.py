"""The bundle format: a folder of ONNX graphs, their weights, a tokeniser and a manifest."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Final, Literal, TypeVar

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, ValidationError, field_validator

from attendant.export.errors import BundleError, DeviceError
from attendant.export.generation_config import GenerationConfig
from attendant.export.languages import by_code
from attendant.models.frozen import Frozen

FORMAT_VERSION: Final = 5
"""Covers the manifest, and the names and meanings of the graphs' inputs and outputs.

Each format only adds to the one before. 2: the kind `decoder`, fp16, `cuda`, and fields with
defaults. 3: the graph for attention weights. 4: the native graphs, and the operators in them.
5: a tokeniser and a vocabulary of the target's own, a prompt for each target, the checkpoint's
generation settings, and refined layers.
"""

MANIFEST = "manifest.json"
ENCODER = "encoder.onnx"
DECODER = "decoder.onnx"
ATTENTION = "attention.onnx"
CACHE_COPY = "cache_copy.onnx"
CACHE_TRANSFER = "cache_transfer.onnx"
WEIGHTS = "weights.bin"
TOKENIZER = "tokenizer.json"
TARGET_TOKENIZER = "target_tokenizer.json"
FILES = (ENCODER, DECODER, CACHE_COPY, WEIGHTS, TOKENIZER)
NATIVE = {name: f"native_{name}" for name in (ENCODER, DECODER, CACHE_COPY, CACHE_TRANSFER)}
"""An int8 graph's twin, for where our own kernels run."""
PANELS = "panels.bin"
"""The twins' matrices, in the order in which those kernels read them."""

Kind = Literal["encoder-decoder", "decoder"]
FILES_BY_KIND: dict[Kind, tuple[str, ...]] = {
    "encoder-decoder": FILES,
    "decoder": (DECODER, CACHE_COPY, CACHE_TRANSFER, WEIGHTS, TOKENIZER),
}

Precision = Literal["fp32", "fp16", "int8"]
Device = Literal["cpu", "cuda"]
DEFAULT_PRECISION: dict[Device, Precision] = {"cpu": "int8", "cuda": "fp16"}
Side = Literal["encoder", "decoder", "cross"]
Schema = TypeVar("Schema", bound=BaseModel)


class Shape(Frozen):
    """The sizes that a cache and a request have to respect."""

    layers: PositiveInt
    heads: PositiveInt
    """Of keys and values."""
    head_size: PositiveInt
    vocabulary: PositiveInt
    """Of the tokens that the model writes."""
    source_vocabulary: PositiveInt | None = None
    """Of those that its encoder reads, if it has an embedding of its own."""
    max_source_tokens: NonNegativeInt
    """0 for a decoder."""
    max_target_tokens: PositiveInt


class Extent(Frozen):
    """Of the attention weights that a bundle can show."""

    layers: dict[Side, PositiveInt]
    heads: PositiveInt


class Chat(Frozen):
    template: str
    """In Jinja, as the checkpoint has it."""
    tokens: dict[str, str]
    """The special tokens that a template may name, such as `bos_token`."""


class Languages(Frozen):
    """Of a model with no prompts by pair. Each has the token that names it, if one does."""

    sources: dict[str, int | None] = Field(default_factory=dict)
    targets: dict[str, int | None] = Field(default_factory=dict)
    default_source: int | None = None
    """The tokeniser writes this one, and the source's token takes its place."""
    target_in: Literal["source", "start"] = "start"
    """The target's token comes before the source, or after the start tokens."""
    target_prompts: dict[str, str] = Field(default_factory=dict)
    """What precedes the text, where that is how a target is named."""

    @field_validator("sources", "targets")
    @classmethod
    def _codes_are_standard(cls, tokens: dict[str, int | None]) -> dict[str, int | None]:
        """A manifest may have a model's own name for a language, such as `pob` for `pt-BR`."""
        return by_code(tokens)


class Manifest(Frozen):
    format_version: Literal[1, 2, 3, 4, 5] = FORMAT_VERSION
    kind: Kind = "encoder-decoder"
    family: str
    source: str
    revision: str | None
    precision: Precision
    device: Device = "cpu"
    """What it was made for. A bundle for `cuda` also runs on a CPU, slowly."""
    created: int
    """In seconds since 1970."""
    shape: Shape
    start_tokens: tuple[int, ...]
    end_token: int
    other_end_tokens: tuple[int, ...] = ()
    unknown_token: int | None
    """Among those that the model writes."""
    target_tokenizer: bool = False
    """Whether what it writes has a tokeniser of its own."""
    prompts: dict[str, str]
    """For each language pair that the checkpoint declares ("en-de"), what precedes the text."""
    languages: Languages | None = None
    banned_tokens: tuple[int, ...] = ()
    """These are never written."""
    generation: GenerationConfig | None = None
    """None if the export is from before these were read."""
    refined_layers: tuple[str, ...] = ()
    """In int8: the linear layers that have more bits."""
    chat: Chat | None = None
    attention: Extent | None = None
    native: bool = False
    sha256: dict[str, str]

    @property
    def files(self) -> list[str]:
        names = [*FILES_BY_KIND[self.kind], *[ATTENTION] * bool(self.attention)]
        names += [TARGET_TOKENIZER] * self.target_tokenizer
        return names + native_files(names) * self.native

    @property
    def end_tokens(self) -> frozenset[int]:
        return frozenset((self.end_token, *self.other_end_tokens))


class Outline(BaseModel):
    """What the manifests of all kinds and versions have."""

    format_version: int
    kind: str = "encoder-decoder"


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest
    device: Device = "cpu"
    """Where it is to run."""

    def tokenizer_file(self, *, target: bool) -> Path:
        is_own = target and self.manifest.target_tokenizer
        return self.folder / (TARGET_TOKENIZER if is_own else TOKENIZER)


def precision_on(device: Device, wanted: Precision | None) -> Precision:
    if device == "cuda" and wanted not in (None, "fp16"):
        raise DeviceError(
            f"ONNX Runtime has no CUDA kernels for our {wanted} graphs; on a GPU, use fp16"
        )
    return wanted or DEFAULT_PRECISION[device]


def native_files(portable: Iterable[str]) -> list[str]:
    return [PANELS, *(NATIVE[name] for name in portable if name in NATIVE)]


def is_bundle(folder: Path) -> bool:
    """Whether the folder is meant to be a bundle, be it whole or not."""
    return sum((folder / name).is_file() for name in (MANIFEST, CACHE_COPY, WEIGHTS)) >= 2


def checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def open_bundle(folder: Path) -> Bundle:
    """Read the manifest, and check every file against it."""
    manifest = read_manifest(folder, Manifest)
    check_files(folder, manifest.files, manifest.sha256)
    return Bundle(folder, manifest)


def check_files(folder: Path, names: Iterable[str], sha256: Mapping[str, str]) -> None:
    for name in names:
        if not (folder / name).is_file():
            raise _damaged(folder, f"{name} is missing")
        if checksum(folder / name) != sha256.get(name):
            raise _damaged(folder, f"{name} does not match its checksum")


def read_manifest(folder: Path, schema: type[Schema]) -> Schema:
    try:
        text = (folder / MANIFEST).read_bytes()
        version = Outline.model_validate_json(text).format_version
        if version > FORMAT_VERSION:
            raise BundleError(
                f"the bundle {folder} has format {version}, and this release reads up to "
                f"{FORMAT_VERSION}; upgrade Attendant"
            )
        return schema.model_validate_json(text)
    except FileNotFoundError:
        raise _damaged(folder, f"{MANIFEST} is missing") from None
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"])) or "its text"
        raise _damaged(folder, f"{MANIFEST} is invalid at {where}") from None


def _damaged(folder: Path, fault: str) -> BundleError:
    return BundleError(f"the bundle {folder} is damaged: {fault}; delete it and export it again")
