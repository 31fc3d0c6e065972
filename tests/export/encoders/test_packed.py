"""An encoder's graph with `PackedMultiHeadAttention`, which has no kernel for the CPU."""

import json
import shutil
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper
from scipy.special import softmax

from attendant.export.pipeline import export_bundle
from attendant.runtime.backends import encoder
from attendant.runtime.backends.cuda import count_gpus
from attendant.runtime.backends.encoder import load_runner
from attendant.runtime.backends.packing import packed_attention_inputs
from attendant.runtime.backends.session import Session
from attendant.runtime.bundle.encoder import PACKED_ENCODER, open_encoder_bundle
from attendant.runtime.bundle.files import ENCODER
from attendant.runtime.encoder_tokenizer import EncoderTokenizer
from tests import tiny_encoders
from tests.runtime.backends import over_stand_ins
from tests.runtime.backends.cuda_rehearsal import left_to_the_cpu, session

PACKED = "PackedMultiHeadAttention"
TEXTS = ["the cat", "Anna lives in Oslo, the house is 12.", "a", "the cat is in the house " * 2]


def exported(folder, family):
    checkpoint = tiny_encoders.save_checkpoint(folder / "checkpoint", family, "embedding")
    return export_bundle(str(checkpoint), folder / "bundle", device="cuda").bundle


@pytest.fixture(
    scope="module",
    params=["bert", "modernbert", pytest.param("nomic_bert", marks=pytest.mark.thorough)],
)
def bundle(request, tmp_path_factory):
    return exported(tmp_path_factory.mktemp("packed"), request.param)


def embed(bundle, texts=TEXTS):
    return load_runner(bundle, 1).run(EncoderTokenizer(bundle.folder).read(texts))


def attention_by_the_spec(parts, token_offset, cumulative_lengths, num_heads, scale):
    """As the unfused kernel: pad by `token_offset`, attend within each length, and pack again."""
    rows, longest = token_offset.shape
    assert sorted(token_offset.flat) == list(range(rows * longest))
    places = token_offset.ravel()[: len(parts[0])]
    padded = np.full((3, rows * longest, parts[0].shape[1]), np.nan, np.float32)
    padded[:, places] = parts
    query, key, value = padded.reshape(3, rows, longest, num_heads, -1)
    output = np.full_like(query, np.nan)
    for row, (start, stop) in enumerate(pairwise(cumulative_lengths)):
        real = row, slice(stop - start)
        weights = softmax(np.einsum("qhd,khd->hqk", query[real], key[real]) * scale, axis=-1)
        output[real] = np.einsum("hqk,khd->qhd", weights, value[real])
    return output.reshape(rows * longest, -1)[places].astype(np.float16)


class NumpyAttentionSession:
    """Runs a graph on the CPU, with the output of each packed node made an input of the graph."""

    def __init__(self, graph, threads, device):
        model = onnx.load(graph)
        self.inputs = [each.name for each in model.graph.input]
        self._nodes = [node for node in model.graph.node if node.op_type == PACKED]
        assert self._nodes
        for node in self._nodes:
            model.graph.node.remove(node)
            half = onnx.TensorProto.FLOAT16
            model.graph.input.append(helper.make_tensor_value_info(node.output[0], half, None))
            model.graph.output.extend(map(helper.make_empty_tensor_value_info, node.input[:3]))
        self._session = session(model, "CPUExecutionProvider")

    def pick(self, outputs, offered):
        inputs = {name: offered[name] for name in self.inputs}
        blank = np.zeros((len(inputs["tokens"]), tiny_encoders.SHAPE["hidden_size"]), np.float16)
        inputs |= {node.output[0]: blank for node in self._nodes}
        for node in self._nodes:
            inputs[node.output[0]] = attention_by_the_spec(
                self._session.run(node.input[:3], inputs),
                *(inputs[name] for name in node.input[4:]),
                **{each.name: helper.get_attribute_value(each) for each in node.attribute},
            )
        return self._session.run(outputs, inputs)


def test_the_index_inputs_are_those_of_the_operators_own_example():
    inputs = packed_attention_inputs(np.array([1, 2, 4]))
    assert inputs["token_offset"].tolist() == [[0, 4, 5, 8], [9, 10, 11, 1], [2, 3, 6, 7]]
    assert inputs["cumulative_lengths"].tolist() == [0, 1, 3, 7]


def test_by_the_spec_it_gives_what_the_padded_graph_does(bundle, monkeypatch):
    expected = embed(bundle)
    monkeypatch.setattr(encoder, "Session", NumpyAttentionSession)
    np.testing.assert_allclose(embed(replace(bundle, device="cuda")), expected, atol=5e-3)


def test_only_a_layer_with_a_window_is_padded(bundle):
    kinds = [node.op_type for node in onnx.load(bundle.folder / PACKED_ENCODER).graph.node]
    second = "GroupQueryAttention" if bundle.manifest.family == "modernbert" else PACKED
    assert [kind for kind in kinds if kind.endswith("Attention")] == [PACKED, second]


def test_a_bundle_without_it_runs_padded(bundle, tmp_path, monkeypatch):
    folder = shutil.copytree(bundle.folder, tmp_path / "old")
    manifest = json.loads((folder / "manifest.json").read_text()) | {"format_version": 4}
    del manifest["packed"]
    (folder / "manifest.json").write_text(json.dumps(manifest))
    (folder / PACKED_ENCODER).unlink()
    expected = embed(bundle)
    monkeypatch.setattr(encoder, "Session", lambda graph, threads, device: Session(graph, threads))
    np.testing.assert_array_equal(
        embed(replace(open_encoder_bundle(folder), device="cuda")), expected
    )


def test_a_model_with_a_relative_bias_has_only_the_padded_graph(tmp_path):
    graphs = {file.name for file in exported(tmp_path, "mpnet").folder.iterdir()}
    assert graphs & {ENCODER, PACKED_ENCODER} == {ENCODER}


def rehearse(folder):
    """The operators without a CUDA kernel, and the shapes of the results of three batches."""
    bundle = replace(open_encoder_bundle(Path(folder)), device="cuda")
    # A padded layer reads the longest length from the device, where nothing is computed here.
    batches = [] if bundle.manifest.family == "modernbert" else [TEXTS, TEXTS[2:3], TEXTS[:1] * 3]
    shapes = [np.shape(embed(bundle, texts)) for texts in batches]
    return left_to_the_cpu(onnx.load(bundle.folder / PACKED_ENCODER)), shapes


@pytest.mark.thorough
def test_cuda_has_every_kernel_and_takes_our_inputs(bundle, tmp_path):
    on_cpu, shapes = over_stand_ins.call(tmp_path, rehearse, bundle.folder)
    assert on_cpu == []
    if bundle.manifest.family != "modernbert":
        assert shapes == [[4, 1, 32], [1, 1, 32], [3, 1, 32]]


@pytest.mark.gpu
@pytest.mark.skipif(not count_gpus(), reason="there is no GPU")
def test_on_a_gpu_it_gives_what_the_cpu_does(bundle):
    np.testing.assert_allclose(embed(replace(bundle, device="cuda")), embed(bundle), atol=1e-2)
