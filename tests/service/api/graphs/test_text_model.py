import shutil

import pytest
from fastapi.testclient import TestClient

from attendant.export.gcn.pipeline import export_gcn
from attendant.models.gcn.checkpoint import load_graph_checkpoint
from attendant.service.api.app import make_api
from attendant.service.api.state import make_services
from attendant.service.cli.main import main
from attendant.service.config.sources import validate_config
from attendant.service.serve.bundles import ensure_bundles
from tests.graph_samples import ThreadWorkers, finished

TITLES = {"pet": "the cat is in the house", "city": "anna lives in oslo now"}
NODES = "id,title,kind\n" + "".join(
    f"{kind}{at},{title} {at},{kind}\n" for kind, title in TITLES.items() for at in range(20)
)
FILES = {"nodes": NODES + "blank,,city\n", "edges": "source,target\npet0,pet1\nblank,city0\n"}
NEW = {
    "nodes": [{"id": kind, "Title": f"{title} 77"} for kind, title in TITLES.items()],
    "edges": [],
}


def serve(tmp_path, **sources):
    models = {name: {"source": str(source)} for name, source in sources.items()}
    config = validate_config({"models": models, "store": str(tmp_path / "store")})
    return TestClient(
        make_api(make_services(config, ensure_bundles(config), ThreadWorkers())), "http://localhost"
    )


def classify(client, graph):
    body = {"model": "kinds", "graph": graph}
    return client.post("/v1/graphs/classify-nodes", json=body).raise_for_status().json()


def test_a_fitted_model_keeps_its_text_model(encoders, tmp_path):
    embedder = shutil.copytree(encoders.bundle("embedder").folder, tmp_path / "embedder")
    with serve(tmp_path, words=embedder) as client:
        graph = client.post("/v1/graphs", files=FILES).json()["id"]
        options = {"name": "kinds", "label": "kind", "text_model": "words"}
        job = finished(client, client.post(f"/v1/graphs/{graph}/fit", json=options).json())
        assert job["result"]["features"] == ["title"]
        before = classify(client, NEW)
        assert [each["label"] for each in before["predictions"]] == list(TITLES)
        body = {"model": "kinds", "graph": graph, "node_ids": ["pet3"], "explain": True}
        (found,) = client.post("/v1/graphs/classify-nodes", json=body).json()["predictions"]
        assert found["explanation"]["features"][0]["name"].startswith("title[")
    shutil.rmtree(embedder)
    with serve(tmp_path, other=encoders.bundle("classifier").folder) as client:
        assert classify(client, NEW) == before
        odd = [{"id": 1, "title": "cat " * 99}, {"id": 2, "title": None}, {"id": 3, "title": "5"}]
        warnings = classify(client, {"nodes": odd, "edges": []})["warnings"]
        assert "truncated" not in [warning["code"] for warning in warnings]
        assert classify(client, {"nodes": odd[1:2], "edges": []})["predictions"]


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ({"text_model": "nobody"}, 404, "served: words"),
        ({"text_model": "other"}, 400, "does classification"),
        ({"text_model": "words", "label": "title"}, 400, "nothing to embed"),
    ],
)
def test_a_text_model_that_cannot_be_used_is_refused(encoders, tmp_path, fields, status, words):
    folders = {"words": encoders.bundle("embedder"), "other": encoders.bundle("classifier")}
    with serve(tmp_path, **{name: each.folder for name, each in folders.items()}) as client:
        response = client.post("/v1/graphs/label", files=FILES, data={"label": "kind"} | fields)
    error = response.json()["error"]
    assert (response.status_code, error["param"]) == (status, "text_model")
    assert words in error["message"]


def test_a_checkpoint_carries_its_text_model_into_the_bundle(encoders, tmp_path, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    flags = f"--label kind --text-model {encoders.bundle('embedder').folder} --out {tmp_path}/out"
    assert main(["train", "graph", *(str(tmp_path / name) for name in FILES), *flags.split()]) == 0
    bundle = export_gcn(load_graph_checkpoint(tmp_path / "out"), "out", tmp_path / "bundle").bundle
    with serve(tmp_path, kinds=bundle.folder) as client:
        assert [each["label"] for each in classify(client, NEW)["predictions"]] == list(TITLES)
