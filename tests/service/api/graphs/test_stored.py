import time

import pytest

from tests.programs import until

NAMES = ["Jean Valjean", "Éponine", "Jean", None, *(f"Guest {n}" for n in range(20))]
STAR = {
    "nodes": [{"id": n, "name": name, "kind": n % 2} for n, name in enumerate(NAMES)],
    "edges": [[0, n] for n in range(1, len(NAMES))],
}


@pytest.fixture(scope="module")
def star(client):
    return client.post("/v1/graphs", json=STAR).headers["location"]


def test_a_node_is_found_by_part_of_its_name_or_id_in_any_case(client, star):
    def found(search):
        return [
            each["id"]
            for each in client.get(f"{star}/nodes", params={"search": search}).json()["data"]
        ]

    client.post(f"{star}/append", json={"nodes": [{"id": "x", "name": "Jeanne"}]})
    assert (found("JEAN"), found("éPON"), found("23"), found(".*")) == (
        ["2", "x", "0"],
        ["1"],
        ["23"],
        [],
    )


def test_a_neighborhood_has_names_and_can_hold_all_neighbours(client, star):
    query = {"node": "0", "limit": 4}
    assert client.get(f"{star}/neighborhood", params=query).json()["names"] == NAMES[:4]
    assert (
        client.get(f"{star}/neighborhood", params=query | {"all_neighbors": True}).json()["names"]
        == NAMES
    )


def test_only_what_has_expired_is_deleted(client, star, monkeypatch):
    graph = client.post("/v1/graphs", json=STAR | {"expires_in": 60}).headers["location"]
    job = client.post(f"{graph}/fit", json={"name": "brief", "label": "kind", "expires_in": 60})
    until(lambda: client.get(job.headers["location"]).json()["result"])
    for later, status in ((time.time(), 200), (time.time() + 61, 404)):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda now=later: now)
            client.app.state.services.store.expire()
        assert [client.get(path).status_code for path in (graph, "/v1/models/brief", star)] == [
            status,
            status,
            200,
        ]


@pytest.mark.parametrize(
    "start", [b"%PDF-1.7\n%\xe2\xe3\x81\x8d", b"\x89PNG\r\n\x1a\n\x81", b"\xff\xd8\xff\xe0\x81"]
)
def test_a_pdf_or_a_picture_is_not_a_graph(client, start):
    message = client.post("/v1/graphs", files={"file": ("a", start * 9)}).json()["error"]["message"]
    assert "is not a graph" in message
    assert "encoding" not in message
