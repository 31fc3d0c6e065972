"""`pytest -m gpu`: the engine and a real server on CUDA, beside fp32 on the CPU."""

from dataclasses import replace

import httpx
import numpy as np
import pytest

from attendant.runtime.backends.cuda import count_gpus
from attendant.runtime.backends.kv_cache import RowKVCache
from attendant.service.serve.network import free_ports
from loadtests.server import ATTENDANT, running
from tests import tiny
from tests.decoding import Sampled, Workers, decode, sample
from tests.tiny_decoders import random_prompt

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not count_gpus(), reason="there is no GPU")]


def on_gpu(bundle):
    return replace(bundle, device="cuda")


def test_the_cache_is_on_the_device(for_cuda):
    cache = RowKVCache(on_gpu(for_cuda), rows=2)
    assert (cache.source.flat.device, cache.target.flat.device) == ("cuda", "cuda")


@pytest.mark.parametrize("beam_size", [1, 4])
def test_rows_of_different_lengths_join_fork_and_move(fp32, for_cuda, beam_size):
    sources = tiny.random_sources(24)
    exact, half = (
        decode(Workers(bundle, rows=16), sources, beam_size=beam_size)
        for bundle in (fp32, on_gpu(for_cuda))
    )
    assert sum(a[0].tokens == b[0].tokens for a, b in zip(exact, half, strict=True)) >= 20


def test_a_paged_cache_keeps_prefixes(llama_fp32, llama_for_cuda):
    prompts = [random_prompt(length, seed=length) for length in (1, 9, 70, 300)]
    workers = Workers(on_gpu(llama_for_cuda), rows=4)
    for _ in range(2):
        replies = [Sampled(workers, prompt) for prompt in prompts]
        workers.finish()
        exact = (sample(Workers(llama_fp32), prompt).ids for prompt in prompts)
        assert sum(one.ids[:4] == other[:4] for one, other in zip(replies, exact, strict=True)) >= 3
    assert replies[-1].parts[0].cached_tokens == 256


def test_real_models_through_a_server():
    with (
        running([ATTENDANT, "serve", "--device", "cuda"], free_ports(1)[0]) as server,
        httpx.Client(base_url=server.url, timeout=120) as client,
    ):
        german = client.post(
            "/v1/translate", json={"text": "The house is wonderful.", "target": "de"}
        )
        body = {"prompt": "The capital of France is", "temperature": 0, "logprobs": 1}
        (choice,) = client.post("/v1/completions", json=body).json()["choices"]
        assert client.get("/v1/models/t5-small").json()["precision"] == "fp16"
    assert german.json()["translations"][0]["text"] == "Das Haus ist wunderbar."
    assert "Paris" in choice["text"]
    assert np.isfinite(choice["logprobs"]["token_logprobs"]).all()
