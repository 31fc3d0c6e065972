"""The peers for embeddings: sentence-transformers or CTranslate2, behind FastAPI with a batcher."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import uvicorn
from fastapi import FastAPI, Response
from numpy.typing import NDArray
from pydantic import BaseModel
from pydantic_core import to_json

from loadtests.batcher import Batcher
from loadtests.ctranslate2_peer import converted, peer_api

SOURCE = "sentence-transformers/all-MiniLM-L6-v2"
ENGINES = ("fp32", "bf16", "int8", "ctranslate2")
"""The first three are sentence-transformers' precisions."""

Embed = Callable[[list[str]], NDArray[np.float32]]


class Body(BaseModel):
    input: str


def sentence_transformers(engine: str, threads: int) -> Embed:
    import torch
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(threads)
    dtype = torch.bfloat16 if engine == "bf16" else torch.float32
    model: Any = SentenceTransformer(SOURCE, device="cpu", model_kwargs={"dtype": dtype})
    if engine == "int8":
        torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear}, inplace=True)
    return lambda texts: np.asarray(model.encode(texts, batch_size=len(texts)), np.float32)


def ctranslate2_encoder(threads: int) -> Embed:
    import ctranslate2
    from tokenizers import Tokenizer

    folder = converted(SOURCE)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    encoder = ctranslate2.Encoder(str(folder), compute_type="int8", intra_threads=threads)

    def embed(texts: list[str]) -> NDArray[np.float32]:
        ids = [tokenizer.encode(text).ids for text in texts]
        states = np.asarray(encoder.forward_batch(ids).last_hidden_state)
        sums = np.stack([row[: len(each)].sum(0) for row, each in zip(states, ids, strict=True)])
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))

    return embed


def make_api(engine: str, workers: int, threads: int, batch: int, wait_ms: int) -> FastAPI:
    batcher = Batcher[str, list[float]](batch, wait_ms / 1000)
    models = [
        ctranslate2_encoder(threads)
        if engine == "ctranslate2"
        else sentence_transformers(engine, threads)
        for _ in range(workers)
    ]

    def as_lists(model: Embed, texts: list[str]) -> list[list[float]]:
        return list(model(texts).tolist())

    api = peer_api([partial(batcher.work, partial(as_lists, model)) for model in models])

    @api.post("/v1/embeddings")
    async def embed(body: Body) -> Response:
        return Response(to_json({"data": [{"embedding": await batcher.ask(body.input)}]}))

    return api


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=ENGINES)
    for flag in ("--workers", "--threads", "--batch", "--wait-ms", "--port"):
        parser.add_argument(flag, type=int, required=True)
    args = parser.parse_args()
    api = make_api(args.engine, args.workers, args.threads, args.batch, args.wait_ms)
    uvicorn.run(api, host="127.0.0.1", port=args.port, log_level="warning", access_log=False)
