import json
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file

from attendant.core.errors import CheckpointError
from attendant.models.checkpoint import load_checkpoint
from attendant.models.transformer.model import Transformer
from tests.tiny_decoders import SIZES, load_reference, random_prompt, save_checkpoint

SCALED = {"factor": 8.0, "original_max_position_embeddings": 80}


def assert_same_logits(folder, reference):
    tokens = torch.tensor([random_prompt(200), random_prompt(200, seed=1)])
    with torch.inference_mode():
        actual = load_checkpoint(folder).model.forward_decoder(tokens)
        torch.testing.assert_close(actual, reference(tokens).logits, atol=3e-4, rtol=1e-4)


def rewrite_config(folder, without=None, **change):
    config = json.loads((folder / "config.json").read_text()) | change
    config.pop(without, None)
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("family", SIZES)
def test_each_family_matches_transformers(tmp_path, family, tied):
    save_checkpoint(tmp_path, family, tie_word_embeddings=tied)
    assert_same_logits(tmp_path, load_reference(tmp_path))


@pytest.mark.parametrize(
    "rope",
    [
        {"type": "linear", "factor": 4.0},
        {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **SCALED},
        {"rope_type": "yarn", **SCALED},
        {"rope_type": "yarn", "beta_fast": 4.0, "attention_factor": 1.1, **SCALED},
    ],
)
def test_rotary_scaling_matches_transformers_in_both_layouts_of_the_config(tmp_path, rope):
    save_checkpoint(tmp_path)
    rewrite_config(tmp_path, without="rope_parameters", rope_scaling=rope, rope_theta=500.0)
    reference = load_reference(tmp_path)
    assert_same_logits(tmp_path, reference)
    reference.config.save_pretrained(tmp_path)
    assert "rope_scaling" not in (tmp_path / "config.json").read_text()
    assert_same_logits(tmp_path, reference)


def test_a_scale_for_each_layer_matches_transformers(tmp_path):
    alike = load_checkpoint(save_checkpoint(tmp_path, "gpt2")).model
    specs = (replace(spec, scale=spec.scale / n) for n, spec in enumerate(alike.config.decoder, 1))
    model = Transformer(replace(alike.config, decoder=tuple(specs))).eval()
    for name, weight in model.named_parameters():
        owner, _, part = name.rpartition(".")
        weight.data = getattr(alike.get_submodule(owner), part).detach()
    rewrite_config(tmp_path, scale_attn_by_inverse_layer_idx=True)
    tokens = torch.tensor([random_prompt(40)])
    expected = load_reference(tmp_path)(tokens).logits
    torch.testing.assert_close(model.forward_decoder(tokens), expected, atol=3e-4, rtol=1e-4)
    assert not torch.allclose(alike.forward_decoder(tokens), expected, atol=0.01)


def test_shards_in_bfloat16_load(llama, tmp_path):
    load_reference(llama).bfloat16().save_pretrained(tmp_path, max_shard_size="50KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    reference = type(load_reference(llama)).from_pretrained(tmp_path, dtype=torch.float32)
    assert_same_logits(tmp_path, reference)


def test_gpt2_loads_without_the_prefix_on_its_weights(tmp_path):
    reference = load_reference(save_checkpoint(tmp_path / "with", "gpt2"))
    weights = load_file(save_checkpoint(tmp_path, "gpt2") / "model.safetensors")
    bare = {name.removeprefix("transformer."): weight.clone() for name, weight in weights.items()}
    save_file(bare, tmp_path / "model.safetensors")
    assert_same_logits(tmp_path, reference)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "rope_type.*'yarn'"),
        ({"mlp_bias": True}, "mlp_bias"),
        ({"num_key_value_heads": 3}, r"k_proj.weight has the shape \[32, 48\].*\[48, 48\]"),
    ],
)
def test_what_cannot_be_computed_is_named(tmp_path, change, message):
    rewrite_config(save_checkpoint(tmp_path), **change)
    with pytest.raises(CheckpointError, match=message):
        load_checkpoint(tmp_path)
