"""A tenant's short requests beside another's heavy load, and beside one ordinary request."""

import argparse
import asyncio
import itertools
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from attendant.graphs.example import write_example
from attendant.service.serve.network import free_ports
from loadtests.generation.corpus import add_text_option, read_text, windows
from loadtests.graphs.generated import power_law
from loadtests.server import ATTENDANT, running

LONG_TOKENS = 7700
HEAD_START_S = 3
PAUSE_S = 1
SENTENCE = "The committee will meet again next week."
HI = {"messages": [{"role": "user", "content": "Hi"}], "seed": 0}

Send = Callable[[httpx.AsyncClient], Awaitable[httpx.Response]]


@dataclass(frozen=True)
class Scenario:
    name: str
    ordinary: Send
    heavy: Sequence[Send]
    short: Sequence[str]


def completion(prompts: Iterator[list[int]], **fields: int) -> Send:
    body = {"max_tokens": 200, "ignore_eos": True, **fields}
    return lambda client: client.post("/v1/completions", json={"prompt": next(prompts), **body})


def file_of(text: str) -> Send:
    files = {"file": ("text.txt", text.encode())}
    return lambda client: client.post("/v1/translate/file?target=de", files=files)


def stalled_upload(client: httpx.AsyncClient) -> Awaitable[httpx.Response]:
    async def body() -> AsyncIterator[bytes]:
        yield b'--x\r\nContent-Disposition: form-data; name="file"; filename="a.txt"\r\n\r\nHello'
        await asyncio.Event().wait()

    headers = {"Content-Type": "multipart/form-data; boundary=x"}
    return client.post("/v1/translate/file?target=de", content=body(), headers=headers)


def labelling(files: dict[str, bytes], label: str) -> Send:
    return lambda client: client.post("/v1/graphs/label", files=files, data={"label": label})


def short_requests(folder: Path) -> dict[str, Send]:
    nodes, edges = write_example(folder)
    translation = {"text": SENTENCE, "target": "de"}
    return {
        "chat": lambda client: client.post("/v1/chat/completions", json=HI),
        "translation": lambda client: client.post("/v1/translate", json=translation),
        "embedding": lambda client: client.post("/v1/embeddings", json={"input": SENTENCE}),
        "file": file_of(SENTENCE),
        "fit": labelling({"nodes": nodes.read_bytes(), "edges": edges.read_bytes()}, "field"),
    }


def scenarios(text: str) -> list[Scenario]:
    """Each long prompt starts at another token, so that none is found in the prefix cache."""
    (tokens,) = windows(text, 2 * LONG_TOKENS, 1)
    long = (tokens[start : start + LONG_TOKENS] for start in itertools.count())
    short = itertools.repeat(tokens[:30])
    fit = labelling({"file": power_law(5000, 25_000, 32, 4).npz()}, "y")
    texts = ["chat", "translation", "embedding"]
    return [
        Scenario("Six prompts of 7,700 tokens", completion(short), [completion(long)] * 6, texts),
        Scenario(
            "Two requests with n: 64", completion(short), [completion(short, n=64)] * 2, texts
        ),
        Scenario("16 stalled uploads", file_of(SENTENCE), [stalled_upload] * 16, ["file"]),
        Scenario("32 fits", fit, [fit] * 32, ["chat", "fit"]),
    ]


@asynccontextmanager
async def beside(client: httpx.AsyncClient, load: Sequence[Send]) -> AsyncIterator[None]:
    """Each request is sent again when it is answered, and after a refusal a little later."""

    async def repeat(send: Send) -> None:
        while True:
            if (response := await send(client)).status_code in (408, 429):
                await asyncio.sleep(5 * PAUSE_S)
            else:
                response.raise_for_status()

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(repeat(send)) for send in load]
        await asyncio.sleep(HEAD_START_S)
        yield
        for task in tasks:
            task.cancel()


async def times_ms(
    client: httpx.AsyncClient, sends: Sequence[Send], count: int
) -> list[list[float]]:
    times: list[list[float]] = [[] for _ in sends]
    for _, (send, own) in itertools.product(range(count), zip(sends, times, strict=True)):
        start = time.monotonic()
        (await send(client)).raise_for_status()
        own.append((time.monotonic() - start) * 1000)
        await asyncio.sleep(PAUSE_S)
    return times


async def compare(url: str, scenario: Scenario, sends: Sequence[Send], count: int) -> None:
    a, b = (
        httpx.AsyncClient(
            base_url=url, headers={"Authorization": f"Bearer {key}"}, timeout=600, trust_env=False
        )
        for key in "ab"
    )
    async with a, b:
        await times_ms(b, sends, 1)  # Warm up.
        async with beside(a, [scenario.ordinary]):
            ordinary = await times_ms(b, sends, count)
        async with beside(a, scenario.heavy):
            heavy = await times_ms(b, sends, count)
    for name, usual, loaded in zip(scenario.short, ordinary, heavy, strict=True):
        base, median = statistics.median(usual), statistics.median(loaded)
        figures = f"{base:,.0f} | {median:,.0f} | {median / base:.1f} | {max(loaded):,.0f}"
        print(f"| {scenario.name} | {name} | {figures} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_text_option(parser)
    parser.add_argument("--requests", type=int, default=9, help="of each kind; default: 9")
    parser.add_argument("--only", default="", help="the loads with this in their name")
    args = parser.parse_args()
    with TemporaryDirectory() as folder:
        environment = {"ATTENDANT_API_KEYS": "a:a,b:b", "ATTENDANT_STORE": folder}
        short = short_requests(Path(folder))
        with running([ATTENDANT, "serve"], free_ports(1)[0], environment) as server:
            print("| Load | Request | Beside one, ms | Beside the load | Ratio | Slowest |")
            for scenario in scenarios(read_text(args.text)):
                if args.only in scenario.name:
                    sends = [short[name] for name in scenario.short]
                    asyncio.run(compare(server.url, scenario, sends, args.requests))


if __name__ == "__main__":
    main()
