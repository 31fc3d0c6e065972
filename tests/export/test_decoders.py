import json

import numpy as np
import pytest
import torch

from attendant.core.errors import ExportError
from attendant.export import pipeline
from attendant.export.lowering.graph import GraphBuilder, WeightFile
from attendant.export.lowering.quantization import smooth_quant
from attendant.export.pipeline import export_bundle
from attendant.export.reference import ReferenceModel
from attendant.models.checkpoint import load_checkpoint
from attendant.runtime.backends.session import Session
from tests.tiny_decoders import END, load_reference, random_prompt, save_checkpoint


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 5e-3), ("int8", 0.08), ("int4", 0.3)]
)
@pytest.mark.parametrize("family", ["gpt2", "qwen2"])
def test_each_family_exports(tmp_path, family, precision, tolerance):
    checkpoint = save_checkpoint(tmp_path / "checkpoint", family)
    exported = export_bundle(str(checkpoint), tmp_path / "out", precision=precision)
    assert exported.bundle.manifest.kind == "decoder"
    assert exported.error < tolerance


@pytest.mark.parametrize("family", ["gpt2", "llama", "qwen2"])
def test_smooth_quant_changes_the_weights_and_not_the_logits(tmp_path, family):
    model = load_checkpoint(save_checkpoint(tmp_path, family)).model
    norm = model.decoder.layers[0].feed_forward.norm.weight
    tokens, before = torch.tensor([random_prompt(30)]), norm.clone()
    expected = model.forward_decoder(tokens)
    smooth_quant(model, random_prompt(100, seed=1))
    assert not torch.allclose(norm, before, rtol=0.05)
    torch.testing.assert_close(model.forward_decoder(tokens), expected, atol=1e-4, rtol=1e-4)


def test_smooth_quant_saves_a_model_with_outlying_channels(llama, tmp_path, monkeypatch):
    model = load_reference(llama)
    with torch.no_grad():
        for layer in model.model.layers:
            layer.post_attention_layernorm.weight[:2] *= 100
            for linear in (layer.mlp.gate_proj, layer.mlp.up_proj):
                linear.weight[:, :2] /= 100
    model.save_pretrained(checkpoint := save_checkpoint(tmp_path / "checkpoint"))

    def is_plain_int8(exported):
        manifest = exported.bundle.manifest
        return manifest.precision == "int8" and not manifest.refined_layers

    smoothed = export_bundle(str(checkpoint), tmp_path / "out")
    assert is_plain_int8(smoothed)
    assert smoothed.error < 0.08
    monkeypatch.setattr(pipeline, "smooth_quant", lambda *_: {})
    assert not is_plain_int8(export_bundle(str(checkpoint), tmp_path / "out"))


def test_end_tokens_are_gathered_from_all_files(tmp_path):
    checkpoint = save_checkpoint(tmp_path / "checkpoint", eos_token_id=0)
    (checkpoint / "generation_config.json").write_text(json.dumps({"eos_token_id": [7, 9000]}))
    manifest = export_bundle(str(checkpoint), tmp_path / "out").bundle.manifest
    assert manifest.end_tokens == {0, 7, END}


def test_a_template_that_renders_otherwise_is_refused(llama, tmp_path, monkeypatch):
    monkeypatch.setattr(ReferenceModel, "render", lambda self, messages: "")
    with pytest.raises(ExportError, match="chat template disagrees"):
        export_bundle(str(llama), tmp_path / "out")


def test_weights_past_four_gigabytes_are_found(tmp_path):
    weight = np.arange(2000, dtype=np.float32)
    with (tmp_path / "weights.bin").open("wb") as stream:
        stream.seek(2**32 + 5)  # A hole, which takes no disk.
        graph = GraphBuilder(WeightFile(stream))
        graph.output("y", np.float32, graph.op("Add", graph.input("x", np.float32, [1]), weight))
        graph.save(tmp_path / "graph.onnx")
    (added,) = Session(tmp_path / "graph.onnx", threads=1).run(x=np.ones(1, np.float32))
    np.testing.assert_array_equal(added, weight + 1)
