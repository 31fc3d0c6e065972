"""What all kinds of bundle share: file names, reading the manifest, and checking the files."""

import hashlib
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel, PositiveInt, ValidationError

from attendant.core.errors import BundleError
from attendant.core.validation import Frozen
from attendant.core.versions import ENCODER_BUNDLE, GRAPH_BUNDLE, TRANSFORMER_BUNDLE, check_version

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
"""For each portable graph, the file of its native variant, which calls our own kernels."""
PAGED_DECODER = {"cuda": "paged_decoder.onnx", "cpu": "reference_decoder.onnx"}
BLOCK_COPY = {"cuda": "block_copy.onnx", "cpu": "reference_block_copy.onnx"}
"""The graphs over a paged cache, by device. The CPU's compute in fp32, with plain attention."""
SAMPLER = "sampler.onnx"
MATRICES = "matrices.json"
"""Where the native graphs' matrices are among the weights."""
PREPACKED = "panels.bin"
"""In format 4, in its place: a second copy of those matrices, in the kernels' order."""

Precision = Literal["fp32", "bf16", "fp16", "int8", "int4"]
HalfPrecision = Literal["bf16", "fp16"]
QUANTIZED = ("int8", "int4")
Device = Literal["cpu", "cuda"]
Side = Literal["encoder", "decoder", "cross"]
Schema = TypeVar("Schema", bound=BaseModel)
_VERSIONS_BY_KIND = {"encoder": ENCODER_BUNDLE, "graph": GRAPH_BUNDLE}


class AttentionShape(Frozen):
    """How many layers and heads a bundle's graph of attention weights has."""

    layers: dict[Side, PositiveInt]
    heads: PositiveInt


class ManifestHeader(BaseModel):
    """The part of a manifest that says which schema reads the rest."""

    kind: str = ""


def native_files(portable: Iterable[str], listed: Container[str] = ()) -> list[str]:
    """The files that the native variants of these graphs add to a bundle with these checksums."""
    return [
        PREPACKED if PREPACKED in listed else MATRICES,
        *(NATIVE[name] for name in portable if name in NATIVE),
    ]


def is_bundle(folder: Path) -> bool:
    """Whether the folder looks like a bundle, even a damaged one."""
    return sum((folder / name).is_file() for name in (MANIFEST, CACHE_COPY, SAMPLER, WEIGHTS)) >= 2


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
        kind = ManifestHeader.model_validate_json(text).kind
        versions = _VERSIONS_BY_KIND.get(kind, TRANSFORMER_BUNDLE)
        check_version(versions, text, f"the bundle {folder}", BundleError)
        return schema.model_validate_json(text)
    except FileNotFoundError:
        raise _damaged(folder, f"{MANIFEST} is missing") from None
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"])) or "its text"
        raise _damaged(folder, f"{MANIFEST} is invalid at {where}") from None


def _damaged(folder: Path, fault: str) -> BundleError:
    return BundleError(f"the bundle {folder} is damaged: {fault}; delete it and export it again")


def is_safetensors(file: Path) -> bool:
    """Whether a file starts as safetensors do: with the length of a JSON header, then that."""
    with suppress(OSError), file.open("rb") as stream:
        start = stream.read(9)
        return start[8:] == b"{" and int.from_bytes(start[:8], "little") < file.stat().st_size
    return False
