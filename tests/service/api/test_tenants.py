"""One tenant's stalled uploads and queued fits leave room for another's."""

import asyncio
import threading

import httpx
import pytest

from attendant.service.api.graphs import fits
from attendant.service.store.records import JobEnd
from tests.graph_samples import finished

A, B = {"Authorization": "Bearer one"}, {"Authorization": "Bearer two"}
OPENING = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a.txt"\r\n\r\nHello'
FORM = {"Content-Type": "multipart/form-data; boundary=x"}
RELEASE = threading.Event()


@pytest.fixture
def make_shared(make_client, monkeypatch, tmp_path):
    monkeypatch.setenv("ATTENDANT_API_KEYS", "a:one,b:two")
    return lambda **limits: make_client({"store": str(tmp_path)}, **limits)


def connected(client):
    return httpx.AsyncClient(transport=httpx.ASGITransport(client.app), base_url="http://localhost")


async def stalling(opening):
    yield opening
    await asyncio.Event().wait()


@pytest.mark.parametrize(
    ("path", "count", "text"),
    [("/v1/translate/file?target=de", 16, b"Hello."), ("/v1/graphs", 260, b"a,b\nb,c\n")],
)
def test_stalled_uploads_leave_room_for_another_tenant(make_shared, path, count, text):
    client = make_shared()

    async def main():
        async with connected(client) as http:
            stalled = [
                asyncio.create_task(http.post(path, content=stalling(OPENING), headers=A | FORM))
                for _ in range(count)
            ]
            refused = await stalled[-1]
            other = await http.post(path, files={"file": ("a.txt", text)}, headers=B)
            for task in stalled:
                task.cancel()
            await asyncio.wait(stalled)
            return refused, other

    refused, other = asyncio.run(main())
    assert (refused.status_code, other.is_success) == (429, True)
    assert "your tenant's share" in refused.text


@pytest.mark.parametrize(
    ("path", "opening", "headers"),
    [
        ("/v1/translate", b'{"text": "Hel', {}),
        ("/v1/translate/file?target=de", OPENING, FORM),
        ("/v1/graphs", OPENING, FORM),
    ],
)
def test_a_body_that_stalls_gets_408(make_shared, path, opening, headers):
    client = make_shared(body_timeout_s=0.05)

    async def main():
        async with connected(client) as http:
            return await http.post(path, content=stalling(opening), headers=A | headers)

    response = asyncio.run(main())
    assert (response.status_code, response.json()["error"]["code"]) == (408, "body_timeout")


def fit_model(fit, name, replace, expires, job):
    assert name == "quick" or RELEASE.wait(60)
    job.finish(end := JobEnd(tenant=job.store.tenant, status="succeeded"))
    return end


def test_queued_fits_leave_room_and_a_worker_for_another_tenant(make_shared, example, monkeypatch):
    client = make_shared()

    def fit(headers, names):
        graph = client.post("/v1/graphs", files=example, headers=headers).json()["id"]
        bodies = [{"name": name, "label": "field"} for name in names]
        return [client.post(f"/v1/graphs/{graph}/fit", json=b, headers=headers) for b in bodies]

    monkeypatch.setattr(fits, "fit_model", fit_model)
    try:
        queued = fit(A, [f"slow-{number}" for number in range(32)])
        assert [each.status_code for each in queued] == [202] * 16 + [429] * 16
        (quick,) = fit(B, ["quick"])
        client.headers.update(B)
        assert finished(client, quick.json())["status"] == "succeeded"
    finally:
        RELEASE.set()
