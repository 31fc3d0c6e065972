import time
from contextlib import ExitStack

import pytest

from attendant.service.store import downloads

ASKED = {"q": "the cat", "source": "en", "target": "de"}


@pytest.fixture(scope="module")
def locked(make_client):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ATTENDANT_API_KEYS", "acme:one,rival:two")
        return make_client()


def test_json_and_both_forms_give_the_same(client):
    (own,) = client.post("/v1/translate", json={"text": "the cat", "target": "de"}).json()[
        "translations"
    ]
    multipart = {name: (None, value) for name, value in ASKED.items()}
    for sent in ({"json": ASKED}, {"data": ASKED}, {"files": multipart}, {"params": ASKED}):
        assert client.post("/translate", **sent).json() == {"translatedText": own["text"]}
    form = {"text": ["the cat", ""], "target_lang": "DE"}
    results = client.post("/v2/translate", data=form).json()["translations"]
    assert [(each["text"], each["billed_characters"]) for each in results] == [
        (own["text"], 7),
        ("", 0),
    ]


def test_a_list_gets_lists(client):
    answer = client.post("/translate", json={"q": ["1", "2"], "target": "de", "alternatives": 1})
    assert answer.json() == {
        "translatedText": ["1", "2"],
        "alternatives": [[], []],
        "detectedLanguage": [{"confidence": 0, "language": "en"}] * 2,
    }


@pytest.mark.parametrize(
    ("path", "body", "field", "cause"),
    [
        ("/translate", {"q": "a"}, "error", "target is required"),
        ("/translate", {"q": "a", "target": "zt"}, "error", "into zh-Hant; served pairs"),
        ("/detect", [], "error", "a JSON object"),
        ("/translate_file", {"target": "de"}, "error", "file is required"),
        ("/v2/translate", {"text": [1], "target_lang": "DE"}, "message", "item 0"),
        (
            "/v2/translate",
            {"text": "a", "target_lang": "DE", "formality": "more"},
            "message",
            "formality",
        ),
        (
            "/v2/translate",
            {"text": "a", "target_lang": "DE", "style_id": "x"},
            "message",
            "style_id",
        ),
    ],
)
def test_an_error_has_its_services_shape(client, path, body, field, cause):
    response = client.post(path, json=body)
    assert (response.status_code, list(response.json())) == (400, [field])
    assert cause in response.json()[field]


def test_a_key_goes_where_its_service_has_it(locked):
    assert locked.post("/translate", data=ASKED | {"api_key": "one"}).status_code == 200
    refused = locked.post("/translate", json=ASKED | {"api_key": "three"})
    assert (refused.status_code, refused.json()["error"][:24]) == (403, "the API key is not valid")
    body, key = {"text": ["12"], "target_lang": "DE"}, {"Authorization": "DeepL-Auth-Key one"}
    assert locked.post("/v2/translate", json=body, headers=key).status_code == 200
    counts = [locked.get("/v2/usage", params={"auth_key": key}).json() for key in ("one", "two")]
    assert [each["character_count"] for each in counts] == [2, 0]
    assert locked.get("/frontend/settings").json()["keyRequired"] is True


def test_a_file_is_fetched_without_a_key_until_it_expires(locked, monkeypatch):
    form, file = {"target": "de", "api_key": "one"}, {"file": ("a.html", "<p>12</p>")}
    url = locked.post("/translate_file", data=form, files=file).json()["translatedFileUrl"]
    response = locked.get(url)
    assert response.text == "<p>12</p>"
    assert response.headers["content-disposition"].startswith('attachment; filename="a.de.html"')

    store, later = locked.app.state.services.store, time.time() + downloads.LIFE_S + 1
    downloads.sweep_downloads(store)
    assert locked.get(url).status_code == 200
    monkeypatch.setattr(downloads.time, "time", lambda: later)
    assert locked.get(url).status_code == 404
    downloads.sweep_downloads(store)
    assert store.objects.entries("downloads") == []


def test_bodies_whose_key_is_unread_share_a_bounded_room(locked):
    def send(size, data=None, **request):
        files = {"file": ("a.html", "<p>12</p>".ljust(size))}
        data = {"target": "de"} | (data or {})
        return locked.post("/translate_file", data=data, files=files, **request).status_code

    room, key = locked.app.state.services.unchecked, {"api_key": "one"}
    assert (send(200_000, key), send(200_000), room.taken) == (200, 403, 0)
    with ExitStack() as strangers:
        for _ in range(room.count):
            strangers.enter_context(room.slot())
        assert (send(200_000, key), send(1000, key)) == (429, 200)
        assert (send(200_000, params=key), send(200_000, params={"api_key": "no"})) == (200, 403)


def test_libretranslates_health_needs_no_key(locked):
    assert locked.get("/health").json() == {"status": "ok"}


def test_libretranslate_gets_its_own_codes(make_client, int8):
    model = {"source": str(int8.folder), "languages": ["no-zh"], "prompt": "To Chinese: "}
    client = make_client({"models": {"tiny": model | {"quality_checks": False}}})
    assert {each["code"]: each["targets"] for each in client.get("/languages").json()} == {
        "nb": ["zh-Hans"],
        "zh-Hans": [],
    }
    assert client.post(
        "/translate", json={"q": "a", "source": "nb", "target": "zh-Hans"}
    ).is_success


def test_deepls_languages_say_what_each_can_be(locked):
    key = {"Authorization": "DeepL-Auth-Key one"}
    listed = locked.get("/v3/languages?resource=translate_text", headers=key).json()
    sides = {each["lang"]: (each["usable_as_source"], each["usable_as_target"]) for each in listed}
    assert (sides["nl"], sides["de"]) == ((True, False), (False, True))
    assert all(
        "glossary" in each["features"] and "formality" not in each["features"] for each in listed
    )
    for path in (
        "/v3/languages?resource=glossary",
        "/v3/glossaries",
        "/v2/glossary-language-pairs",
    ):
        refused = locked.get(path)
        assert (refused.status_code, list(refused.json())) == (403, ["message"])


@pytest.mark.parametrize(
    ("kind", "entries", "result"),
    [
        ("tsv", "\ufeffa\tb\r\n\r\n c \td\n", "a\tb\nc\td"),
        ("csv", '"a, ""b""",c,en,de\nd,e,en,fr\n', 'a, "b"\tc'),
        ("tsv", "a\tb\nc", "entries: line 2 should have a term and its translation"),
        ("csv", "a,b\na,c", "entries: 'a' has two translations"),
    ],
)
def test_a_glossarys_entries_are_read_as_deepl_reads_them(client, kind, entries, result):
    pair = {"source_lang": "EN", "target_lang": "DE"}
    body = {"name": "a", **pair, "entries": entries, "entries_format": kind}
    answer = client.post("/v2/glossaries", data=body).json()
    assert (
        answer.get("message") or client.get(f"/v2/glossaries/{answer['glossary_id']}/entries").text
    ) == result
