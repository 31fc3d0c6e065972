"""Models with a channel so large that int8 leaves the others no levels."""

import shutil

import pytest
from safetensors.torch import load_file, save_file

from attendant.export.pipeline import export_bundle
from tests.decoding import Workers, decode
from tests.tiny import random_sources

FEED_FORWARD = "decoder.block.1.layer.2"


def with_outlier(checkpoint, folder, writer, readers, factor, copies=(5,)):
    """It computes the same: what reads the channel shrinks it again."""
    weights = load_file(shutil.copytree(checkpoint, folder) / "model.safetensors")
    weights[f"{writer}.weight"][5] *= factor
    for reader in readers:
        weights[f"{reader}.weight"][:, list(copies)] /= factor
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return str(folder)


def export_t5(checkpoint, folder, factor):
    readers = [f"{FEED_FORWARD}.DenseReluDense.wi_{part}" for part in (0, 1)]
    norm = f"{FEED_FORWARD}.layer_norm"
    return export_bundle(
        with_outlier(checkpoint, folder / "t5", norm, readers, factor), folder / "out"
    )


@pytest.fixture(scope="module")
def refined(checkpoint, tmp_path_factory):
    return export_t5(checkpoint, tmp_path_factory.mktemp("refined"), 500)


def test_the_layers_that_int8_harms_get_more_bits(refined, int8):
    manifest = refined.bundle.manifest
    assert (manifest.precision, int8.manifest.refined_layers) == ("int8", ())
    wanted = {f"decoder.layers.1.feed_forward.{name}" for name in ("hidden", "gated")}
    assert set(manifest.refined_layers[:2]) == wanted
    assert len(manifest.refined_layers) < 10
    assert "twice the bits" in refined.notes[0]


def test_a_result_is_still_the_same_in_any_batch(refined, form):
    workers, sources = Workers(form(refined.bundle)), random_sources(6)
    alone = [decode(workers, [source], beam_size=2)[0] for source in sources]
    assert decode(workers, sources, beam_size=2) == alone


def test_a_decoder_is_refined_too(llama, tmp_path):
    value, output = (f"model.layers.0.self_attn.{part}_proj" for part in "vo")
    # Three heads share each head of values.
    source = with_outlier(llama, tmp_path / "llama", value, [output], 300, (5, 21, 37))
    manifest = export_bundle(source, tmp_path / "out").bundle.manifest
    assert manifest.refined_layers[0] == "decoder.layers.0.self_attention.output"


def test_what_fails_even_so_is_kept_in_fp32(checkpoint, tmp_path):
    exported = export_t5(checkpoint, tmp_path, 1e7)
    assert (exported.bundle.manifest.precision, exported.notes) == ("fp32", [])
