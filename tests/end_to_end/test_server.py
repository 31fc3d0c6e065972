"""t5-small behind a real `attendant serve`, with the inputs that break servers."""

import asyncio
import json
import re
import subprocess
import time
from contextlib import AsyncExitStack

import httpx
import pytest
import sacrebleu

from loadtests.server import ATTENDANT

SENTENCE = "The committee will meet again next week to discuss the plans for the new bridge."
DOCUMENT = " ".join([SENTENCE] * 2000)


@pytest.fixture
def client(server):
    with httpx.Client(base_url=server.url, timeout=120) as client:
        yield client


def concurrently(server, scenario):
    async def run():
        limits = httpx.Limits(max_connections=None)
        async with httpx.AsyncClient(base_url=server.url, timeout=120, limits=limits) as client:
            return await scenario(client)

    return asyncio.run(run())


def translate(client, text, **fields):
    return client.post("/v1/translate", json={"text": text, "target": "de", **fields})


def text_of(response):
    return response.json()["translations"][0]["text"]


async def open_stream(stack, client, text):
    """The response, once its first sentence has come."""
    body = {"text": text, "target": "de", "beam_size": 1, "stream": True}
    response = await stack.enter_async_context(client.stream("POST", "/v1/translate", json=body))
    assert response.status_code == 200
    return response


def gauge(client, name):
    values = re.findall(rf"^attendant_{name}{{.*}} (.*)$", client.get("/metrics").text, re.M)
    assert values
    return sum(map(float, values))


def assert_soon_idle(client):
    give_up = time.monotonic() + 10
    while gauge(client, "running_rows") and time.monotonic() < give_up:
        time.sleep(0.05)
    assert gauge(client, "running_rows") == gauge(client, "waiting_sequences") == 0


def test_the_printed_curl_line_gives_german(server):
    give_up = time.monotonic() + 30
    while not (line := re.search(r"curl (\S+) -d '(.*)'", server.log.read_text())):
        assert time.monotonic() < give_up
        time.sleep(0.1)
    form = {"content-type": "application/x-www-form-urlencoded"}
    assert text_of(httpx.post(line[1], content=line[2], headers=form)) == "Das Haus ist wunderbar."


@pytest.mark.parametrize(("target", "word"), [("de", "Buch"), ("fr", "livre"), ("ro", "carte")])
def test_each_language_of_the_default_model(client, target, word):
    assert word in text_of(translate(client, "I am reading a good book.", target=target))


def test_no_sentence_is_dropped(client):
    text = text_of(translate(client, "Dr. Lee left at 5. The shop closed. We bought 12 eggs."))
    assert re.fullmatch(r"Dr\. Lee .*5.*\. .+\. .*12.*\.", text)


def test_a_number_that_the_tokeniser_would_change_is_kept(client):
    texts = ["The sample has 10⁶ cells.", "The café’s ﬁrst sample has 106 cells…"]
    raised, plain = translate(client, texts).json()["translations"]
    assert "10⁶ Zellen" in raised["text"]
    assert raised["warnings"] == plain["warnings"] == []


def test_the_replica_holds_no_torch(server):
    (replica,) = (p for p in server.processes() if "ServeReplica" in "".join(p.cmdline()))
    mapped = " ".join(region.path for region in replica.memory_maps())
    assert "onnxruntime" in mapped
    assert "libtorch" not in mapped


def test_ray_runs_no_process_that_one_machine_does_not_need(server):
    programs = [" ".join(process.cmdline()[:3]) for process in server.processes()]
    assert any("raylet" in each for each in programs)
    assert not [each for each in programs if re.search("Agent|dashboard|autoscaler", each)]


def test_every_response_has_one_request_id(client):
    for response in (client.get("/health/live"), client.get("/none"), translate(client, 3)):
        assert len(response.headers.get_list("x-request-id")) == 1
    mine = client.get("/health/live", headers={"x-request-id": "mine-1"})
    assert mine.headers["x-request-id"] == "mine-1"


@pytest.mark.parametrize(
    "name",
    ["x-request-id", "x-request-timeout-seconds", "serve_multiplexed_model_id", "x-session-id"],
)
@pytest.mark.parametrize("value", [b"\xff\xfe", b"0.0001"])
def test_no_header_steers_or_trips_ray(client, name, value):
    body = {"text": "Hello.", "target": "de"}
    assert client.post("/v1/translate", json=body, headers={name: value}).status_code == 200


def test_half_of_forty_streaming_clients_disconnect(server, client):
    async def scenario(client):
        async with AsyncExitStack() as stack:
            texts = [DOCUMENT[: len(SENTENCE) * 500], "Good morning. Thank you. See you soon."] * 20
            streams = await asyncio.gather(*(open_stream(stack, client, text) for text in texts))
            for leaving in streams[::2]:
                await leaving.aclose()
            return [await staying.aread() for staying in streams[1::2]]

    bodies = concurrently(server, scenario)
    assert len(set(bodies)) == 1
    assert bodies[0].count(b'"delta"') == 3
    assert bodies[0].endswith(b"data: [DONE]\n\n")
    assert_soon_idle(client)
    assert translate(client, "Hello.").status_code == 200


# Around the size of the proxy's buffer, past which it passes a body on in another way.
@pytest.mark.parametrize("size", [15_000, 16_400, 20_000, 160_000])
def test_a_client_that_gives_up_frees_its_rows(client, size):
    body = {"text": DOCUMENT[:size], "target": "de", "beam_size": 16}
    assert_soon_idle(client)
    with pytest.raises(httpx.ReadTimeout):
        client.post("/v1/translate", json=body, timeout=1)
    assert_soon_idle(client)


def test_a_malformed_request_between_two_valid_ones_fails_alone(server, client):
    async def scenario(client):
        middle = translate(client, "word " * 600, split_sentences=False)
        return await asyncio.gather(
            translate(client, SENTENCE), middle, translate(client, SENTENCE)
        )

    first, _, last = responses = concurrently(server, scenario)
    assert [response.status_code for response in responses] == [200, 400, 200]
    assert text_of(first) == text_of(last) == text_of(translate(client, SENTENCE))


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (rb'{"text": "\ud800", "target": "de"}', 400),
        (rb'{"text": "The house\u0000 is red.", "target": "de"}', 200),
        (b'{"text": "Hi\0", "target": "de"}', 400),
        (b'{"text": "Hi", "target": "de", "length_penalty": NaN}', 400),
        (b"[" * 10_000 + b"]" * 10_000, 400),
        (b" " * (32 * 2**20 + 1), 413),
    ],
    ids=["surrogate", "escaped NUL", "raw NUL", "NaN", "brackets", "too large"],
)
def test_hostile_json_never_gives_a_500(client, body, status):
    response = client.post("/v1/translate", content=body)
    assert response.status_code == status
    assert "Haus" in text_of(response) if status == 200 else response.json()["error"]["message"]


def test_a_full_queue_refuses_at_once(server, client):
    async def scenario(client):
        text = DOCUMENT[: len(SENTENCE) * 200]
        requests = [asyncio.create_task(translate(client, text)) for _ in range(60)]
        answers = asyncio.as_completed(requests)
        refused = [await next(answers) for _ in range(12)]
        refused.append(await client.post("/v1/translate", content="not even parsed"))
        health = await client.get("/health/ready")
        held = sum(request.cancel() for request in requests)
        await asyncio.gather(*answers, return_exceptions=True)
        return refused, held, health

    refused, held, health = concurrently(server, scenario)
    assert {(r.status_code, r.headers["retry-after"]) for r in refused} == {(429, "1")}
    assert held == 48  # The refusals came while all the others were still at work.
    assert health.status_code == 200
    assert_soon_idle(client)


def test_a_short_request_does_not_wait_for_a_long_one(server, client):
    async def scenario(slow):
        async with AsyncExitStack() as stack:
            await open_stream(stack, slow, DOCUMENT)
            return await translate(slow, "Good morning."), gauge(client, "waiting_sequences")

    short, still_waiting = concurrently(server, scenario)
    assert "Morgen" in text_of(short)
    assert still_waiting > 1500
    assert_soon_idle(client)


def test_eval_scores_the_server(server, newstest, tmp_path):
    for name, lines in zip("ab", newstest, strict=True):
        (tmp_path / name).write_text("\n".join(lines[::30]), encoding="utf-8")
    files = [tmp_path / "a", tmp_path / "b", "--output", tmp_path / "out"]
    options = ["--target", "de", "--beam-size", "1", "--url", server.url, "--json"]
    scores = json.loads(
        subprocess.check_output([ATTENDANT, "eval", "translation", *files, *options])
    )

    written = (tmp_path / "out").read_text(encoding="utf-8").splitlines()
    references = [newstest[1][::30]]
    assert scores["sentences"] == 101
    assert scores["bleu"] == pytest.approx(sacrebleu.corpus_bleu(written, references).score)
    assert scores["chrf"] == pytest.approx(sacrebleu.corpus_chrf(written, references).score)
    assert scores["bleu"] > 20
