import os
import shutil

import pytest

from attendant.service import bundles
from attendant.service.config_sources import validate_config
from attendant.service.errors import StartupError


def ensure(**model):
    return bundles.ensure_bundles(validate_config({"models": {"m": model}})).text["m"]


@pytest.fixture
def exports(monkeypatch, int8, tmp_path):
    calls = []

    def export(source, out, precision, revision, device):
        calls.append((source, precision, revision))
        shutil.copytree(int8.folder, out)

    monkeypatch.setenv("ATTENDANT_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(bundles, "export_in_subprocess", export)
    return calls


def test_a_hub_model_is_exported_once_for_each_precision_and_revision(exports):
    for change in ({}, {}, {"precision": "fp32"}, {"revision": "v2"}, {"precision": "int8"}):
        ensure(source="some/model", **change)
    assert [call[1:] for call in exports] == [("int8", None), ("fp32", None), ("int8", "v2")]


def test_a_folder_is_exported_again_when_it_changes(exports, checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint, tmp_path / "tuned")
    assert ensure(source=str(folder)) == ensure(source=f"{folder}/")
    os.utime(folder / "model.safetensors", (1, 1))
    ensure(source=str(folder))
    assert len(exports) == 2


def test_a_bundle_keeps_its_own_precision(fp32):
    assert ensure(source=str(fp32.folder)).manifest.precision == "fp32"
    with pytest.raises(StartupError, match="fp32, not int8"):
        ensure(source=str(fp32.folder), precision="int8")


def test_a_pair_that_the_checkpoint_lacks_needs_a_prompt(int8):
    with pytest.raises(StartupError, match=r"declares en-de, en-fr.*prompt"):
        ensure(source=str(int8.folder), languages=["en-nl"])
