"""The export of the families that read or draw pictures and sound. Verification compares them."""

import json
import shutil

import pytest

from attendant.core.errors import CheckpointError, ExportError
from attendant.export.modalities import speech
from attendant.export.pipeline import export_bundle
from attendant.runtime.bundles import open_any_bundle
from tests import tiny_media


@pytest.mark.parametrize("name", ["whisper", "vivit", "imagegpt"])
@pytest.mark.parametrize(("precision", "device"), [("int8", "cpu"), ("fp16", "cuda")])
def test_each_keeps_the_precision_that_is_asked_for(media, name, precision, device):
    manifest = open_any_bundle(media.bundle(name, precision, device).folder).manifest
    assert (manifest.precision, manifest.reads_text, manifest.attention) == (precision, False, None)


def test_int4_measures_whispers_layers_on_sound(media):
    assert "generator" in media.bundle("whisper", "int4").manifest.refined_layers


def test_a_whisper_for_english_has_no_tokens_for_languages(tmp_path):
    checkpoint = tiny_media.save_whisper(tmp_path / "in", multilingual=False)
    found = export_bundle(
        str(checkpoint), tmp_path / "out", precision="fp32"
    ).bundle.manifest.speech
    assert (found.languages, found.tasks) == ({}, {})


def test_another_spectrogram_is_refused(media, tmp_path, monkeypatch):
    log_mel = speech.log_mel
    monkeypatch.setattr(speech, "log_mel", lambda *given: log_mel(*given) * 1.01)
    with pytest.raises(ExportError, match="spectrogram disagrees"):
        export_bundle(str(media.checkpoint("whisper")), tmp_path, precision="fp32")


@pytest.mark.parametrize(
    ("name", "file", "change", "complaint"),
    [
        ("imagegpt", "preprocessor_config", {"clusters": None}, "should list 64 clusters"),
        ("imagegpt", "preprocessor_config", {"size": 16}, "pictures of 256 pixels"),
        ("whisper", "preprocessor_config", {"chunk_length": 5}, "disagree on the input"),
        ("vivit", "config", {"model_type": "timesformer"}, "'timesformer' is not supported"),
        ("detr", "config", {"model_type": "yolos"}, "'yolos' is not supported"),
        ("detr", "config", {"backbone_config": None, "backbone": "vgg16"}, "backbone 'vgg16'"),
    ],
)
def test_a_checkpoint_that_cannot_be_served_says_why(
    media, tmp_path, name, file, change, complaint
):
    path = shutil.copytree(media.checkpoint(name), tmp_path / "in") / f"{file}.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(CheckpointError, match=complaint):
        export_bundle(str(path.parent), tmp_path / "out", precision="fp32")
