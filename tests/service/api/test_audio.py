"""The routes for speech, over a tiny Whisper. `test_real_speech.py` has a real one."""

import asyncio
import json
from dataclasses import replace

import numpy as np
import pytest

from attendant.core.errors import QueueFullError, StartupError
from attendant.service.tasks.media import reader
from attendant.service.tasks.speech import transcription
from attendant.service.tasks.speech.request import SpeechRequest, Transcript
from tests.media_samples import audio_file, noise, vowels
from tests.service.tasks.speech.test_subtitles import SEGMENTS

ROUTE = "/v1/audio/transcriptions"
SHORT, LONG = audio_file(vowels(2)), audio_file(np.tile(vowels(4), 12))


@pytest.fixture(scope="module")
def serve(make_client, media):
    def serve(more=None, others=None, **limits):
        model = {"source": str(media.bundle("whisper", "int8").folder), **(more or {})}
        return make_client({"models": {"ears": model, **(others or {})}}, **limits)

    return serve


@pytest.fixture(scope="module")
def client(serve):
    return serve()


def post(client, data=SHORT, route=ROUTE, **fields):
    return client.post(route, files={"file": ("notes.txt", data)}, data=fields)


def answer_with(client, monkeypatch, handler):
    handlers = client.app.state.services.registry.models["ears"].host.handlers
    monkeypatch.setitem(handlers, SpeechRequest, handler)


def test_it_is_listed_for_speech_alone(client):
    (card,) = client.get("/v1/models").json()["data"]
    assert (card["tasks"], card["context_length"]) == (["transcription"], None)
    assert client.post("/v1/completions", json={"prompt": "Hi"}).status_code == 400
    assert client.post("/tokenize", json={"prompt": "Hi", "model": "ears"}).status_code == 400


def test_a_stream_and_each_format_have_the_same_text(client):
    whole = post(client, LONG, response_format="verbose_json").json()
    times = [time for each in whole["segments"] for time in (each["start"], each["end"])]
    assert (whole["duration"], times, times[-1] > 44) == (48, sorted(times), True)
    assert post(client, LONG, response_format="text").text == whole["text"] + "\n"
    lines = post(client, LONG, stream="true").text.split("\n\n")[:-2]
    *deltas, done = (json.loads(line.removeprefix("data: ")) for line in lines)
    assert "".join(each["delta"] for each in deltas) == done["text"] == whole["text"]


@pytest.mark.parametrize("name", ["jw", "JV", "jv-ID", "Javanese"])
def test_a_language_has_many_names(client, name):
    answer = post(client, language=name, response_format="verbose_json", model="whisper-1").json()
    assert answer["language"] == "javanese"


def test_a_field_of_openai_that_changes_nothing_is_taken(client):
    assert post(client, **{"chunking_strategy[type]": "server_vad"}).status_code == 200


def test_the_language_of_an_intro_does_not_last_or_fail_a_translation(serve, int8, monkeypatch):
    tiny = {"source": str(int8.folder), "quality_checks": False}
    client, likely = serve(others={"tiny": tiny}), []

    async def hear(request):
        likely.append(request.likely_language)
        text, language = (" It is a house.", "en") if request.offset else (" Nd.", "jw")
        yield Transcript([replace(SEGMENTS[0], text=text, language=language)])

    answer_with(client, monkeypatch, hear)
    answer = post(client, LONG, target="en").json()
    assert (likely[:2], likely[-1]) == ([None, "jw"], "en")
    assert answer["text"].startswith("Nd. It is a house.")
    assert [each["code"] for each in answer["warnings"]] == ["unsupported_language"]
    assert post(client, target="de").json()["error"]["param"] == "target"


def test_silence_gives_no_text(client):
    silence = audio_file(noise(9, 0))
    assert post(client, silence).json()["text"] == ""
    subtitles = post(client, silence, response_format="vtt")
    assert (subtitles.text, subtitles.headers["x-warnings"]) == ("WEBVTT\n\n", "no_speech")


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"language": "fr"}, "does not know the language 'fr'; it knows de, en, jw"),
        ({"response_format": "diarized_json"}, "response_format"),
        ({"response_format": "srt", "stream": "true"}, "stream needs the response_format"),
        ({"timestamp_granularities[]": "word"}, "needs the response_format verbose_json"),
        ({"beam_size": "2", "temperature": "0.5"}, "needs a temperature of 0"),
        ({"beam_size": "99"}, "at most 16"),
        ({"include[]": "logprobs"}, "include is not supported"),
        ({"target": "de"}, "transl"),
        ({"data": SHORT[:20_000], "stream": "true"}, "cut short, at 0.6 of its 2.0 seconds"),
    ],
)
def test_a_wrong_request_is_told_why(client, fields, complaint):
    response = post(client, **fields)
    assert (response.status_code, complaint in response.text) == (400, True), response.text
    assert not client.app.state.services.media.queue.taken


def test_a_long_file_outlasts_the_deadline_and_a_full_queue_with_few_windows_held(
    serve, monkeypatch
):
    client, running, refused = serve(deadline_s=0.3), [0], set()
    monkeypatch.setattr(transcription, "FULL_QUEUE_S", 0.01)
    monkeypatch.setattr(transcription, "WINDOWS_AT_ONCE", 2)

    async def slowly(request):
        if request.offset and request.offset not in refused:
            refused.add(request.offset)
            raise QueueFullError("full")
        running.append(running[-1] + 1)
        await asyncio.sleep(0.25)
        running.append(running[-1] - 1)
        yield Transcript([])

    answer_with(client, monkeypatch, slowly)
    response = post(client, LONG, language="en")
    assert (response.status_code, max(running), len(running) > 24) == (200, 2, True)


def test_a_file_that_makes_no_progress_times_out_and_is_cancelled(serve, monkeypatch):
    client, running = serve(deadline_s=0.1), set()

    async def never(request):
        try:
            running.add(request.offset)
            yield await asyncio.Future()
        finally:
            running.remove(request.offset)

    answer_with(client, monkeypatch, never)
    assert (post(client, LONG, language="en").status_code, running) == (504, set())


def test_a_config_that_cannot_work_fails_at_the_start(serve, monkeypatch):
    with pytest.raises(StartupError, match="reads no text; leave its languages out"):
        serve({"languages": ["en-de"]})
    monkeypatch.setattr(reader, "find_spec", lambda name: None)
    with pytest.raises(StartupError, match=r"ears reads audio or video.*attendant\[media\]"):
        serve()
