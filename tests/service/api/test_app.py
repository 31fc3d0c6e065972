import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi.responses import StreamingResponse
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from attendant.core.errors import ReplicaLostError
from attendant.runtime.backends.onnx_backend import OnnxBackend
from attendant.runtime.bundle.files import MANIFEST
from attendant.service.tasks.translation.translator import Translator
from tests.programs import until

BODY = {"text": "Hi.", "target": "de"}


def test_models_are_listed(client):
    listed = client.get("/v1/models").json()
    cards = [(card["id"], card["precision"], card["status"]) for card in listed["data"]]
    assert cards == [("tiny", "int8", "ready"), ("dutch", "fp32", "ready")]
    assert client.get("/v1/models/dutch").json() == listed["data"][1]
    assert client.get("/v1/models/none").status_code == 404


@pytest.mark.parametrize(
    "name", ["Some-Org/Tiny-Model", "some-org/tiny-model", "TINY-model", "TINY"]
)
def test_a_model_answers_to_its_hub_id_in_any_letter_case(make_client, int8, tmp_path, name):
    folder = shutil.copytree(int8.folder, tmp_path / "bundle")
    manifest = int8.manifest.model_copy(update={"source": "Some-Org/Tiny-Model"})
    (folder / MANIFEST).write_text(manifest.model_dump_json())
    client = make_client({"models": {"tiny": {"source": str(folder), "quality_checks": False}}})
    answers = [
        client.post("/v1/translate", json={"model": name, "text": "Hi.", "target": "de"}),
        client.post("/v1/completions", json={"model": name, "prompt": "Hi.", "max_tokens": 1}),
    ]
    assert [each.json()["model"] for each in answers] == ["tiny", "tiny"]
    assert client.get(f"/v1/models/{name}").json()["id"] == "tiny"
    assert client.get("/v1/models/other-org/tiny-model").status_code == 404


def test_a_stopped_engine_is_live_but_not_ready(make_client):
    client = make_client()
    assert client.get("/health/ready").status_code == 200
    client.app.state.services.registry.engines["tiny"].close()
    assert client.get("/health/live").status_code == 200
    for response in (client.get("/health/ready"), client.post("/v1/translate", json=BODY)):
        assert (response.status_code, response.headers["retry-after"]) == (503, "5")


def test_metrics_count_requests_and_tokens(make_client):
    client = make_client()
    usage = client.post("/v1/translate", json=BODY | {"split_sentences": False}).json()["usage"]
    client.post("/v1/translate", json={})
    client.get("/private-words")
    text = client.get("/metrics").text
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert all(name.startswith("attendant_") for name, *_ in samples)
    assert samples["attendant_requests_total", "/v1/translate", "200"] == 1
    assert samples["attendant_requests_total", "/v1/translate", "400"] == 1
    assert samples["attendant_tokens_total", "prompt", "tiny"] == usage["prompt_tokens"]
    assert samples["attendant_tokens_total", "completion", "tiny"] == usage["completion_tokens"]
    assert "private-words" not in text


@pytest.mark.parametrize(
    ("path", "status", "said"), [("/v1/nothing", 404, "/docs"), ("/v1/translate", 405, "POST")]
)
def test_routing_errors_have_the_error_shape(client, path, status, said):
    response = client.get(path)
    assert response.status_code == status
    assert said in response.json()["error"]["message"]


def test_a_bug_has_the_error_shape_and_gives_nothing_away(client, monkeypatch):
    monkeypatch.setattr(Translator, "_plan", lambda self, job: {}["secret"])
    response = client.post("/v1/translate", json=BODY)
    assert (response.status_code, response.json()["error"]["type"]) == (500, "server_error")
    assert "secret" not in response.text


def test_an_answer_that_breaks_off_is_counted_and_gives_nothing_away(client):
    async def pieces():
        yield b"["
        raise ReplicaLostError from KeyError("secret")

    client.app.add_api_route("/long", lambda: StreamingResponse(pieces()))
    with pytest.raises(ConnectionAbortedError) as caught:
        TestClient(client.app, "http://localhost").get("/long")
    assert caught.value.__suppress_context__
    assert 'code="replica_lost",type="unavailable_error"} 1' in client.get("/metrics").text


def test_the_schemas_example_works_and_every_field_is_described(client):
    schema = client.get("/openapi.json").json()
    request = schema["components"]["schemas"]["TranslateRequest"]
    assert all(field["description"] for field in request["properties"].values())
    assert client.post("/v1/translate", json=request["examples"][0]).status_code == 200
    assert "422" not in schema["paths"]["/v1/translate"]["post"]["responses"]


def test_a_stuck_engine_fails_its_requests_and_its_health_check(make_client, monkeypatch):
    client, release = make_client(stuck_s=0.2), threading.Event()
    monkeypatch.setattr(OnnxBackend, "decode", lambda *_: release.wait())
    time.sleep(0.3)
    assert client.get("/health/ready").status_code == 200  # Being idle is not being stuck.
    with ThreadPoolExecutor(1) as pool:
        try:
            stuck = pool.submit(client.post, "/v1/translate", json=BODY)
            until(lambda: client.get("/health/ready").status_code == 503, 10)
            assert stuck.result(10).json()["error"]["code"] == "engine_stopped"
        finally:
            release.set()


@pytest.mark.parametrize("path", ["/", "/docs", "/playground/main.js"])
@pytest.mark.parametrize("form", ["{}", 'W/"other", W/{}'])
def test_a_second_visit_to_a_page_is_a_304_with_the_same_policy(client, path, form):
    first = client.get(path).headers
    second = client.get(path, headers={"If-None-Match": form.format(first["etag"])})
    assert (second.status_code, second.content) == (304, b"")
    assert second.headers["content-security-policy"] == first["content-security-policy"]
    assert client.get(path, headers={"If-None-Match": '"other"'}).status_code == 200
