"""A model in a deployment of its own, as the replica that takes HTTP requests sees it."""

from collections.abc import AsyncGenerator
from typing import Any, Literal, Protocol

Status = Literal["ready", "starting", "idle", "unavailable"]
Method = Literal["translate", "generate", "infer"]


class Remote(Protocol):
    def call(
        self, method: Method, job: object, deadline: float, *, streamed: bool
    ) -> AsyncGenerator[Any]:
        """What a replica's method yields. Unless `streamed`, that comes only once it is whole."""

    def status(self) -> Status:
        """Blocks."""
