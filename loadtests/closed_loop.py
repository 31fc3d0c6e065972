"""A fixed number of clients, each of which sends its next request when the last is answered."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import aiohttp
import numpy as np

TIMEOUT_S = 900

Body = Mapping[str, object]
"""It goes as JSON, or as a form if it has a `file`."""


@dataclass(frozen=True)
class Run:
    seconds: float
    latencies: Sequence[float]
    answers: Sequence[bytes]
    """In the order of the requests."""
    arrivals: Sequence[Sequence[float]] = ()
    """For each answer, when its parts came, in seconds after the request."""

    @property
    def throughput(self) -> float:
        return len(self.answers) / self.seconds

    def latency_ms(self, percentile: float) -> float:
        return float(np.percentile(self.latencies, percentile)) * 1000


def drive(url: str | Sequence[str], bodies: Sequence[Body], clients: int) -> Run:
    """Post each body once. Any failed request fails the run. Clients share out several URLs."""
    return asyncio.run(_drive([url] if isinstance(url, str) else url, bodies, clients))


def _encoded(body: Body) -> dict[str, Any]:
    if "file" not in body:
        return {"json": body}
    form = aiohttp.FormData()
    for name, value in body.items():
        form.add_field(name, value, filename=name if name == "file" else None)
    return {"data": form}


async def _drive(urls: Sequence[str], bodies: Sequence[Body], clients: int) -> Run:
    pending = iter(enumerate(bodies))
    latencies: list[float] = []
    answers = [b""] * len(bodies)
    arrivals: list[list[float]] = [[] for _ in bodies]

    async def client(session: aiohttp.ClientSession, url: str) -> None:
        for index, body in pending:
            sent = time.perf_counter()
            async with session.post(url, **_encoded(body), raise_for_status=True) as response:
                async for part in response.content.iter_any():
                    arrivals[index].append(time.perf_counter() - sent)
                    answers[index] += part
            latencies.append(time.perf_counter() - sent)

    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout(TIMEOUT_S)
    ) as session:
        started = time.perf_counter()
        await asyncio.gather(*(client(session, urls[each % len(urls)]) for each in range(clients)))
        return Run(time.perf_counter() - started, latencies, answers, arrivals)
