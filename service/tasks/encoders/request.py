"""The encoder task's request and result."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from attendant.core.warnings import ResultWarning
from attendant.runtime.bundle.encoder import EncoderTask
from attendant.runtime.encoder_tokenizer import Text
from attendant.runtime.pixels import Pixels
from attendant.service.tasks.model import TaskRequest

RawInput = Text | list[int] | Pixels
"""A text or a pair of texts, token ids, or a preprocessed image or video."""
RequestedTask = EncoderTask | Literal["rerank"]
Result = TypeVar("Result")


@dataclass(frozen=True)
class EncoderResult(Generic[Result]):
    results: Sequence[Result]
    """One for each input: a vector, a logit, labels, spans or objects, depending on the task."""
    tokens: int
    warnings: Sequence[ResultWarning] = ()


@dataclass(frozen=True, kw_only=True)
class EncoderRequest(TaskRequest[EncoderResult[Any]]):
    task: RequestedTask
    inputs: Sequence[RawInput]
    field: str = "input"
    """The field of the HTTP body that holds the inputs, which errors and warnings name."""
    truncate: bool = False
    top_k: int | None = None
    threshold: float = 0
    """The score above which a detector's objects are kept."""
    prompt: str | None = None
    """Put before each text to embed. None means the model's default prompt."""
    max_document_tokens: int | None = None
    """Cuts the second text of each pair."""
    max_windows: int | None = None


def input_size(raw: RawInput) -> int:
    """The input's length in characters, or in tokens if it is token ids."""
    return sum(map(len, raw)) if isinstance(raw, tuple) else len(raw)
