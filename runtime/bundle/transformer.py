"""The bundle of a model that generates tokens: an encoder-decoder, or a decoder-only model."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator

from attendant.core.languages import by_code
from attendant.core.validation import Frozen
from attendant.core.versions import TRANSFORMER_BUNDLE
from attendant.runtime.bundle.files import (
    ATTENTION,
    BLOCK_COPY,
    CACHE_COPY,
    CACHE_TRANSFER,
    DECODER,
    ENCODER,
    PAGED_DECODER,
    SAMPLER,
    TARGET_TOKENIZER,
    TOKENIZER,
    WEIGHTS,
    AttentionShape,
    Device,
    HalfPrecision,
    Precision,
    check_files,
    native_files,
    read_manifest,
)
from attendant.runtime.bundle.generation_config import GenerationConfig
from attendant.runtime.bundle.media import Palette, Speech

Kind = Literal["encoder-decoder", "decoder"]
FILES_BY_KIND: dict[Kind, tuple[str, ...]] = {
    "encoder-decoder": (ENCODER, DECODER, ATTENTION, CACHE_COPY, WEIGHTS, TOKENIZER),
    "decoder": (DECODER, ATTENTION, CACHE_COPY, CACHE_TRANSFER, WEIGHTS, TOKENIZER),
}
PAGED_FILES = (
    *PAGED_DECODER.values(),
    *BLOCK_COPY.values(),
    SAMPLER,
    ATTENTION,
    WEIGHTS,
    TOKENIZER,
)


class Shape(Frozen):
    """The model's sizes, from which the KV cache is laid out and a request's length is limited."""

    layers: PositiveInt
    heads: PositiveInt
    """The number of key-value heads."""
    head_size: PositiveInt
    vocabulary: PositiveInt
    """The size of the output vocabulary."""
    source_vocabulary: PositiveInt | None = None
    """The size of the encoder's vocabulary, if it has an embedding of its own."""
    source_features: PositiveInt | None = None
    """If set, the encoder reads `max_source_tokens` vectors of this size, and no token ids."""
    max_source_tokens: NonNegativeInt
    """0 for a decoder-only model."""
    max_target_tokens: PositiveInt
    windows: tuple[PositiveInt | None, ...] = ()
    """Each decoder layer's sliding window, if any layer has one."""
    short_context: PositiveInt | None = None
    """With LongRoPE, a longer sequence has other rotary positions, from its first token on."""


class Chat(Frozen):
    """The checkpoint's Jinja chat template."""

    template: str
    tokens: dict[str, str]
    """The special tokens that a template may name, such as `bos_token`."""


class Languages(Frozen):
    """A translation model's languages, each with the id of its language token if it has one."""

    sources: dict[str, int | None] = Field(default_factory=dict)
    targets: dict[str, int | None] = Field(default_factory=dict)
    default_source: int | None = None
    """The language token that the tokenizer adds. The real source's token replaces it."""
    target_in: Literal["source", "start"] = "start"
    """Where the target's token goes: before the source text, or after the start tokens."""
    target_prompts: dict[str, str] = Field(default_factory=dict)
    """For a model that is told the target by a prefix, as MADLAD is: each language's prefix."""

    @field_validator("sources", "targets")
    @classmethod
    def _codes_are_standard(cls, tokens: dict[str, int | None]) -> dict[str, int | None]:
        """A manifest may have a model's own name for a language, such as `pob` for `pt-BR`."""
        return by_code(tokens)


class Manifest(Frozen):
    """The contents of `manifest.json`. A field with a default is one that format 4 lacks."""

    format_version: int = TRANSFORMER_BUNDLE.current
    kind: Kind
    family: str
    source: str
    revision: str | None
    precision: Precision
    device: Device
    """The device that it was exported for. A bundle for `cuda` also runs on a CPU, slowly."""
    created: int
    """The time of the export, in seconds since 1970."""
    shape: Shape
    start_tokens: tuple[int, ...]
    end_token: int
    other_end_tokens: tuple[int, ...]
    unknown_token: int | None
    """The id of `<unk>` in the output vocabulary."""
    target_tokenizer: bool = False
    """Whether the output has a tokenizer of its own."""
    prompts: dict[str, str]
    """For each language pair that the checkpoint declares ("en-de"), what precedes the text."""
    languages: Languages | None
    banned_tokens: tuple[int, ...]
    """Tokens that are never generated."""
    generation: GenerationConfig | None = None
    refined_layers: tuple[str, ...] = ()
    """The linear layers with more bits than the others: about 14 in int8, and 8 in int4."""
    chat: Chat | None
    speech: Speech | None = None
    palette: Palette | None = None
    attention: AttentionShape | None
    """None for a model that reads no text, which has no graph of attention weights."""
    native: bool
    """Whether the bundle has the native graph variants."""
    paged: HalfPrecision | None = None
    """For a decoder with a paged KV cache: the type of that, and of its activations on a GPU."""
    weight_bytes: NonNegativeInt = 0
    """The size of its weights, for a process that has only the manifest."""
    sha256: dict[str, str]

    @property
    def files(self) -> list[str]:
        names = [
            *(PAGED_FILES if self.paged else FILES_BY_KIND[self.kind]),
            *[TARGET_TOKENIZER] * self.target_tokenizer,
        ]
        lacking = [ATTENTION] * (not self.attention) + [TOKENIZER] * bool(self.palette)
        names = [name for name in names if name not in lacking]
        return names + native_files(names, self.sha256) * self.native

    @property
    def reads_text(self) -> bool:
        return not (self.speech or self.palette)

    @property
    def end_tokens(self) -> frozenset[int]:
        return frozenset((self.end_token, *self.other_end_tokens))


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest
    device: Device = "cpu"
    """The device to run it on."""
    cache_room: float | None = field(default=None, compare=False)
    """The bytes that its KV cache may take by default. None leaves it the whole machine's room."""

    def tokenizer_file(self, *, target: bool) -> Path:
        is_own = target and self.manifest.target_tokenizer
        return self.folder / (TARGET_TOKENIZER if is_own else TOKENIZER)


def open_bundle(folder: Path) -> Bundle:
    """Read the manifest, and check every file against it."""
    manifest = read_manifest(folder, Manifest)
    check_files(folder, manifest.files, manifest.sha256)
    return Bundle(folder, manifest)
