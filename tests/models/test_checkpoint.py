import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from attendant.core.errors import CheckpointError
from attendant.export.hub import locate
from attendant.models.checkpoint import load_checkpoint
from tests import tiny


def assert_same_logits(folder, reference, atol=1e-4):
    torch.manual_seed(1)
    # Longer than the largest bucket of relative positions.
    source, target = torch.randint(3, 90, (2, 150)), torch.randint(3, 90, (2, 140))
    mask = torch.arange(150) < torch.tensor([[150], [11]])
    with torch.inference_mode():
        expected = reference(input_ids=source, attention_mask=mask, decoder_input_ids=target).logits
        actual = load_checkpoint(folder).model(source, mask, target)
    torch.testing.assert_close(actual, expected, atol=atol, rtol=1e-4)


@pytest.fixture
def copy(checkpoint, tmp_path):
    return shutil.copytree(checkpoint, tmp_path / "copy")


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("feed_forward", ["relu", "gated-gelu", "gated-silu"])
def test_t5_variants_match_transformers(tmp_path, feed_forward, tied):
    tiny.save_checkpoint(tmp_path, feed_forward_proj=feed_forward, tie_word_embeddings=tied)
    assert_same_logits(tmp_path, tiny.load_reference(tmp_path))


@pytest.mark.parametrize("source", ["google-t5/t5-small", "google/flan-t5-small"])
def test_real_weights_match_transformers(source):
    folder = locate(source, None).folder
    assert_same_logits(folder, tiny.load_reference(folder), atol=2e-3)


def test_shards_load(reference, tmp_path):
    reference.save_pretrained(tmp_path, max_shard_size="100KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    assert_same_logits(tmp_path, reference)


def test_a_pytorch_file_loads(reference, copy):
    (copy / "model.safetensors").unlink()
    torch.save(reference.state_dict(), copy / "pytorch_model.bin")
    assert_same_logits(copy, reference)


def test_a_pickle_that_runs_code_is_refused(copy):
    class Trap:
        def __reduce__(self):
            return shutil.copy, (str(copy / "config.json"), str(copy / "ran"))

    (copy / "model.safetensors").unlink()
    torch.save({"shared.weight": Trap()}, copy / "pytorch_model.bin")
    with pytest.raises(CheckpointError, match="not a file of weights"):
        load_checkpoint(copy)
    assert not (copy / "ran").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "mamba"}, "'mamba' is not supported; supported: t5"),
        ({"d_ff": 65}, r"has the shape \[64, 48\], but config.json calls for \[65, 48\]"),
        ({"decoder_start_token_id": 5000}, "5000 is outside the vocabulary"),
        ({"num_heads": "many"}, "num_heads"),
        ({"feed_forward_proj": "tanh"}, "feed_forward_proj"),
    ],
)
def test_a_wrong_config_is_named(copy, change, message):
    config = copy / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(CheckpointError, match=message):
        load_checkpoint(copy)


def test_a_missing_weight_is_named(copy):
    weights = load_file(copy / "model.safetensors")
    del weights["decoder.final_layer_norm.weight"]
    save_file(weights, copy / "model.safetensors")
    with pytest.raises(CheckpointError, match=r"lacks the weight decoder\.final_layer_norm"):
        load_checkpoint(copy)
