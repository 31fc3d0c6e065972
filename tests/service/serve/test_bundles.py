import json
import os
import shutil

import pytest

from attendant.core.errors import ExportError, ResourceError, StartupError
from attendant.service.config.sources import validate_config
from attendant.service.serve import bundles
from attendant.service.serve.bundles import fetch_bundles, share_bundles


def ensure(**model):
    return bundles.ensure_bundles(validate_config({"models": {"m": model}})).by_name["m"]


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


@pytest.mark.parametrize("has_store", [False, True])
def test_an_export_of_an_older_format_is_made_again_of_the_same_commit(
    monkeypatch, int8, tmp_path, capsys, has_store
):
    outcomes, revisions = [4, ResourceError("no network"), ExportError("refused"), 5], []

    def export(source, out, precision, revision, device):
        revisions.append(revision)
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        file = shutil.copytree(int8.folder, out) / "manifest.json"
        changes = {"format_version": outcome, "revision": "abc"}
        file.write_text(json.dumps(json.loads(file.read_text()) | changes))

    def served():
        store = str(tmp_path / "store") if has_store else None
        config = validate_config({"models": {"m": {"source": "some/model"}}, "store": store})
        bundle = fetch_bundles(config, share_bundles(config), ["m"]).by_name["m"]
        return bundles.open_any_bundle(bundle.folder).manifest.format_version

    monkeypatch.setenv("ATTENDANT_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(bundles, "export_in_subprocess", export)
    assert served() == 4
    assert "no network" in capsys.readouterr().err
    with pytest.raises(ExportError, match="refused"):
        served()
    assert served() == served() == 5
    assert revisions == [None, "abc", "abc", "abc"]


def test_a_bundle_keeps_its_own_precision(fp32):
    assert ensure(source=str(fp32.folder)).manifest.precision == "fp32"
    with pytest.raises(StartupError, match="fp32, not int8"):
        ensure(source=str(fp32.folder), precision="int8")


def test_a_pair_that_the_checkpoint_lacks_needs_a_prompt(int8):
    with pytest.raises(StartupError, match=r"declares en-de, en-fr.*prompt"):
        ensure(source=str(int8.folder), languages=["en-nl"])
