import csv
import gzip
import io
import time

import pytest

from attendant.service.api.graphs.schemas import LabelResponse
from attendant.service.api.job_info import JobInfo
from tests.graph_samples import finished

TINY = {
    "nodes": 'id,label\n007,=1+1\n7,\n"Smith, J.",\n@x,-1\n',
    "edges": 'source,target\n007,7\n"Smith, J.",@x\n',
}


def stored_blobs(client):
    store = client.app.state.services.store
    return {
        entry.key
        for section in ("blobs", "jobs")
        for entry in store.objects.entries(store.key(section))
    }


def test_one_request_labels_the_rest_and_keeps_nothing(client, example):
    before = stored_blobs(client)
    answer = LabelResponse(
        **client.post("/v1/graphs/label", files=example, data={"label": "field"}).json()
    )
    rows = list(csv.DictReader(io.StringIO(example["nodes"].decode())))
    assert [(found.node, found.known) for found in answer.predictions] == [
        (row["id"], bool(row["field"])) for row in rows
    ]
    for found, row in zip(answer.predictions, rows, strict=True):
        assert found.label == (row["field"] or found.predicted)
        assert found.score == found.probabilities[found.predicted] >= 0.5
    telling = [
        found.label
        for found, row in zip(answer.predictions, rows, strict=True)
        if "translation" in row["title"]
    ]
    assert telling.count("NLP") > 0.9 * len(telling)
    assert answer.validation.accuracy > 0.85
    assert stored_blobs(client) == before


def test_csv_keeps_ids_and_runs_no_formula(client):
    response = client.post("/v1/graphs/label?output=csv", files=TINY)
    header, *rows = csv.reader(io.StringIO(response.text))
    assert header == [
        "node",
        "label",
        "known",
        "predicted",
        "score",
        "probability_-1",
        "probability_=1+1",
    ]
    assert [row[:3] for row in rows] == [
        ["007", "'=1+1", "true"],
        ["7", "'=1+1", "false"],
        ["Smith, J.", "-1", "false"],
        ["'@x", "-1", "true"],
    ]
    assert response.headers["X-Warnings"] == "no_validation"


def test_a_job_gives_what_the_request_would_have(client):
    accepted = client.post("/v1/graphs/label", files=TINY, data={"async": "true"})
    assert accepted.status_code == 202
    job, path = finished(client, accepted.json()), accepted.headers["Location"]
    assert (JobInfo(**job).status, job["progress"]) == ("succeeded", 1)
    assert (
        job["result"]
        == client.get(f"{path}/output").json()
        == client.post("/v1/graphs/label", files=TINY).json()
    )
    assert client.delete(path).json()["status"] == "succeeded"
    assert client.get(path).status_code == 404


def test_coras_headerless_files(client, data):
    files = {
        "nodes": (data / "linqs-cora/cora.content.gz").read_bytes(),
        "edges": (data / "linqs-cora/cora.cites.gz").read_bytes(),
    }
    stored = client.post("/v1/graphs", files=files).json()
    assert (stored["node_count"], stored["edge_count"]) == (2708, 5278)
    answer = client.post("/v1/graphs/label", json={"graph": stored["id"], "label": -1}).json()
    assert len(answer["validation"]["classes"]) == 7
    assert answer["validation"]["accuracy"] > 0.84


def test_a_fitted_model_is_served_by_every_replica_until_it_is_deleted(
    client, make_client, example
):
    other, graph = make_client(), client.post("/v1/graphs", files=example).json()["id"]
    path, options = (
        f"/v1/graphs/{graph}/fit",
        {"name": "topics", "label": "field", "features": ["title"]},
    )
    new = {
        "model": "topics",
        "graph": {"nodes": [{"id": 1, "Title": "Optical flow for video tracking"}]},
    }
    first = finished(other, client.post(path, json=options).json())["result"]
    answer = other.post("/v1/graphs/classify-nodes", json=new).json()
    assert (answer["model_version"], answer["predictions"][0]["label"]) == (
        first["model_version"],
        "CV",
    )
    assert other.get("/v1/models").json()["data"][-1]["features"] == ["title"]

    assert client.post(path, json=options).status_code == 409
    job, versions = client.post(path, json=options | {"replace": True}).json(), set()
    while (state := other.get(f"/v1/jobs/{job['id']}").json())["status"] in ("queued", "running"):
        time.sleep(0.2 * (1 - state["progress"]) ** 2)  # Leaves the GIL to the fit's thread.
        versions.add(other.post("/v1/graphs/classify-nodes", json=new).json()["model_version"])
    versions.add(other.post("/v1/graphs/classify-nodes", json=new).json()["model_version"])
    assert versions == {
        first["model_version"],
        finished(other, job | {"status": "running"})["result"]["model_version"],
    }

    assert client.delete("/v1/models/topics").json() == {"id": "topics", "deleted": True}
    assert other.post("/v1/graphs/classify-nodes", json=new).status_code == 404
    assert client.delete("/v1/models/node").status_code == 400
    assert client.post(path, json=options | {"name": "node", "replace": True}).status_code == 409


def test_a_model_of_structure_fits_only_its_own_graph(client):
    graph = client.post("/v1/graphs", files=TINY).json()["id"]
    assert (
        finished(client, client.post(f"/v1/graphs/{graph}/fit", json={"name": "own"}).json())[
            "status"
        ]
        == "succeeded"
    )

    def classify(graph, **fields):
        return client.post(
            "/v1/graphs/classify-nodes", json={"model": "own", "graph": graph, **fields}
        ).json()

    same = classify({"edges": [["@x", "Smith, J."], ["7", "007"]]})["predictions"]
    assert [row["label"] for row in same] == ["-1", "-1", "=1+1", "=1+1"]
    add = {"nodes": ["new"], "edges": [["new", "007"]]}
    assert classify(graph, add=add, node_ids=["new"])["predictions"][0]["label"] == "=1+1"
    assert (
        classify({"edges": [["@x", "7"], ["Smith, J.", "007"]]})["error"]["code"]
        == "model_bound_to_graph"
    )


def test_a_fault_that_only_the_fit_finds_is_in_its_job(client):
    rows = "n0,a,train\nn1,a,train\nn2,b,test\n"
    files = {"nodes": f"id,label,part\n{rows}", "edges": "source,target\n"}
    path = "/v1/graphs/label?split_column=part"
    direct = client.post(path, files=files)
    job = finished(client, client.post(f"{path}&async=true", files=files).json())
    assert (direct.status_code, job["status"]) == (400, "failed")
    assert job["error"] == direct.json()["error"]
    assert "at least two classes" in job["error"]["message"]


def test_graphs_are_listed_in_pages_and_deleted(client):
    ids = [client.post("/v1/graphs", json={"edges": [[1, 2]]}).json()["id"] for _ in range(3)]
    page = client.get("/v1/graphs", params={"after": ids[0], "limit": 1}).json()
    assert (page["data"], page["has_more"]) == ([client.get(f"/v1/graphs/{ids[1]}").json()], True)
    assert client.delete(f"/v1/graphs/{ids[1]}").status_code == 200
    page = client.get("/v1/graphs", params={"after": ids[0]}).json()
    assert ([graph["id"] for graph in page["data"]], page["has_more"]) == ([ids[2]], False)
    assert client.get("/v1/graphs?limit=0").json()["error"]["param"] == "limit"


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"files": TINY, "data": {"lable": "x"}}, "did you mean 'label'"),
        ({"files": TINY, "data": {"label": "kind"}}, "the columns are 'label'"),
        ({"files": TINY, "data": {"directed": "maybe"}}, "directed"),
        ({"files": TINY, "data": {"seed": ["1", "2"]}}, "more than once"),
        ({"files": TINY, "data": {"features": "[oops"}}, "features is not valid JSON"),
        ({"files": {"nodes": TINY["nodes"]}}, "as nodes and edges"),
        ({"files": {"graph": TINY["edges"]}}, "not as 'graph'"),
        ({"files": {"file": (None, "edges.csv")}}, "file=@PATH"),
        (
            {"content": b"--b\r\n", "headers": {"content-type": "multipart/form-data; boundary=b"}},
            "last boundary",
        ),
        ({"content": b"[]"}, "JSON object"),
    ],
)
def test_a_faulty_upload_is_named(client, request_, message):
    response = client.post("/v1/graphs/label", **request_)
    assert response.status_code == 400
    assert message in response.json()["error"]["message"]


def test_limits_answer_413_and_leave_no_file(make_client, home):
    client = make_client(upload_bytes=5000, store_bytes=10, graph_json_values=100)
    for request, code in [
        ({"files": {"file": "1 2\n" * 2000}}, "body_too_large"),
        ({"files": {"file": gzip.compress(b"1 2\n" * 2000)}}, "graph_too_large"),
        ({"json": {"edges": [[1, 2]] * 99}}, "graph_too_large"),
        ({"files": TINY}, "quota_exceeded"),
    ]:
        response = client.post("/v1/graphs", **request)
        assert (response.status_code, response.json()["error"]["code"]) == (413, code)
    assert not [path for path in (home / "scratch").rglob("*") if path.is_file()]


def test_the_reference_describes_both_kinds_of_body(client):
    content = client.get("/openapi.json").json()["paths"]["/v1/graphs/label"]["post"][
        "requestBody"
    ]["content"]
    assert {"file", "label", "on_duplicate", "async"} <= content["multipart/form-data"]["schema"][
        "properties"
    ].keys()
    assert "$ref" not in str(content["application/json"])
