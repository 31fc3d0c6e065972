"""What a route asks of an encoder, and what it gets back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from attendant.core.warnings import ResultWarning
from attendant.runtime.bundle.encoder_task import Task
from attendant.runtime.encoder_tokenizer import Text
from attendant.runtime.pixels import Pixels
from attendant.service.tasks.model import TaskRequest

Given = Text | list[int] | Pixels
JobTask = Task | Literal["rerank"]
Result = TypeVar("Result")


@dataclass(frozen=True)
class Encoded(Generic[Result]):
    results: Sequence[Result]
    """One for each input."""
    tokens: int
    warnings: Sequence[ResultWarning] = ()


@dataclass(frozen=True, kw_only=True)
class EncoderRequest(TaskRequest[Encoded[Any]]):
    task: JobTask
    inputs: Sequence[Given]
    field: str = "input"
    """Where the request has its inputs, for messages."""
    truncate: bool = False
    top_k: int | None = None
    prompt: str | None = None
    """For an embedding. By default the model's own."""
