import json

import pytest

from attendant.runtime.tokenizer import Tokenizer
from attendant.service.tasks.translation import router
from attendant.service.tasks.translation.detection import detect


def translate(client, text="Hi.", **fields):
    return client.post("/v1/translate", json={"text": text, "target": "de", **fields})


def texts(response):
    return [translation["text"] for translation in response.json()["translations"]]


def events(response):
    assert response.headers["content-type"].startswith("text/event-stream")
    return [line.removeprefix("data: ") for line in response.text.splitlines() if line]


def test_a_list_gives_each_texts_own_translation_and_the_summed_usage(client):
    sources = ["One more.", "", "The second is longer. It has two parts."]
    together, alone = translate(client, sources), [translate(client, text) for text in sources]
    assert texts(together) == [texts(response)[0] for response in alone]
    for key, total in together.json()["usage"].items():
        assert total == sum(response.json()["usage"][key] for response in alone) > 0


def test_white_space_is_kept(client):
    home, news = texts(translate(client, ["HOME", "NEWS"]))
    assert texts(translate(client, " HOME\r\n\r\n\tNEWS\n \n12:30\n")) == [
        f" {home}\r\n\r\n\t{news}\n \n12:30\n"
    ]


@pytest.mark.parametrize("split", [True, False])
def test_text_without_words_comes_back_as_it_is(client, split):
    sources = ["", "   ", "12:30", "---"]
    response = translate(client, sources, split_sentences=split)
    assert texts(response) == sources
    assert response.json()["usage"]["total_tokens"] == 0


def test_an_empty_list_gives_an_empty_list(client):
    assert texts(translate(client, [])) == []


@pytest.mark.parametrize("target", ["DE", "de-AT", "de_DE", " de-Latn-CH "])
def test_language_codes_are_read_as_people_write_them(client, target):
    assert texts(translate(client, target=target, source="EN-us")) == texts(translate(client))


def test_null_means_the_default(client):
    nulls = dict.fromkeys(["source", "model", "beam_size", "alternatives", "stream"])
    assert translate(client, **nulls).json() == translate(client).json()


def test_a_whole_number_may_have_a_point(client):
    assert translate(client, beam_size=2.0).json() == translate(client, beam_size=2).json()
    assert translate(client, beam_size=2.5).status_code == 400


def test_the_pair_chooses_the_model(client):
    assert translate(client).json()["model"] == "tiny"
    dutch = translate(client, source="nl").json()
    assert (dutch["model"], dutch["translations"][0]["source"]) == ("dutch", "nl")
    assert client.get("/v1/languages").json()["data"] == [
        {"source": "en", "target": "de", "model": "tiny"},
        {"source": "en", "target": "fr", "model": "tiny"},
        {"source": "nl", "target": "de", "model": "dutch"},
    ]


def test_the_beam_grows_to_fit_the_alternatives(client):
    grown = translate(client, alternatives=6, split_sentences=False).json()
    assert grown == translate(client, alternatives=6, beam_size=7, split_sentences=False).json()
    (translation,) = grown["translations"]
    assert len({translation["text"], *translation["alternatives"]}) > 4


def test_losses_are_warned_of(client):
    sources = ["Łódź is far.", "so on " * 100, *(f"Take {n} of them." for n in range(30))]
    translations = translate(client, sources, beam_size=1).json()["translations"]
    found = [{w["code"]: w["message"] for w in each["warnings"]} for each in translations]
    assert translations[0]["text"].count("Łódź") == 1
    assert "long_sentence_split" in found[1]
    assert any("length_limit" in warnings for warnings in found)


def test_a_sentence_that_the_model_drops_is_kept(client, monkeypatch):
    monkeypatch.setattr(Tokenizer, "decode", lambda self, ids: "")
    (translation,) = translate(client, "Keep me.").json()["translations"]
    assert translation["text"] == "Keep me."
    assert translation["warnings"][0]["code"] == "not_translated"


def test_a_stream_joins_to_the_plain_answer(client):
    sources = ["First of all. Then Łódź!\u2028And more.\n", "", "Last."]
    plain = translate(client, sources)
    *deltas, summary, done = events(translate(client, sources, stream=True))
    deltas, summary = list(map(json.loads, deltas)), json.loads(summary)
    assert [delta["index"] for delta in deltas] == [0, 0, 0, 1, 2]
    joined = ["".join(d["delta"] for d in deltas if d["index"] == index) for index in range(3)]
    assert joined == texts(plain)
    assert summary["usage"] == plain.json()["usage"]
    warned = [
        {"index": index, **warning}
        for index, translation in enumerate(plain.json()["translations"])
        for warning in translation["warnings"]
    ]
    assert summary["warnings"] == warned != []
    assert done == "[DONE]"


def test_past_the_deadline(make_client):
    client = make_client(deadline_s=1e-6)
    response = translate(client)
    assert (response.status_code, response.json()["error"]["code"]) == (504, "deadline_exceeded")
    assert translate(client, stream=True).status_code == 504
    first, last = events(translate(client, ["12:30", "Too late."], stream=True))
    assert json.loads(first)["delta"] == "12:30"
    assert json.loads(last)["error"]["code"] == "deadline_exceeded"


@pytest.mark.parametrize(
    ("fields", "status", "param", "said"),
    [
        ({"target": "ja"}, 400, "target", "served pairs: en-de, en-fr, nl-de"),
        ({"target": "ja", "stream": True}, 400, "target", "served pairs"),
        ({"source": "fr"}, 400, "source", "from fr into de"),
        ({"target": "fr", "model": "dutch"}, 400, "target", "dutch does not translate into fr"),
        ({"target": "German"}, 400, "target", "language code such as de"),
        ({"target": None}, 400, "target", "target is required"),
        ({"model": "big"}, 404, "model", "served: tiny, dutch"),
        ({"beamsize": 2}, 400, "beamsize", "did you mean 'beam_size'?"),
        ({"text": ["a", 3]}, 400, "text", "item 1"),
        ({"beam_size": 0}, 400, "beam_size", "greater than or equal to 1"),
        ({"beam_size": True}, 400, "beam_size", "integer"),
        ({"beam_size": 17}, 400, "beam_size", "at most 16"),
        ({"beam_size": 2, "alternatives": 2}, 400, "alternatives", "at most 1"),
        ({"alternatives": 1, "stream": True}, 400, "alternatives", "stream"),
        ({"format": "pdf"}, 400, "format", "'text'"),
        ({"text": "x" * 600, "split_sentences": False}, 400, "text[0]", "512"),
        ({"text": ["a"] * 2049}, 413, "text", "2,049 texts, and the limit is 2,048"),
        ({"text": ["a" * 500_001] * 2}, 413, "text", "the limit is 1,000,000"),
    ],
)
def test_a_refusal_names_its_cause(client, fields, status, param, said):
    response = translate(client, **fields)
    error = response.json()["error"]
    assert (response.status_code, error["param"]) == (status, param)
    assert error.keys() == {"message", "type", "param", "code"}
    assert said in error["message"]


def test_no_language_is_detected_while_every_model_for_the_target_is_full(make_client, monkeypatch):
    client, detected = make_client(queue_requests=1), []
    monkeypatch.setattr(router, "detect", lambda text: detected.append(text) or detect(text))
    dutch = "Het is vandaag erg mooi weer, en daarom gaan wij met de kinderen naar het strand."
    with client.app.state.services.registry.engines["tiny"].queue.slot():
        refused = translate(client, target="fr", model="tiny")
        assert (refused.status_code, refused.json()["error"]["code"]) == (429, "queue_full")
        assert detected == []
        assert translate(client, dutch).json()["model"] == "dutch"
        assert detected == [dutch]
    assert translate(client, target="fr", model="tiny").status_code == 200
