"""What can be checked of the GPU path on a CPU."""

from dataclasses import replace
from functools import partial

import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator

from attendant.core.errors import DeviceError, StartupError
from attendant.export.lowering.graph import GraphBuilder, WeightFile
from attendant.export.lowering.linear import Fp16Linear
from attendant.export.pipeline import export_bundle
from attendant.runtime.backends import cuda, kv_tensors
from attendant.runtime.backends.cache_sizes import cache_sizes
from attendant.runtime.backends.kv_tensors import token_bytes
from attendant.runtime.backends.onnx_backend import Sessions
from attendant.service.config.schema import Config
from attendant.service.serve.bundles import ensure_bundles
from tests import tiny
from tests.decoding import Workers, decode, sample
from tests.tiny_decoders import random_prompt


@pytest.fixture
def dense(monkeypatch):
    """The cache is allocated as on a GPU."""
    like_a_gpu = {"page_size": 1, "release": kv_tensors.DevicePages.release}
    monkeypatch.setitem(kv_tensors.PAGES, "cpu", type("Kept", (kv_tensors.HostPages,), like_a_gpu))


@pytest.mark.parametrize("beam_size", [1, 4])
def test_an_encoder_decoder_scores_as_in_fp32(fp32, for_cuda, dense, beam_size):
    sources = tiny.random_sources(24)
    exact, half = (
        decode(Workers(b, rows=16), sources, beam_size=beam_size) for b in (fp32, for_cuda)
    )
    same = [
        (a[0].score, b[0].score)
        for a, b in zip(exact, half, strict=True)
        if a[0].tokens == b[0].tokens
    ]
    assert len(same) >= 21
    np.testing.assert_allclose(*zip(*same, strict=True), atol=0.01)


def test_a_decoder_scores_as_in_fp32_also_after_a_kept_prefix(llama, llama_fp32, dense, tmp_path):
    half = export_bundle(str(llama), tmp_path, precision="fp16").bundle
    prompt, workers = random_prompt(150), Workers(half, rows=4)
    exact = sample(Workers(llama_fp32), prompt, log_probs=0)
    for cached in (0, 128):
        half = sample(workers, prompt, log_probs=0)
        assert (half.ids, half.parts[0].cached_tokens) == (exact.ids, cached)
        scores = ([token.log_prob for token in each.tokens] for each in (half, exact))
        np.testing.assert_allclose(*scores, atol=0.02)


@pytest.mark.parametrize(("inputs", "weights"), [(1e6, 1), (300, 300), (1, 1e5), (1e-3, 1), (0, 1)])
def test_a_product_past_the_range_of_fp16_is_right(tmp_path, inputs, weights):
    """By ONNX's own evaluator: on a CPU, ONNX Runtime may carry out an fp16 product in fp32."""
    rng = np.random.default_rng(0)
    x, weight = (scale * rng.standard_normal((8, 32), np.float32) for scale in (inputs, weights))

    def product(normed):
        with (tmp_path / "weights").open("wb") as stream:
            graph = GraphBuilder(WeightFile(stream))
            products, name = Fp16Linear(graph, normed), graph.input("x", np.float32, x.shape)
            graph.output("y", np.float32, products.linear(name, weight, None, signed=True))
            graph.save(tmp_path / "graph")
        return ReferenceEvaluator(onnx.load(tmp_path / "graph")).run(None, {"x": x})[0]

    expected = x @ weight.T
    np.testing.assert_allclose(product(()), expected, atol=np.abs(expected).max() * 2e-3)
    with np.errstate(all="ignore"):
        assert np.isfinite(product(("x",))).all() == (inputs * weights < 2)


def test_a_t5_that_overflows_in_plain_fp16_exports(checkpoint, tmp_path):
    model = tiny.load_reference(checkpoint)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if name.endswith(("wi_1.weight", "wo.weight")):
                weight *= 600
    folder = tiny.save_checkpoint(
        tmp_path / "t5", feed_forward_proj="gated-gelu", tie_word_embeddings=False
    )
    model.save_pretrained(folder)
    block = model.encoder.block[0].layer[1].half()
    assert not block(torch.randn(1, 9, model.config.d_model).half()).isfinite().all()
    assert export_bundle(str(folder), tmp_path / "out", device="cuda").error < 0.01


def test_on_a_gpu_all_rows_fit_the_budget_at_their_longest(rows_for_cuda):
    bundle = replace(rows_for_cuda, device="cuda")
    token, budget = token_bytes(bundle.manifest.shape, np.float16), 2**22
    whole, short = (cache_sizes(bundle, 4096, 4, context) for context in (None, 64))
    for each in (whole, short):
        assert each.rows * each.context * token < each.row_bytes <= budget - each.prefix_bytes
    assert (short.context, short.rows > 2 * whole.rows) == (64, True)


@pytest.mark.skipif(cuda.count_gpus() > 0, reason="this machine has a GPU")
def test_a_gpu_that_is_not_there_is_an_error(for_cuda, monkeypatch):
    bundle = ensure_bundles(Config(models={"tiny": {"source": str(for_cuda.folder)}})).by_name[
        "tiny"
    ]
    with pytest.raises(DeviceError, match="no NVIDIA GPU"):
        Sessions(bundle, 1)
    # A driver, but CUDA does not start.
    monkeypatch.setattr(cuda, "card", lambda: cuda.Card((9, 0), cuda.CUDA_VERSION))
    with pytest.raises(DeviceError, match="CUDA"):
        Sessions(bundle, 1)


def test_what_cannot_run_on_a_gpu_is_refused(checkpoint, int8):
    def serve(source, **model):
        ensure_bundles(Config(models={"m": {"source": str(source), **model}}))

    on_gpu = partial(serve, deployment={"num_gpus": 0.5})
    with pytest.raises(DeviceError, match="use fp16"):
        on_gpu(checkpoint, precision="int8")
    with pytest.raises(StartupError, match="--device cuda"):
        on_gpu(int8.folder)
