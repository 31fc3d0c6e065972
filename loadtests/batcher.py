"""The dynamic batcher in front of a peer."""

import asyncio
from collections.abc import Callable, Hashable, Sequence, Sized
from dataclasses import dataclass
from typing import Generic, TypeVar

Input = TypeVar("Input", bound=Sized)
Output = TypeVar("Output")


@dataclass(frozen=True, eq=False)
class Waiting(Generic[Input, Output]):
    given: Input
    kind: Hashable
    answer: asyncio.Future[Output]


class Batcher(Generic[Input, Output]):
    """A free worker takes the oldest input, and those of its kind that are nearest in length."""

    def __init__(self, size: int, wait_s: float) -> None:
        self._size, self._wait_s = size, wait_s
        self._waiting: list[Waiting[Input, Output]] = []
        self._arrived = asyncio.Event()

    async def ask(self, given: Input, kind: Hashable = None) -> Output:
        answer: asyncio.Future[Output] = asyncio.get_running_loop().create_future()
        self._waiting.append(Waiting(given, kind, answer))
        self._arrived.set()
        return await answer

    async def work(self, run: Callable[[list[Input]], Sequence[Output]]) -> None:
        while True:
            await self._arrived.wait()
            if len(self._waiting) < self._size:
                await asyncio.sleep(self._wait_s)
            if batch := self._take():
                outputs = await asyncio.to_thread(run, [waiting.given for waiting in batch])
                for waiting, output in zip(batch, outputs, strict=True):
                    waiting.answer.set_result(output)

    def _take(self) -> list[Waiting[Input, Output]]:
        alike = [each for each in self._waiting if each.kind == self._waiting[0].kind]
        alike.sort(key=lambda each: abs(len(each.given) - len(self._waiting[0].given)))
        batch = alike[: self._size]
        self._waiting = [waiting for waiting in self._waiting if waiting not in batch]
        if not self._waiting:
            self._arrived.clear()
        return batch
