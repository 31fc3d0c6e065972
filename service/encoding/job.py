"""What a route asks of an encoder, and what it gets back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from attendant.export.runtime.passages import Text
from attendant.export.runtime.pixels import Pixels
from attendant.models.encoder_task import Task
from attendant.models.notices import Notice

Given = Text | list[int] | Pixels
JobTask = Task | Literal["rerank"]
Result = TypeVar("Result")


@dataclass(frozen=True, kw_only=True)
class Job:
    task: JobTask
    inputs: Sequence[Given]
    field: str = "input"
    """Where the request has its inputs, for messages."""
    truncate: bool = False
    top_k: int | None = None
    prompt: str | None = None
    """For an embedding. By default the model's own."""
    deadline: float


@dataclass(frozen=True)
class Encoded(Generic[Result]):
    results: Sequence[Result]
    """One for each input."""
    tokens: int
    notices: Sequence[Notice] = ()
