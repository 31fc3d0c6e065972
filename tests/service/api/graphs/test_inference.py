import asyncio
import csv
import io
import json

import httpx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from attendant.models.gcn.model import normalized_adjacency
from attendant.service.api.graphs.schemas import ClassifyNodesResponse
from tests.graph_samples import random_arrays, random_checkpoint, read

NODES = "/v1/graphs/classify-nodes"


def as_json(arrays, directed=True):
    nodes = [{"id": f"n{index}", "features": row} for index, row in enumerate(arrays.x.tolist())]
    edges = [[f"n{source}", f"n{target}"] for source, target in arrays.edge_index.T.tolist()]
    return {"nodes": nodes, "edges": edges, "directed": directed}


def classify(client, graph, **fields):
    response = client.post(NODES, json={"model": "node", "graph": graph, "logits": True, **fields})
    assert response.status_code == 200, response.text
    ClassifyNodesResponse.model_validate(response.json())
    return response.json()["predictions"]


def logits_of(predictions):
    return {row["node"]: pytest.approx(row["logits"], abs=1e-5) for row in predictions}


def plain_logits(predictions):
    return {row["node"]: row["logits"] for row in predictions}


@torch.no_grad()
def pytorch(arrays, **config):
    model = random_checkpoint(**config).model
    edges = normalized_adjacency(read(arrays.npz(), directed=True).edges, model.config)
    return model, model(torch.from_numpy(arrays.x), edges)


@pytest.mark.parametrize("count", [1, 30, 300_000])
def test_an_upload_gets_pytorchs_probabilities(client, count):
    arrays = random_arrays(count, edges=count // 3)
    fields = {"model": "node", "directed": "true", "output": "csv"}
    response = client.post(NODES, files={"file": arrays.npz()}, data=fields)
    header, *rows = csv.reader(io.StringIO(response.text))
    assert header == [
        "node",
        "label",
        "score",
        "probability_c0",
        "probability_c1",
        "probability_c2",
    ]
    expected = pytorch(arrays)[1].softmax(1).numpy()
    np.testing.assert_allclose(np.array([row[3:] for row in rows], float), expected, atol=1e-5)
    assert rows[-1][:2] == [str(count - 1), f"c{expected[-1].argmax()}"]


def test_a_long_answer_is_whole_json(client):
    predictions = classify(client, as_json(random_arrays(5000)), embeddings=True)
    assert [row["node"] for row in predictions] == [f"n{index}" for index in range(5000)]
    assert len(predictions[-1]["embedding"]) == 8


def test_stored_inline_and_reordered_graphs_agree(client):
    graph = as_json(random_arrays(40))
    stored = client.post("/v1/graphs", json=graph).json()["id"]
    expected = logits_of(classify(client, graph))
    reordered = graph | {"nodes": graph["nodes"][::-1], "edges": graph["edges"][::-1]}
    assert plain_logits(classify(client, stored)) == plain_logits(classify(client, graph))
    assert plain_logits(classify(client, reordered)) == expected
    few = classify(client, stored, node_ids=["n7", "n2", "n7"])
    assert [(row["node"], row["logits"]) for row in few] == [
        (name, expected[name]) for name in ("n7", "n2", "n7")
    ]


@pytest.mark.parametrize("directed", [True, False])
def test_added_nodes_count_as_if_they_were_stored_and_are_gone_afterwards(client, directed):
    graph = as_json(random_arrays(600), directed)
    stored = client.post("/v1/graphs", json=graph).json()["id"]
    before = classify(client, stored, node_ids=["n0"])
    add = {
        "nodes": [{"id": "new", "x": [1, 2, 3, 4, 5]}],
        "edges": [["new", "n0"], ["n5", "new"], ["n599", "n1"]],
    }
    merged = {
        "nodes": [*graph["nodes"], {"id": "new", "features": [1, 2, 3, 4, 5]}],
        "edges": graph["edges"] + add["edges"],
    }
    expected = logits_of(classify(client, graph | merged))
    assert plain_logits(classify(client, stored, add=add)) == expected
    for row in classify(client, stored, add=add, node_ids=["new", "n0", "n1"]):
        assert row["logits"] == expected[row["node"]]
    assert classify(client, stored, node_ids=["n0"]) == before


@pytest.mark.parametrize("directed", [True, False])
def test_an_effect_is_what_taking_the_thing_away_does(client, directed):
    graph = as_json(random_arrays(30), directed)
    (row,) = classify(client, graph, node_ids=["n1"], explain=True)

    def loss(changed):
        return (
            row["score"]
            - classify(client, graph | changed, node_ids=["n1"])[0]["probabilities"][row["label"]]
        )

    neighbours, features = row["explanation"]["neighbors"], row["explanation"]["features"]
    assert (len(neighbours) > 1, len(features)) == (True, 5)
    for found in neighbours:
        cut = [[found["node"], "n1"]] + [["n1", found["node"]]] * (not directed)
        assert found["effect"] == pytest.approx(
            loss({"edges": [edge for edge in graph["edges"] if edge not in cut]}), abs=1e-5
        )
    kept = np.arange(5) != int(features[0]["name"][2])
    nodes = [node | {"features": (node["features"] * kept).tolist()} for node in graph["nodes"]]
    assert features[0]["effect"] == pytest.approx(loss({"nodes": nodes}), abs=1e-5)
    assert abs(features[0]["effect"]) == max(abs(found["effect"]) for found in features)


def test_concurrent_graphs_are_batched_and_a_faulty_one_fails_alone(client):
    graphs = [as_json(random_arrays(5 + seed, seed=seed)) for seed in range(24)]
    expected = [logits_of(classify(client, graph)) for graph in graphs]
    graphs[7]["nodes"][0]["features"] = [1]

    async def at_once():
        async with httpx.AsyncClient(
            transport=httpx.ASGITransport(client.app), base_url="http://localhost"
        ) as own:
            bodies = [{"model": "node", "graph": graph, "logits": True} for graph in graphs]
            return await asyncio.gather(*(own.post(NODES, json=body) for body in bodies))

    registry = client.app.state.services.metrics.registry
    before = registry.get_sample_value("attendant_batch_graphs_count")
    responses = client.portal.call(at_once)
    assert [response.status_code for response in responses] == [200] * 7 + [400] + [200] * 16
    for response, alone in zip(responses[8:], expected[8:], strict=True):
        assert plain_logits(response.json()["predictions"]) == alone
    assert registry.get_sample_value("attendant_batch_graphs_count") - before < 23


def test_links_are_scored_and_ranked(client):
    arrays = random_arrays(25)
    model, states = pytorch(arrays, task="link", widths=(5, 8))
    expected = model.link_logits(states[[1]], states).sigmoid().ravel().tolist()
    asked = {"model": "link", "graph": as_json(arrays)}
    links = client.post(
        "/v1/graphs/predict-links", json=asked | {"pairs": [["n1", "n9"], ["n1", "n0"]]}
    ).json()["links"]
    assert [link["score"] for link in links] == pytest.approx([expected[9], expected[0]], abs=1e-5)
    taken = {1, *arrays.edge_index[1, arrays.edge_index[0] == 1]}
    best = [f"n{node}" for node in np.argsort(expected)[::-1] if node not in taken]
    for count in (3, 99):
        links = client.post(
            "/v1/graphs/predict-links", json=asked | {"node_ids": ["n1"], "top_k": count}
        ).json()["links"]
        assert [link["target"] for link in links] == best[:count]


def test_graphs_are_classified_from_a_list_or_from_one_table(client):
    parts = [random_arrays(count, seed=count) for count in (6, 1, 12)]
    expected = []
    for arrays in parts:
        model, states = pytorch(arrays, task="graph", head_widths=(4, 2))
        expected.append(
            model.graph_logits(states.mean(0)[None], torch.tensor([[len(states)]]))
            .softmax(1)[0, 1]
            .item()
        )
    listed = client.post(
        "/v1/graphs/classify", json={"model": "graph", "graphs": list(map(as_json, parts))}
    )
    joined = parts[0].npz(
        x=np.vstack([part.x for part in parts]),
        edge_index=np.hstack(
            [part.edge_index + start for part, start in zip(parts, (0, 6, 7), strict=True)]
        ),
        y=np.zeros(19),
        batch=np.repeat([0, 1, 2], [6, 1, 12]),
    )
    fields = {"model": "graph", "graph_column": "batch", "directed": "true"}
    for response in (
        listed,
        client.post("/v1/graphs/classify", files={"file": joined}, data=fields),
    ):
        rows = response.json()["predictions"]
        assert [row["graph"] for row in rows] == ["0", "1", "2"]
        assert [row["probabilities"]["c1"] for row in rows] == pytest.approx(expected, abs=1e-5)


ONE = {"nodes": [{"id": "a", "x": [1, 2, 3, 4, 5]}]}


@pytest.mark.parametrize(
    ("fields", "status", "message"),
    [
        ({"model": "nod"}, 404, "served: 'node', 'link'"),
        ({"model": "link"}, 400, "/v1/graphs/predict-links"),
        ({"graph": "graph-" + "0" * 24}, 404, "no graph"),
        ({"graph": None}, 400, "give one graph"),
        ({"graph": 7}, 400, "graph should be an object"),
        ({"graph": ONE | {"edgs": []}}, 400, "'graph.edgs'; did you mean 'edges'"),
        ({"graph": ONE | {"edges": [["a", "b"]]}}, 400, "edge 1 of the graph names the node 'b'"),
        ({"graph": {"nodes": [{"id": "a", "size": 1}]}}, 400, "needs: 'x'"),
        ({"graph": {"nodes": [{"id": "a", "x": [1, 2, 3, 4, None]}]}}, 400, "filled with numbers"),
        ({"node_ids": ["b"]}, 400, "node_ids names the node 'b'"),
        ({"node_id": ["a"]}, 400, "did you mean 'node_ids'"),
        ({"directed": True}, 400, "inside a graph"),
        ({"add": {"nodes": [{"id": "a"}]}}, 400, "already has the node 'a'"),
        ({"add": {"nodes": [{"id": "b"}]}}, 400, "added nodes lack"),
        ({"add": {"edges": [["a", "z"]]}}, 400, "edge 1 of add names the node 'z'"),
        ({"explain": True, "output": "csv"}, 400, "need output=json"),
        ({"explain": True, "node_ids": ["a"] * 101}, 413, "at most 100"),
    ],
)
def test_a_fault_is_named(client, fields, status, message):
    response = client.post(NODES, json={"model": "node", "graph": ONE} | fields)
    assert response.status_code == status
    assert message in response.json()["error"]["message"]


KEYS = st.sampled_from(
    ["id", "x", "name", "source", "target", "weight", "from", "to", "type", "\ud800", ""]
)
VALUES = st.recursive(
    st.sampled_from(
        [None, True, 0, 1, -1, 2**70, 1e300, "a", "b", "", "\0", "\ud800", [1, 2, 3, 4, 5]]
    ),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=8,
)
ITEMS = st.lists(VALUES | st.dictionaries(KEYS, VALUES, max_size=4), max_size=3) | VALUES


@given(nodes=ITEMS, edges=ITEMS, ids=VALUES)
def test_no_json_causes_a_server_error(client, nodes, edges, ids):
    for path, body in [
        ("/v1/graphs", {"nodes": nodes, "edges": edges}),
        (NODES, {"model": "node", "graph": {"nodes": nodes}}),
        (NODES, {"model": "node", "graph": ONE, "add": {"nodes": nodes, "edges": edges}}),
        (NODES, {"model": "node", "graph": ONE, "node_ids": ids}),
        (NODES, {"model": ids, "graph": ids}),
    ]:
        assert client.post(path, content=json.dumps(body)).status_code in (200, 201, 400, 404)
