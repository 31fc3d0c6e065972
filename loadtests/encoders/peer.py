"""The peers for embeddings, behind FastAPI with a batcher.

sentence-transformers reaches ONNX Runtime and OpenVINO through Optimum, which does not install
beside our transformers. So those two are called directly, on the model as Optimum exports it.
"""

import argparse
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import uvicorn
from fastapi import FastAPI, Response
from numpy.typing import NDArray
from pydantic import BaseModel
from pydantic_core import to_json

from attendant.core.system import attendant_home
from loadtests.batcher import Batcher
from loadtests.ctranslate2_peer import converted, peer_api

SOURCE = "sentence-transformers/all-MiniLM-L6-v2"
EXPORTED = "Xenova/all-MiniLM-L6-v2"
ENGINES = {
    "sentence-transformers": ("fp32", "bf16"),
    "ONNX Runtime": ("onnx-fp32", "onnx-int8"),
    "OpenVINO": ("openvino-fp32", "openvino-int8"),
    "CTranslate2": ("ctranslate2",),
}
"""Each peer's precisions."""
CALIBRATION_TEXTS = 100

SUPPORT_TEXTS = Path(__file__).parents[1] / "translation" / "support" / "test.en"

Inputs = dict[str, NDArray[np.int64]]
Embed = Callable[[list[str]], NDArray[np.float32]]


class Body(BaseModel):
    input: str


def sentence_transformers(engine: str, threads: int) -> Embed:
    import torch
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(threads)
    dtype = torch.bfloat16 if engine == "bf16" else torch.float32
    model: Any = SentenceTransformer(SOURCE, device="cpu", model_kwargs={"dtype": dtype})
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


def exported_encoder(engine: str, threads: int) -> Embed:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(SOURCE, "tokenizer.json"))
    tokenizer.enable_padding()
    name = "model_quantized" if engine == "onnx-int8" else "model"
    file = hf_hub_download(EXPORTED, f"onnx/{name}.onnx")

    def inputs_for(texts: list[str]) -> Inputs:
        encodings = tokenizer.encode_batch_fast(texts)
        ids, mask = (
            np.array([getattr(e, key) for e in encodings]) for key in ("ids", "attention_mask")
        )
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}

    run: Callable[[Inputs], Any]
    if engine.startswith("onnx"):
        from attendant.runtime.backends.session import Session

        run = partial(Session(Path(file), threads).pick, ["last_hidden_state"])
    else:
        run = _openvino(file, threads, inputs_for if engine == "openvino-int8" else None)

    def embed(texts: list[str]) -> NDArray[np.float32]:
        states = run(inputs := inputs_for(texts))[0]
        sums = (inputs["attention_mask"][:, None].astype(np.float32) @ states)[:, 0]
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))

    return embed


def _openvino(
    file: str, threads: int, inputs_for: Callable[[list[str]], Inputs] | None
) -> Callable[[Inputs], Any]:
    """With `inputs_for`, it is quantized statically, as sentence-transformers does it."""
    os.environ["CI"] = os.environ["NNCF_CI"] = "true"  # Or both would send telemetry.
    import openvino

    core, quantized = openvino.Core(), attendant_home() / "peers" / "openvino-minilm-int8.xml"
    if inputs_for and not quantized.exists():
        import nncf

        samples = nncf.Dataset(
            [
                inputs_for([text])
                for text in SUPPORT_TEXTS.read_text().splitlines()[:CALIBRATION_TEXTS]
            ]
        )
        model = nncf.quantize(core.read_model(file), samples, model_type=nncf.ModelType.TRANSFORMER)
        openvino.save_model(model, quantized)
    settings = {"INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
    compiled = core.compile_model(quantized if inputs_for else file, "CPU", settings)
    return partial(compiled.create_infer_request().infer, share_outputs=True)


def load(engine: str, threads: int) -> Embed:
    if engine == "ctranslate2":
        return ctranslate2_encoder(threads)
    return (exported_encoder if "-" in engine else sentence_transformers)(engine, threads)


def make_api(engine: str, workers: int, threads: int, batch: int, wait_ms: int) -> FastAPI:
    batcher = Batcher[str, list[float]](batch, wait_ms / 1000)
    models = [load(engine, threads) for _ in range(workers)]

    def as_lists(model: Embed, texts: list[str]) -> list[list[float]]:
        return list(model(texts).tolist())

    api = peer_api([partial(batcher.work, partial(as_lists, model)) for model in models])

    @api.post("/v1/embeddings")
    async def embed(body: Body) -> Response:
        return Response(to_json({"data": [{"embedding": await batcher.ask(body.input)}]}))

    return api


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=[each for own in ENGINES.values() for each in own])
    for flag in ("--workers", "--threads", "--batch", "--wait-ms", "--port"):
        parser.add_argument(flag, type=int, required=True)
    args = parser.parse_args()
    api = make_api(args.engine, args.workers, args.threads, args.batch, args.wait_ms)
    uvicorn.run(api, host="127.0.0.1", port=args.port, log_level="warning", access_log=False)
