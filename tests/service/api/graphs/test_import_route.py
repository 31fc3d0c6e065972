import io

import numpy as np
import pytest
import safetensors.torch
import torch
from torch_geometric.nn import models

from tests.graph_samples import random_arrays

ARRAYS = random_arrays(60)


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return models.GAT(5, 8, 2, 3, heads=2).eval()


@pytest.fixture(scope="module")
def logits(model):
    return model(torch.from_numpy(ARRAYS.x), torch.from_numpy(ARRAYS.edge_index)).detach().numpy()


@pytest.fixture
def files(model, logits):
    return {
        "weights": ("gat.safetensors", safetensors.torch.save(model.state_dict())),
        "config": ("gat.yaml", "conv: GATConv"),
        "check": ("sample.npz", ARRAYS.npz(logits=logits)),
    }


def test_an_imported_model_is_served_by_every_replica(client, make_client, files, logits):
    response = client.post("/v1/models", files=files, data={"name": "gat"})
    assert (response.status_code, response.json()["tasks"]) == (201, ["node-classification"])
    asked = {"data": {"model": "gat", "logits": True}, "files": {"file": ARRAYS.npz()}}
    predictions = make_client().post("/v1/graphs/classify-nodes", **asked).json()["predictions"]
    np.testing.assert_allclose([row["logits"] for row in predictions], logits, atol=1e-4)
    for fields, status in (
        ({}, 409),
        ({"replace": True}, 201),
        ({"name": "node", "replace": True}, 409),
    ):
        assert (
            client.post("/v1/models", files=files, data={"name": "gat"} | fields).status_code
            == status
        )
    assert client.delete("/v1/models/gat").status_code == 200


def test_a_pickle_is_never_loaded(client, files, model, monkeypatch):
    torch.save(model.state_dict(), stream := io.BytesIO())
    monkeypatch.delattr(torch, "load")
    files["weights"] = ("gat.safetensors", stream.getvalue())
    error = client.post("/v1/models", files=files, data={"name": "m"}).json()["error"]
    assert (error["param"], "safetensors" in error["message"]) == ("weights", True)


@pytest.mark.parametrize(
    ("role", "content", "message"),
    [
        ("config", "{conv: GATConv, activation: tanh}", "off those in 'sample.npz'"),
        ("config", "conv: [", "'given'"),
        ("config", "conv: GCNConv", "'gat.safetensors' has weights"),
        ("check", "x,y", "'given' is missing, or is no NPZ"),
        ("weights", b"\x02\0\0\0\0\0\0\0{!", "cannot read the weights 'given'"),
        ("check", None, "check is required"),
    ],
)
def test_a_fault_names_the_users_file_and_stores_nothing(client, files, role, content, message):
    files = {key: file for key, file in (files | {role: ("given", content)}).items() if file[1]}
    response = client.post("/v1/models", files=files, data={"name": "wrong"})
    assert response.status_code == 400
    assert message in response.json()["error"]["message"]
    assert client.get("/v1/models/wrong").status_code == 404
