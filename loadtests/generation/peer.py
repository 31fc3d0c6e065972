"""A peer: CTranslate2 in int8 behind FastAPI, with a dynamic batcher.

It answers the part of `/v1/completions` that the benchmark uses: token ids in, streamed.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import ctranslate2
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from pydantic import BaseModel
from tokenizers import Tokenizer

from loadtests.ctranslate2_peer import COMPUTE_TYPES, peer_api, serve_peer


class Body(BaseModel):
    prompt: list[int]
    max_tokens: int
    top_k: int


@dataclass(frozen=True)
class Waiting:
    tokens: list[str]
    max_tokens: int
    top_k: int
    written: asyncio.Queue[int | Exception] = field(default_factory=asyncio.Queue)


async def work(
    generator: ctranslate2.Generator, queue: asyncio.Queue[Waiting], size: int, wait_s: float
) -> None:
    """Nothing can join one of CTranslate2's batches once it runs."""
    while True:
        batch = [await queue.get()]
        if queue.qsize() < size - 1:
            await asyncio.sleep(wait_s)
        batch += [queue.get_nowait() for _ in range(min(size - 1, queue.qsize()))]
        try:
            await asyncio.to_thread(_generate, generator, batch, asyncio.get_running_loop())
        except Exception as error:
            for waiting in batch:
                waiting.written.put_nowait(error)


def _generate(
    generator: ctranslate2.Generator, batch: Sequence[Waiting], loop: asyncio.AbstractEventLoop
) -> None:
    def on_token(step: ctranslate2.GenerationStepResult) -> bool:
        loop.call_soon_threadsafe(batch[step.batch_id].written.put_nowait, step.token_id)
        return False

    length = max(waiting.max_tokens for waiting in batch)
    generator.generate_batch(
        [waiting.tokens for waiting in batch],
        include_prompt_in_result=False,  # This reads the prompts in one pass.
        min_length=length,
        max_length=length,
        sampling_topk=batch[0].top_k,
        callback=on_token,
    )


def make_api(
    folder: Path, workers: int, threads: int, batch: int, wait_ms: float, device: str = "cpu"
) -> FastAPI:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    generator = ctranslate2.Generator(
        str(folder),
        device,
        compute_type=COMPUTE_TYPES[device],
        inter_threads=workers,
        intra_threads=threads,
    )
    names = {token: name for name, token in tokenizer.get_vocab().items()}
    queue: asyncio.Queue[Waiting] = asyncio.Queue()

    api = peer_api([partial(work, generator, queue, batch, wait_ms / 1000)] * workers)

    async def events(body: Body) -> AsyncIterator[str]:
        waiting = Waiting([names[token] for token in body.prompt], body.max_tokens, body.top_k)
        queue.put_nowait(waiting)
        for _ in range(body.max_tokens):
            if isinstance(token := await waiting.written.get(), Exception):
                raise token
            text = tokenizer.decode([token])
            yield f"data: {json.dumps({'choices': [{'text': text}]})}\n\n"
        usage = {"prompt_tokens": len(body.prompt), "completion_tokens": body.max_tokens}
        yield f"data: {json.dumps({'usage': usage})}\n\ndata: [DONE]\n\n"

    @api.post("/v1/completions")
    async def complete(body: Body) -> StreamingResponse:
        return StreamingResponse(events(body), media_type="text/event-stream")

    return api


if __name__ == "__main__":
    serve_peer(make_api, __doc__)
