"""Pack an answer's parts into messages between replicas, each of which costs more than a token."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import TypeVar

PAUSE_S = 0.02

Part = TypeVar("Part")


async def all_at_once(parts: AsyncGenerator[Part]) -> AsyncGenerator[list[Part]]:
    yield [part async for part in parts]


async def one_by_one(parts: AsyncGenerator[Part]) -> AsyncGenerator[list[Part]]:
    """For parts that are large."""
    async with aclosing(parts):
        async for part in parts:
            yield [part]


async def in_bursts(parts: AsyncGenerator[Part]) -> AsyncGenerator[list[Part]]:
    """A part leaves at once, unless a burst has just left. An error follows the parts before it."""
    ready: list[Part] = []
    news = asyncio.Event()

    async def collect() -> None:
        try:
            async with aclosing(parts):
                async for part in parts:
                    ready.append(part)
                    news.set()
        finally:
            news.set()

    collecting = asyncio.create_task(collect())
    try:
        while ready or not collecting.done():
            await news.wait()
            news.clear()
            if burst := ready.copy():
                ready.clear()
                yield burst
                await asyncio.wait([collecting], timeout=PAUSE_S)
        await collecting
    finally:
        collecting.cancel()
