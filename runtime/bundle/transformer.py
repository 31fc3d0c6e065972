"""The bundle format: a folder of ONNX graphs, their weights, a tokeniser and a manifest."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator

from attendant.core.languages import by_code
from attendant.core.validation import Frozen
from attendant.runtime.bundle.files import (
    ATTENTION,
    CACHE_COPY,
    CACHE_TRANSFER,
    DECODER,
    ENCODER,
    FORMAT_VERSION,
    TARGET_TOKENIZER,
    TOKENIZER,
    WEIGHTS,
    AttentionShape,
    Device,
    Precision,
    check_files,
    native_files,
    read_manifest,
)
from attendant.runtime.bundle.generation_config import GenerationConfig

FILES = (ENCODER, DECODER, CACHE_COPY, WEIGHTS, TOKENIZER)

Kind = Literal["encoder-decoder", "decoder"]
FILES_BY_KIND: dict[Kind, tuple[str, ...]] = {
    "encoder-decoder": FILES,
    "decoder": (DECODER, CACHE_COPY, CACHE_TRANSFER, WEIGHTS, TOKENIZER),
}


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
    attention: AttentionShape | None = None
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


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest
    device: Device = "cpu"
    """Where it is to run."""

    def tokenizer_file(self, *, target: bool) -> Path:
        is_own = target and self.manifest.target_tokenizer
        return self.folder / (TARGET_TOKENIZER if is_own else TOKENIZER)


def open_bundle(folder: Path) -> Bundle:
    """Read the manifest, and check every file against it."""
    manifest = read_manifest(folder, Manifest)
    check_files(folder, manifest.files, manifest.sha256)
    return Bundle(folder, manifest)
