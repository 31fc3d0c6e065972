import json
import logging
import re

import pytest

from attendant.core.logs import JsonLines
from attendant.service.api import middleware
from attendant.service.tasks.translation.translator import Translator
from tests.graph_samples import finished

BODY = {"text": "Hi.", "target": "de"}


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def make_locked(make_client, llama_int8, int8, tmp_path_factory):
    models = {"tiny": {"source": str(int8.folder)}, "llama": {"source": str(llama_int8.folder)}}

    def make(metrics_key="", **limits):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("ATTENDANT_API_KEYS", "plain,acme:old,acme:new,rival:theirs")
            patch.setenv("ATTENDANT_METRICS_KEY", metrics_key)
            store = str(tmp_path_factory.mktemp("store"))
            return make_client({"models": models, "store": store}, **limits)

    return make


@pytest.fixture(scope="module")
def locked(make_locked):
    return make_locked("watcher")


def test_every_route_but_health_and_the_pages_needs_a_key(locked):
    paths = locked.get("/openapi.json").json()["paths"] | {"/nothing": {"get": {"security": 1}}}
    assert len(paths) > 15
    for path, methods in paths.items():
        for method, described in methods.items():
            for headers in ({}, bearer("wrong"), bearer(""), {"Authorization": b"Basic \xff"}):
                response = locked.request(method, re.sub("[{}]", "", path), headers=headers)
                is_open = path.startswith(("/health", "/languages", "/frontend/", "/download_"))
                is_compat = path.startswith(("/translate", "/detect", "/v2/", "/v3/"))
                expected = (200, 404) if is_open else (403,) if is_compat else (401,)
                assert response.status_code in expected, (method, path)
                assert ("security" in described) != is_open
    assert response.headers["www-authenticate"] == "Bearer"
    assert locked.get("/").status_code == 200
    assert locked.get("/v1/models", headers={"Authorization": "bearer  plain"}).status_code == 200


def test_the_metrics_key_opens_the_metrics_and_nothing_else(locked, make_locked):
    def opening(client, path):
        keys = ("watcher", "plain", "old")
        return [key for key in keys if client.get(path, headers=bearer(key)).is_success]

    assert opening(locked, "/metrics") == ["watcher"]
    assert opening(locked, "/v1/models") == ["plain", "old"]
    assert opening(make_locked(), "/metrics") == ["plain"]


def test_a_tenant_sees_only_its_own_graphs_jobs_and_models(locked, example):
    locked.headers.update(bearer("old"))
    graph = locked.post("/v1/graphs", files=example).json()["id"]
    fit = {"name": "mine", "label": "field"}
    job = finished(locked, locked.post(f"/v1/graphs/{graph}/fit", json=fit).json())["id"]
    locked.headers.pop("Authorization")
    own = locked.post("/v1/graphs", files=example, headers=bearer("theirs")).json()["id"]

    def statuses(key):
        requests = [
            ("POST", "/v1/graphs/classify-nodes", {"model": "mine", "graph": graph}),
            ("POST", "/v1/graphs/classify-nodes", {"model": "mine", "graph": own}),
            ("GET", f"/v1/jobs/{job}", None),
            ("GET", f"/v1/graphs/{graph}", None),
            ("GET", "/v1/models/mine", None),
        ]
        return [
            locked.request(m, p, json=b, headers=bearer(key)).status_code for m, p, b in requests
        ]

    assert statuses("new") == [200, 404, 200, 200, 200]
    for key in ("theirs", "plain"):
        assert set(statuses(key)) == {404}
        for path in (f"/v1/jobs/{job}", f"/v1/graphs/{graph}", "/v1/models/mine"):
            assert locked.delete(path, headers=bearer(key)).status_code == 404
        for path in ("/v1/graphs", "/v1/models", "/v1/models/none"):
            assert not re.search(f"{graph}|mine", locked.get(path, headers=bearer(key)).text)
    assert statuses("old") == [200, 404, 200, 200, 200]


def test_a_tenant_cannot_tell_what_another_has_prompted(locked):
    def cached(key):
        body = {"model": "llama", "prompt": [5, 6, 7] * 50, "max_tokens": 1}
        answer = locked.post("/v1/completions", json=body, headers=bearer(key)).json()
        return answer["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert [cached(key) for key in ("old", "theirs", "new")] == [0, 0, 128]


def test_the_rate_limit_is_each_tenants_own_and_refills(make_locked, monkeypatch):
    client, clock = make_locked(requests_per_minute=3), type("Clock", (), {"now": 0})
    monkeypatch.setattr(middleware, "time", type("Time", (), {"monotonic": lambda: clock.now}))

    def ask(key):
        response = client.get("/v1/languages", headers=bearer(key))
        return response.status_code, response.headers.get("retry-after")

    assert list(map(ask, ["old", "new", "old", "new"])) == [(200, None)] * 3 + [(429, "20")]
    assert (ask("theirs"), client.get("/health/ready").status_code) == ((200, None), 200)
    clock.now = 21
    assert [ask("old"), ask("old")] == [(200, None), (429, "19")]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://evil.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://localhost:8080"}, 403),
        ({"Origin": "https://localhost", "Sec-Fetch-Site": "cross-site"}, 403),
        ({"Origin": "http://localhost"}, 200),
        ({"Origin": "https://behind.proxy", "Sec-Fetch-Site": "same-origin"}, 200),
    ],
)
def test_another_sites_page_is_refused(client, headers, status):
    response = client.post("/v1/translate", content=json.dumps(BODY), headers=headers)
    assert response.status_code == status
    assert "access-control-allow-origin" not in response.headers


@pytest.mark.parametrize(
    "host", ["localhost:8000", "LocalHost.", "app.localhost", "10.1.2.3:80", "[::1]:8000"]
)
def test_a_keyless_server_answers_to_addresses_and_localhost(client, host):
    assert client.get("/v1/models", headers={"Host": host}).status_code == 200


@pytest.mark.parametrize(
    "host",
    ["other.example", "localhost.other.example:8000", "127.0.0.1.other.example", "notlocalhost"],
)
def test_a_keyless_server_refuses_other_names(client, locked, host):
    headers = {"Host": host, "Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"}
    response = client.get("/v1/models", headers=headers)
    assert (response.status_code, response.json()["error"]["code"]) == (403, "host_not_allowed")
    assert "allowed_hosts" in response.text
    assert locked.get("/v1/models", headers=headers | bearer("plain")).status_code == 200


def test_allowed_hosts_names_more(make_client):
    client = make_client({"allowed_hosts": "Models.Example, *.inside.example"})
    hosts = ["models.example:8000", "a.inside.example", "inside.example", "x.models.example"]
    statuses = [client.get("/v1/models", headers={"Host": host}).status_code for host in hosts]
    assert statuses == [200, 200, 403, 403]


def test_an_allowed_site_may_read_answers_and_errors(make_client):
    client = make_client({"cors_origins": ["HTTPS://App.example:443/"]})
    origin = {"Origin": "https://app.example"}
    asking = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization",
    }
    responses = [client.post("/v1/translate", json=body, headers=origin) for body in (BODY, {})]
    responses.append(client.options("/v1/translate", headers=origin | asking))
    assert [each.status_code for each in responses] == [200, 400, 200]
    assert {each.headers["access-control-allow-origin"] for each in responses} == set(
        origin.values()
    )
    assert client.post("/v1/translate", headers={"Origin": "https://b.example"}).status_code == 403


def test_the_log_has_the_request_id_and_no_text(client, monkeypatch, caplog):
    text = "private" + " words"
    caplog.handler.setFormatter(JsonLines())
    caplog.set_level(logging.INFO, "attendant")
    monkeypatch.setattr(Translator, "_plan", lambda self, model, job: {}[job.texts[0]])
    client.post("/v1/translate", json=BODY | {"text": text}, headers={"X-Request-ID": "r-1"})
    client.get(f"/v1/models/{text}?q={text}")
    client.get("/health/ready")

    failure, first, second = map(json.loads, caplog.text.splitlines())
    assert "private" not in caplog.text
    assert (failure["request_id"], failure["errors"][0]["type"]) == ("r-1", "KeyError")
    assert (first["request_id"], first["status"], first["error"]) == ("r-1", 500, "server_error")
    assert (second["route"], second["error"]) == ("/v1/models/{name}", "model_not_found")


def test_coheres_route_among_deepls_needs_a_key(make_client, monkeypatch):
    monkeypatch.setenv("ATTENDANT_API_KEYS", "open-sesame")
    client, body = make_client(), {"query": "a", "documents": ["b"]}
    assert client.post("/v2/rerank", json=body).status_code == 401
    answer = client.post("/v2/rerank", json=body, headers={"Authorization": "Bearer open-sesame"})
    assert answer.json()["error"]["code"] == "unsupported_task"
