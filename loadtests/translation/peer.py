"""The peer: CTranslate2 in int8 behind FastAPI, with a dynamic batcher.

It answers the part of `/v1/translate` that the benchmark uses, for one language pair.
"""

import asyncio
from dataclasses import dataclass
from pathlib import Path

import ctranslate2
from fastapi import FastAPI
from pydantic import BaseModel
from tokenizers import Tokenizer

from loadtests.ctranslate2_peer import COMPUTE_TYPES, peer_api, serve_peer

PROMPT = "translate English to German: "


class Body(BaseModel):
    text: str
    beam_size: int


@dataclass(frozen=True)
class Waiting:
    tokens: list[str]
    beam_size: int
    answer: asyncio.Future[list[str]]


class Batcher:
    """A free worker takes the oldest sentence, and those nearest to it in length."""

    def __init__(self, translator: ctranslate2.Translator, size: int, wait_s: float) -> None:
        self._translator = translator
        self._size = size
        self._wait_s = wait_s
        self._waiting: list[Waiting] = []
        self._arrived = asyncio.Event()

    async def translate(self, tokens: list[str], beam_size: int) -> list[str]:
        waiting = Waiting(tokens, beam_size, asyncio.get_running_loop().create_future())
        self._waiting.append(waiting)
        self._arrived.set()
        return await waiting.answer

    async def work(self) -> None:
        while True:
            await self._arrived.wait()
            if len(self._waiting) < self._size:
                await asyncio.sleep(self._wait_s)
            if batch := self._take():
                results = await asyncio.to_thread(
                    self._translator.translate_batch,
                    [waiting.tokens for waiting in batch],
                    beam_size=batch[0].beam_size,
                    # As Attendant does, so that a sentence that loops costs both the same.
                    max_decoding_length=3 * max(len(waiting.tokens) for waiting in batch) + 10,
                )
                for waiting, result in zip(batch, results, strict=True):
                    waiting.answer.set_result(result.hypotheses[0])

    def _take(self) -> list[Waiting]:
        alike = [w for w in self._waiting if w.beam_size == self._waiting[0].beam_size]
        alike.sort(key=lambda waiting: abs(len(waiting.tokens) - len(self._waiting[0].tokens)))
        batch = alike[: self._size]
        self._waiting = [waiting for waiting in self._waiting if waiting not in batch]
        if not self._waiting:
            self._arrived.clear()
        return batch


def make_api(
    folder: Path, workers: int, threads: int, batch: int, wait_ms: float, device: str = "cpu"
) -> FastAPI:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    ids = tokenizer.get_vocab()
    translator = ctranslate2.Translator(
        str(folder),
        device,
        compute_type=COMPUTE_TYPES[device],
        inter_threads=workers,
        intra_threads=threads,
    )
    batcher = Batcher(translator, batch, wait_ms / 1000)

    api = peer_api([batcher.work] * workers)

    @api.post("/v1/translate")
    async def translate(body: Body) -> dict[str, list[dict[str, str]]]:
        tokens = await batcher.translate(
            tokenizer.encode(PROMPT + body.text).tokens, body.beam_size
        )
        text = tokenizer.decode([ids[token] for token in tokens])
        return {"translations": [{"text": text}]}

    return api


if __name__ == "__main__":
    serve_peer(make_api, __doc__)
