"""Send requests for a while, and note what became of each. A failure is a result too."""

import asyncio
import json
import random
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import aiohttp
import numpy as np

from attendant.service.client.transport import authorization

TIMEOUT_S = 120
MOST_IN_FLIGHT = 2000
BROKEN = 0
"""The status of a request whose connection failed, or that timed out."""


@dataclass(frozen=True)
class Ask:
    name: str
    path: str
    body: Mapping[str, object] | None = None
    """Without one, it is a GET."""


@dataclass(frozen=True)
class Outcome:
    ask: Ask
    sent: float
    """On the clock of `time.monotonic`."""
    seconds: float
    status: int
    answer: bytes

    @property
    def is_whole(self) -> bool:
        return self.status == 200 and is_whole(self.answer)

    @property
    def error(self) -> Mapping[str, str]:
        """That of the answer, or of a stream's last event."""
        last = self.answer.strip().rpartition(b"data: ")[2]
        return dict(json.loads(last)["error"])


Send = Callable[[Ask, float], Coroutine[None, None, None]]


def is_whole(answer: bytes) -> bool:
    return not answer.startswith(b"data: ") or answer.endswith(b"data: [DONE]\n\n")


def closed_loop(url: str, asks: Iterator[Ask], clients: int, seconds: float) -> list[Outcome]:
    """Each client sends its next request when its last is answered."""
    end = time.monotonic() + seconds
    return _run(url, _clients(asks, clients, lambda: time.monotonic() > end), [])


def open_loop(url: str, asks: Iterator[Ask], rate: float, seconds: float) -> list[Outcome]:
    """Requests arrive at random, `rate` a second, however many are unanswered.

    A request's time counts from when it was due, so a sender that falls behind hides nothing.
    """
    chance = random.Random(0)
    offsets = sorted(chance.uniform(0, seconds) for _ in range(max(round(rate * seconds), 1)))

    async def arrive(send: Send) -> None:
        start = time.monotonic()
        async with asyncio.TaskGroup() as group:
            for offset in offsets:
                await asyncio.sleep(start + offset - time.monotonic())
                group.create_task(send(next(asks), start + offset))

    return _run(url, arrive, [])


@contextmanager
def meanwhile(
    url: str, asks: Iterator[Ask], clients: int, pause_s: float = 0
) -> Iterator[list[Outcome]]:
    """A closed loop for the length of the block. The list fills as the answers come."""
    stop, outcomes = threading.Event(), list[Outcome]()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(_run, url, _clients(asks, clients, stop.is_set, pause_s), outcomes)
        try:
            yield outcomes
        finally:
            stop.set()
            running.result()


def throughput(outcomes: Sequence[Outcome], start: float, end: float) -> float:
    """Whole answers a second, of those that ended between these times."""
    ends = (each.sent + each.seconds for each in outcomes if each.is_whole)
    return sum(start <= ended < end for ended in ends) / (end - start)


def latency_ms(outcomes: Sequence[Outcome], percentile: float) -> float:
    seconds = [each.seconds for each in outcomes] or [np.inf]
    return float(np.percentile(seconds, percentile, method="nearest")) * 1000


def _clients(
    asks: Iterator[Ask], count: int, is_over: Callable[[], bool], pause_s: float = 0
) -> Callable[[Send], Awaitable[None]]:
    async def client(send: Send) -> None:
        while not is_over():
            await send(next(asks), time.monotonic())
            await asyncio.sleep(pause_s)

    async def together(send: Send) -> None:
        await asyncio.gather(*(client(send) for _ in range(count)))

    return together


def _run(
    url: str, sender: Callable[[Send], Awaitable[None]], outcomes: list[Outcome]
) -> list[Outcome]:
    async def run() -> None:
        async def send(ask: Ask, due: float) -> None:
            method = "GET" if ask.body is None else "POST"
            try:
                async with session.request(method, url + ask.path, json=ask.body) as response:
                    status, answer = response.status, await response.read()
            except (aiohttp.ClientError, TimeoutError) as error:
                status, answer = BROKEN, repr(error).encode()
            outcomes.append(Outcome(ask, due, time.monotonic() - due, status, answer))

        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=MOST_IN_FLIGHT),
            timeout=aiohttp.ClientTimeout(TIMEOUT_S),
            headers=authorization(),
        ) as session:
            await sender(send)

    asyncio.run(run())
    return outcomes
