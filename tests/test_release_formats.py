"""What release 0.1.0 wrote still opens, and gives the answers that the release gave.

`tests/release/make.py` made the files and recorded the answers.
"""

import json
import shutil
import tarfile
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from fastapi.testclient import TestClient
from safetensors.torch import load_file

from attendant.core import versions
from attendant.export.gcn.pipeline import export_gcn
from attendant.export.pipeline import export_bundle
from attendant.models.gcn.checkpoint import load_graph_checkpoint
from attendant.runtime.backends import variants
from attendant.service.api.app import make_api
from attendant.service.api.state import make_services
from attendant.service.cli.main import main
from attendant.service.config.sources import validate_config
from attendant.service.serve.bundles import ensure_bundles
from tests.graph_samples import ThreadWorkers

RELEASE = Path(__file__).parent / "release"
EXCHANGES = json.loads((RELEASE / "answers.json").read_text())
INT8 = ("t5", "llama", "embedder")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(RELEASE / "files.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@contextmanager
def serving(files, bundles):
    models = {each.name: {"source": str(each)} for each in bundles}
    if "t5" in models:
        models["t5"]["quality_checks"] = False  # All that random weights write would fail them.
    config = validate_config({"models": models, "store": str(files / "store")})
    services = make_services(config, ensure_bundles(config), ThreadWorkers())
    with TestClient(make_api(services), "http://localhost") as client:
        yield client
    services.registry.close()


@pytest.fixture(scope="module", params=["native", "portable"])
def variant(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "native":
            request.getfixturevalue("kernels")
        else:
            patch.setattr(variants, "library_path", lambda: None)
        yield request.param


@pytest.fixture(scope="module")
def client(files, variant):
    with serving(files, sorted((files / "bundles").iterdir())) as client:
        yield client


def leaves(value, path=()):
    """Each number or string in a JSON value by its path, and the length of each list."""
    if isinstance(value, dict):
        inner, found = value.items(), {}
    elif isinstance(value, list):
        inner, found = enumerate(value), {path: len(value)}
    else:
        return {path: value}
    for key, each in inner:
        found |= leaves(each, (*path, key))
    return found


def assert_same_answer(client, files, name, variant, ignored=()):
    """An answer may have gained fields, and a warning may be reworded. All else has to stay."""
    path, body = EXCHANGES[name]["path"], EXCHANGES[name]["body"]
    if body and "file" in body:
        upload = {"file": (files / body["file"]).read_bytes()}
        response = client.post(path, data={"model": body["model"]}, files=upload)
    else:
        response = client.request("POST" if body else "GET", path, json=body)
    assert response.status_code == 200, response.text
    found, expected = leaves(response.json()), leaves(EXCHANGES[name][variant])
    ignored = {"message", *ignored, *["id", "created"] * path.endswith("completions")}
    if path == "/v1/translate":  # Random weights write unknown tokens, which are now retried.
        ignored |= {"text", "warnings", "code", "completion_tokens", "total_tokens"}
    expected = {key: value for key, value in expected.items() if key[-1] not in ignored}
    # On another processor, an fp32 operator's last bit may move an int8 value by a whole level.
    tolerance = 0.02 if body and body["model"] in INT8 else 1e-4
    assert not {
        key: (value, found.get(key, "missing"))
        for key, value in expected.items()
        if found.get(key, "missing") != pytest.approx(value, abs=tolerance)
    }


@pytest.mark.parametrize("name", EXCHANGES)
def test_bundles_and_a_store_answer_as_in_the_release(client, files, name, variant):
    assert_same_answer(client, files, name, variant)


def test_checkpoints_export_to_models_that_answer_as_in_the_release(files, tmp_path):
    export_gcn(load_graph_checkpoint(files / "graph-checkpoint"), "released", tmp_path / "gcn")
    export_bundle(str(files / "trained-checkpoint"), tmp_path / "trained", precision="fp32")
    with serving(files, [tmp_path / "gcn", tmp_path / "trained"]) as client:
        for name in ("gcn", "trained"):
            assert_same_answer(client, files, name, "portable", ignored=["model_version"])


def test_a_training_run_resumes(files, tmp_path, capsys):
    out = shutil.copytree(files / "trained-checkpoint", tmp_path / "run")
    settings = json.loads((out / "training/plan.json").read_text())["settings"]
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    command = ["train", "translation", f"{files}/text.en", f"{files}/text.de", f"--out={out}"]

    released = load_file(out / "model.safetensors")
    (out / "model.safetensors").unlink()
    assert main([*command, *flags]) == 0  # No step is left, so it writes the same weights again.
    torch.testing.assert_close(load_file(out / "model.safetensors"), released)
    assert main([*command, *flags, "--steps=5"]) == 0
    assert "from step 4 of 5" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("stored", "pattern"),
    [
        (versions.TRANSFORMER_BUNDLE, "bundles/t5/manifest.json"),
        (versions.ENCODER_BUNDLE, "bundles/embedder/manifest.json"),
        (versions.GRAPH_BUNDLE, "bundles/gcn/manifest.json"),
        (versions.GRAPH_CHECKPOINT, "graph-checkpoint/config.json"),
        (versions.TRAINED_CHECKPOINT, "trained-checkpoint/config.json"),
        (versions.TRAINING_JOURNAL, "trained-checkpoint/training/plan.json"),
        (versions.STORE_RECORD, "store/tenants/*/graphs/*.json"),
        (versions.STORED_GRAPH, "store/tenants/*/blobs/graph-*/*.json"),
    ],
)
def test_the_oldest_readable_version_is_the_one_that_the_release_wrote(files, stored, pattern):
    document = json.loads(next(files.glob(pattern)).read_text())
    assert document.get("attendant", document)["format_version"] == stored.oldest
