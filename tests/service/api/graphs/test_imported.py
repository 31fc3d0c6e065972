"""An imported model gives PyTorch Geometric's logits, however the same edges are sent."""

import io
import json

import numpy as np
import pytest
import torch
from fastapi.testclient import TestClient
from torch_geometric.nn import models

from attendant.export.gcn.pipeline import export_pyg
from attendant.runtime.bundle.files import MANIFEST
from attendant.service.api.app import make_api
from attendant.service.api.state import make_services
from attendant.service.config.sources import validate_config
from attendant.service.serve.bundles import ensure_bundles
from tests.graph_samples import ThreadWorkers, random_arrays, random_bundle

ROUTE = "/v1/graphs/classify-nodes"
RNG = np.random.default_rng(1)
X = RNG.standard_normal((30, 5), np.float32)
EDGES = np.c_[RNG.integers(30, size=(2, 150)), [[4, 4, 7, 7], [4, 4, 9, 9]]]
"""With repeats, and a repeated loop."""
WEIGHTS = np.r_[0, RNG.uniform(0.1, 5, 153)].astype(np.float32)

torch.manual_seed(0)
PEERS = {
    "plain": (models.GCN(5, 8, 2, 3), "conv: GCNConv"),
    "weighted": (models.GCN(5, 8, 2, 3), "conv: GCNConv"),
    "undirected": (models.GCN(5, 8, 2, 3), "conv: GCNConv"),
    "sage": (models.GraphSAGE(5, 8, 2, 3), "conv: SAGEConv"),
    "max": (models.GraphSAGE(5, 8, 2, 3, aggr="max"), "{conv: SAGEConv, aggr: max}"),
}


@torch.no_grad()
def theirs(name, x, edges, weights):
    weights = torch.tensor(weights) if name == "weighted" else None
    return PEERS[name][0].eval()(torch.tensor(x), torch.tensor(edges), weights).numpy()


def both_ways(edges):
    return np.unique(np.c_[edges, edges[::-1]], axis=1)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder, sample = tmp_path_factory.mktemp("imported"), random_arrays(60)
    for name, (model, config) in PEERS.items():
        edges = both_ways(sample.edge_index) if name == "undirected" else sample.edge_index
        weights = np.linspace(0.1, 3, edges.shape[1], dtype=np.float32)
        # That of `sage` holds weights which the model did not use.
        arrays = {"edge_weight": weights} if name in ("weighted", "sage") else {}
        logits = theirs(name, sample.x, edges, weights)
        np.savez(folder / "sample.npz", x=sample.x, edge_index=edges, logits=logits, **arrays)
        torch.save(model.state_dict(), folder / "gcn.pt")
        (folder / "gcn.yaml").write_text(config)
        export_pyg(
            str(folder / "gcn.pt"), folder / "gcn.yaml", folder / "sample.npz", folder / name
        )
    file = random_bundle(folder / "format-2").folder / MANIFEST
    manifest = json.loads(file.read_text())
    del manifest["card"]["edge_reading"]
    file.write_text(json.dumps(manifest | {"format_version": 2}))
    served = {name: {"source": str(folder / name)} for name in (*PEERS, "format-2")}
    config = validate_config({"models": served, "store": str(folder / "store")})
    services = make_services(config, ensure_bundles(config), ThreadWorkers())
    with TestClient(make_api(services), "http://localhost") as client:
        yield client


def in_json(edges, weights=None):
    rows = edges.T.tolist()
    if weights is not None:
        rows = [[*ends, weight] for ends, weight in zip(rows, weights.tolist(), strict=True)]
    return {"nodes": [{"id": n, "x": x} for n, x in enumerate(X.tolist())], "edges": rows}


def in_tables(edges, weights=None):
    graph = in_json(edges, weights)
    header = "source,target" if weights is None else "source,target,weight"
    nodes = "id,x\n" + "".join(f'{node["id"]},"{node["x"]}"\n' for node in graph["nodes"])
    rows = "".join(",".join(map(str, row)) + "\n" for row in graph["edges"])
    return {"nodes": nodes.encode(), "edges": f"{header}\n{rows}".encode()}


def in_npz(edges, weights=None):
    arrays = {} if weights is None else {"edge_weight": weights}
    np.savez(stream := io.BytesIO(), x=X, edge_index=edges, **arrays)
    return {"file": stream.getvalue()}


def logits_of(response):
    assert response.status_code == 200, response.text
    return [row["logits"] for row in response.json()["predictions"]]


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["no weights", "weights"])
@pytest.mark.parametrize("name", ["plain", "weighted", "sage", "max"])
def test_the_same_edges_in_any_form(client, name, weights):
    expected = theirs(name, X, EDGES, np.ones_like(WEIGHTS) if weights is None else weights)
    fields = {"model": name, "logits": True}
    for response in (
        client.post(ROUTE, json=fields | {"graph": in_json(EDGES, weights)}),
        client.post(ROUTE, data=fields, files=in_tables(EDGES, weights)),
        client.post(ROUTE, data=fields, files=in_npz(EDGES, weights)),
    ):
        np.testing.assert_allclose(logits_of(response), expected, atol=1e-4)
        assert "direct" not in str(response.json()["warnings"])


def test_a_model_of_undirected_graphs_takes_an_edge_listed_once_or_twice(client):
    edges = both_ways(EDGES)
    for listed in (edges, edges[:, edges[0] <= edges[1]]):
        body = {"model": "undirected", "logits": True, "graph": in_json(listed)}
        served = logits_of(client.post(ROUTE, json=body))
        np.testing.assert_allclose(served, theirs("undirected", X, edges, None), atol=1e-4)


def test_a_stored_graph_has_to_keep_what_the_model_needs(client):
    edges, weights = EDGES[:, -2:], WEIGHTS[-2:]

    def classify(**options):
        stored = client.post("/v1/graphs", files=in_tables(edges, weights), data=options).json()
        body = {"model": "plain", "logits": True, "graph": stored["id"]}
        return client.post(ROUTE, json=body | {"add": {"edges": [[1, 9, 5.0]]}})

    assert "directed=true and weight_column=none" in classify().json()["error"]["message"]
    served = logits_of(classify(directed=True, weight_column="none"))
    np.testing.assert_allclose(served, theirs("plain", X, np.c_[edges, [1, 9]], None), atol=1e-4)


def test_a_bundle_of_format_2_reads_graphs_as_it_did(client):
    def classify(graph):
        return logits_of(
            client.post(ROUTE, json={"model": "format-2", "logits": True, "graph": graph})
        )

    graph = in_json(EDGES, WEIGHTS)
    assert classify(graph) == classify(graph | {"directed": False}) != classify(in_json(EDGES))
    assert classify(graph) != classify(graph | {"directed": True})
