"""A model in a deployment of its own, as the replica that takes HTTP requests sees it."""

from collections.abc import AsyncGenerator
from typing import Any, Literal, Protocol

Status = Literal["ready", "starting", "idle", "unavailable"]
Method = Literal["translate", "generate", "encode", "attend", "infer"]


class Remote(Protocol):
    def call(
        self, method: Method, job: object, deadline: float, *, streamed: bool
    ) -> AsyncGenerator[Any]:
        """What a replica's method yields. Unless `streamed`, that comes only once it is whole."""

    def status(self) -> Status:
        """Blocks."""


async def answer_of(remote: Remote, method: Method, job: object, deadline: float) -> Any:
    """For a method whose answer has one part."""
    (answer,) = [part async for part in remote.call(method, job, deadline, streamed=False)]
    return answer
