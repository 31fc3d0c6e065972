"""What all bundles share: their files' names, the manifest's header, and checksums."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Final, Literal, TypeVar

from pydantic import BaseModel, PositiveInt, ValidationError

from attendant.core.errors import BundleError, DeviceError
from attendant.core.validation import Frozen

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
NATIVE = {name: f"native_{name}" for name in (ENCODER, DECODER, CACHE_COPY, CACHE_TRANSFER)}
"""An int8 graph's twin, for where our own kernels run."""
PREPACKED = "panels.bin"
"""The twins' matrices, in the order in which those kernels read them."""

Precision = Literal["fp32", "fp16", "int8"]
Device = Literal["cpu", "cuda"]
DEFAULT_PRECISION: dict[Device, Precision] = {"cpu": "int8", "cuda": "fp16"}
Side = Literal["encoder", "decoder", "cross"]
Schema = TypeVar("Schema", bound=BaseModel)


class AttentionShape(Frozen):
    """Of the attention weights that a bundle can show."""

    layers: dict[Side, PositiveInt]
    heads: PositiveInt


class ManifestHeader(BaseModel):
    """What the manifests of all kinds and versions have."""

    format_version: int
    kind: str = "encoder-decoder"


def precision_on(device: Device, wanted: Precision | None) -> Precision:
    if device == "cuda" and wanted not in (None, "fp16"):
        raise DeviceError(
            f"ONNX Runtime has no CUDA kernels for our {wanted} graphs; on a GPU, use fp16"
        )
    return wanted or DEFAULT_PRECISION[device]


def native_files(portable: Iterable[str]) -> list[str]:
    return [PREPACKED, *(NATIVE[name] for name in portable if name in NATIVE)]


def is_bundle(folder: Path) -> bool:
    """Whether the folder is meant to be a bundle, be it whole or not."""
    return sum((folder / name).is_file() for name in (MANIFEST, CACHE_COPY, WEIGHTS)) >= 2


def checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def check_files(folder: Path, names: Iterable[str], sha256: Mapping[str, str]) -> None:
    for name in names:
        if not (folder / name).is_file():
            raise _damaged(folder, f"{name} is missing")
        if checksum(folder / name) != sha256.get(name):
            raise _damaged(folder, f"{name} does not match its checksum")


def read_manifest(folder: Path, schema: type[Schema]) -> Schema:
    try:
        text = (folder / MANIFEST).read_bytes()
        version = ManifestHeader.model_validate_json(text).format_version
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
