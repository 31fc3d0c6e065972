"""Appending to a stored graph gives what one upload of everything gives."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from attendant.service.store import store as store_module
from attendant.service.tasks.graphs import loader
from tests.graph_samples import as_tables, finished, served, uploads

RNG = np.random.default_rng(0)


def nodes_of(numbers):
    return [{"id": f"n{n}", "x": np.random.default_rng(n).normal(size=5).tolist()} for n in numbers]


def stored(client, count=3, **fields):
    return client.post("/v1/graphs", json={"nodes": nodes_of(range(count)), **fields}).json()["id"]


def logits(client, graph, **fields):
    body = {"model": "node", "graph": graph, "logits": True, **fields}
    return [
        row["logits"]
        for row in client.post("/v1/graphs/classify-nodes", json=body).json()["predictions"]
    ]


def store_of(client):
    return client.app.state.services.store


def parts(client):
    keys = (entry.key for entry in store_of(client).objects.entries(store_of(client).key("blobs")))
    return {key.split("/")[-2] for key in keys if "/append-" in key}


@pytest.mark.parametrize("directed", [True, False])
def test_many_appends_equal_one_upload_in_any_replica(client, make_client, directed):
    other, before = make_client(), parts(client)
    graph, count, edges = stored(client, 10, directed=directed), 10, []
    for step in range(20):
        new = nodes_of(range(count, count := count + int(RNG.integers(3))))
        more = [[f"n{a}", f"n{b}"] for a, b in np.sort(RNG.integers(count, size=(4, 2)))]
        info = (
            (client, other)[step % 3 == 0]
            .post(f"/v1/graphs/{graph}/append", json={"nodes": new, "edges": more})
            .json()
        )
        edges += more
    whole = stored(client, count, edges=edges, directed=directed)
    expected = client.get(f"/v1/graphs/{whole}").json()
    for answer in (info, other.get(f"/v1/graphs/{graph}").json()):
        assert (answer["node_count"], answer["edge_count"]) == (count, expected["edge_count"])
    for fields in ({}, {"node_ids": [f"n{count - 1}", "n0"]}):
        np.testing.assert_allclose(
            logits(make_client(), graph, **fields), logits(client, whole, **fields), atol=1e-5
        )
    assert (
        len(other.get(f"/v1/graphs/{graph}/neighborhood").json()["edges"]) == expected["edge_count"]
    )
    assert 1 <= len(parts(client) - before) <= 5
    client.delete(f"/v1/graphs/{graph}")
    assert parts(client) == before


def test_replicas_that_append_at_once_lose_nothing(client, make_client):
    graph, replicas = stored(client), [client, make_client(), make_client()]

    def append(number):
        body = {"nodes": nodes_of([number]), "edges": [["n0", f"n{number}"]]}
        return (
            replicas[number % 3].post(f"/v1/graphs/{graph}/append", json=body).json()["node_count"]
        )

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(append, range(3, 33))) == list(range(4, 34))
    assert len(client.get(f"/v1/graphs/{graph}/neighborhood").json()["edges"]) == 30


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"nodes": nodes_of([5]), "edges": [["n5", "n9"]]}, "'n9', which the graph lacks"),
        ({"nodes": nodes_of([5, 1])}, "already has the node 'n1'"),
        ({"nodes": [{"id": "n5", "colour": "red"}]}, "no column 'colour'"),
        ({"edges": [{"source": "n0", "target": "n1", "amount": 3}]}, "no column"),
        ({"edges": [["n0", "n1"]], "directed": True}, "directed was settled"),
        ({"nodes": [{"id": "n5", "x": [1, 2]}]}, "a list of 5 numbers"),
        ({"edges": []}, "no nodes or edges"),
    ],
)
def test_after_an_error_nothing_was_appended(client, body, message):
    graph = stored(client)
    response = client.post(f"/v1/graphs/{graph}/append", json=body)
    assert response.status_code == 400
    assert message in response.json()["error"]["message"]
    assert len(logits(client, graph)) == client.get(f"/v1/graphs/{graph}").json()["node_count"] == 3


@pytest.mark.parametrize("in_process_bytes", [0, 2**20])
def test_files_are_appended_and_the_sweep_keeps_them(
    client, make_client, monkeypatch, in_process_bytes
):
    monkeypatch.setattr(loader, "IN_PROCESS_BYTES", in_process_bytes)
    monkeypatch.setattr(store_module, "ORPHAN_S", -1)
    graph = stored(client)
    files = uploads(nodes={"more": pd.DataFrame(nodes_of([3]))})
    assert client.post(f"/v1/graphs/{graph}/append", files=files).json()["node_count"] == 4
    assert (
        client.post(f"/v1/graphs/{graph}/append", files={"file": "from;to\nn3;n0\n"}).json()[
            "edge_count"
        ]
        == 1
    )
    store_of(client).sweep()
    whole = stored(client, 4, edges=[["n3", "n0"]])
    np.testing.assert_allclose(logits(make_client(), graph), logits(client, whole), atol=1e-5)


def test_a_model_of_the_structure_outlives_appends_and_a_new_fit_sees_them(client):
    ring = [(a, (a + step) % 30 + a // 30 * 30) for a in range(60) for step in (1, 2, 5)]
    labels = np.where(np.arange(60) % 3 == 0, np.repeat(["a", "b"], 30), "")
    _, ask = served(client, "rings", as_tables({"label": labels}, ring))
    new = [f"{name}{n}" for name in "am" for n in range(6)]
    nodes = [
        {"id": name, "label": "c" if name[0] == "a" and name != "a0" else None} for name in new
    ]
    edges = [[a, b] for a in new[:6] for b in new[:6] if a < b] + [
        [name, "n40"] for name in new[6:]
    ]
    client.post(f"/v1/graphs/{ask.graph}/append", json={"nodes": nodes, "edges": edges})
    assert [row["label"] for row in ask(node_ids=["n1", "m0"])["predictions"]] == ["a", "b"]
    job = client.post(f"/v1/graphs/{ask.graph}/fit", json={"name": "rings", "replace": True})
    assert finished(client, job.json())["error"] is None
    assert [row["label"] for row in ask(node_ids=["n1", "m0", "a0"])["predictions"]] == [
        "a",
        "b",
        "c",
    ]
