"""The bundle of an encoder-only model, which embeds or classifies and generates no text."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveInt

from attendant.core.validation import Frozen
from attendant.core.versions import ENCODER_BUNDLE
from attendant.runtime.bundle.files import (
    ATTENTION,
    ENCODER,
    TOKENIZER,
    WEIGHTS,
    AttentionShape,
    Device,
    Precision,
    check_files,
    native_files,
    read_manifest,
)
from attendant.runtime.bundle.media import Images

EncoderTask = Literal[
    "embedding",
    "classification",
    "fill-mask",
    "entities",
    "answer",
    "image-classification",
    "video-classification",
    "detection",
]
VISION_TASKS = ("image-classification", "video-classification", "detection")
Pooling = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
"""The pooling modes, under sentence-transformers' names."""


class Embedding(Frozen):
    """How an embedding model turns a text into a vector: its prompts, pooling and normalization."""

    pooling: tuple[Pooling, ...] = ("mean",)
    normalize: bool = False
    prompt: str = ""
    """The prefix of a text for which no prompt is named."""
    prompts: dict[str, str] | None = None
    """The named prompts. None in a bundle of format 4, which did not keep them."""
    default_prompt_name: str | None = None
    pools_prompt: bool = True
    dimensions: PositiveInt | None = None
    """If set, vectors are truncated to this many dimensions."""


HEAD = "head.onnx"
PLAIN = "plain.onnx"
PADDED = "padded.onnx"
PACKED_ENCODER = "packed_encoder.onnx"
GRAPHS = (ENCODER, PACKED_ENCODER, HEAD, ATTENTION, PLAIN, PADDED)


class PairTemplate(Frozen):
    """The words that a decoder which reranks reads around a query and a document."""

    query: tuple[str, str]
    document: tuple[str, str]

    def filled(self, query: str, document: str) -> tuple[str, str]:
        return query.join(self.query), document.join(self.document)


class Texts(Frozen):
    max_tokens: PositiveInt
    vocabulary: PositiveInt
    mask_token: int | None = None
    unpooled_token: int | None = None
    """A decoder classifies by its last token that is not this one, which transformers pads with."""
    pair_template: PairTemplate | None = None


class TracedModel(Frozen):
    """Marks a classifier that was traced from transformers, and runs one input at a time."""

    free_tokens: int | None = None
    """If set, a longer text is padded to `max_tokens`, and runs in a graph of its own."""
    pad_token: int = 0


class EncoderManifest(Frozen):
    format_version: int = ENCODER_BUNDLE.current
    kind: Literal["encoder"] = "encoder"
    family: str
    source: str
    revision: str | None
    precision: Precision
    device: Device
    created: int
    task: EncoderTask
    inputs: Texts | Images
    labels: tuple[str, ...] = ()
    scores: Literal["softmax", "sigmoid", "raw"] = "softmax"
    embedding: Embedding | None = None
    pooling: Pooling = "cls"
    """How a classifier of texts makes one vector of its tokens' states."""
    has_head: bool = True
    plain: TracedModel | None = None
    attention: AttentionShape | None = None
    native: bool = False
    packed: bool = False
    """Whether the encoder also has a graph with unpadded attention, which only CUDA can run."""
    sha256: dict[str, str] = Field(default_factory=dict)

    @property
    def reads_text(self) -> bool:
        return isinstance(self.inputs, Texts)

    @property
    def files(self) -> list[str]:
        if self.plain:
            graphs = [PLAIN] * (self.plain.free_tokens != 0)
            graphs += [PADDED] * (self.plain.free_tokens is not None)
        else:
            graphs = [ENCODER, *[HEAD] * self.has_head, *[ATTENTION] * bool(self.attention)]
            graphs += [PACKED_ENCODER] * self.packed
            graphs += native_files(graphs, self.sha256) * self.native
        return [*graphs, WEIGHTS, *[TOKENIZER] * self.reads_text]


@dataclass(frozen=True)
class EncoderBundle:
    folder: Path
    manifest: EncoderManifest
    device: Device = "cpu"
    """The device to run it on."""


def open_encoder_bundle(folder: Path) -> EncoderBundle:
    manifest = read_manifest(folder, EncoderManifest)
    check_files(folder, manifest.files, manifest.sha256)
    return EncoderBundle(folder, manifest)
