"""The peer: CTranslate2 in int8 behind FastAPI, with a dynamic batcher.

It answers the part of `/v1/translate` that the benchmark uses, for one language pair.
"""

from collections.abc import Iterable, Sized
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import ctranslate2
from fastapi import FastAPI
from pydantic import BaseModel
from tokenizers import Tokenizer

from loadtests.batcher import Batcher
from loadtests.ctranslate2_peer import COMPUTE_TYPES, peer_api, serve_peer

PROMPT = "translate English to German: "


class Body(BaseModel):
    text: str
    beam_size: int


@dataclass(frozen=True)
class Sentence:
    tokens: list[str]
    beam_size: int

    def __len__(self) -> int:
        return len(self.tokens)


def most_tokens(sources: Iterable[Sized]) -> int:
    """As Attendant does, so that a sentence that loops costs both the same."""
    return 3 * max(map(len, sources)) + 10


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

    def run(batch: list[Sentence]) -> list[list[str]]:
        results = translator.translate_batch(
            [sentence.tokens for sentence in batch],
            beam_size=batch[0].beam_size,
            max_decoding_length=most_tokens(batch),
        )
        return [result.hypotheses[0] for result in results]

    batcher = Batcher[Sentence, list[str]](batch, wait_ms / 1000)
    api = peer_api([partial(batcher.work, run)] * workers)

    @api.post("/v1/translate")
    async def translate(body: Body) -> dict[str, list[dict[str, str]]]:
        sentence = Sentence(tokenizer.encode(PROMPT + body.text).tokens, body.beam_size)
        tokens = await batcher.ask(sentence, kind=body.beam_size)
        text = tokenizer.decode([ids[token] for token in tokens])
        return {"translations": [{"text": text}]}

    return api


if __name__ == "__main__":
    serve_peer(make_api, __doc__)
