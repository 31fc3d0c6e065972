"""Stored glossaries, the translation memory, and files as jobs."""

from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from itertools import count

import pytest
from translate.storage import tmx

from attendant.core.errors import NotFoundError, QueueFullError, StoreError
from attendant.service.store.folder import Folder
from attendant.service.tasks.documents import translation
from attendant.service.tasks.translation import memory
from tests.programs import until

ACME, RIVAL = ({"Authorization": f"Bearer {key}"} for key in ("one", "two"))


@pytest.fixture(scope="module")
def replicas(make_client, tmp_path_factory):
    """Two replicas with one store, and a deadline that a long file does not meet."""
    settings = {"store": str(tmp_path_factory.mktemp("store"))}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ATTENDANT_API_KEYS", "acme:one,rival:two")
        clients = make_client(settings), make_client(settings, deadline_s=1, glossary_bytes=2000)
    for client in clients:
        client.headers.update(ACME)
    return clients


@pytest.fixture
def client(replicas):
    yield replicas[0]
    replicas[0].delete("/v1/translation-memory")


def remember(client, *units):
    body = "".join(
        "<tu>"
        + "".join(f'<tuv xml:lang="{code}"><seg>{text}</seg></tuv>' for code, text in unit.items())
        + "</tu>"
        for unit in units
    )
    file = f'<tmx version="1.4"><header/><body>{body}</body></tmx>'.encode("utf-16")
    return client.post("/v1/translation-memory", files={"file": ("a.tmx", file)}).json()


def translate(client, text, headers=None, **fields):
    body = {"text": text, "source": "en", "target": "de", **fields}
    return client.post("/v1/translate", json=body, headers=headers).json()


def text_of(*arguments, **fields):
    return translate(*arguments, **fields)["translations"][0]["text"]


def test_an_exact_match_is_used_in_place_of_the_model(client):
    own = text_of(client, "The dog.")
    remember(client, {"EN-US": "The cat.", "de-DE": "Die Mieze &amp; Co."})
    answer = translate(client, " The  cat.\n")
    assert (answer["translations"][0]["text"], answer["usage"]["total_tokens"]) == (
        " Die Mieze & Co.\n",
        0,
    )
    assert text_of(client, "The dog. The cat. The dog.") == f"{own} Die Mieze & Co. {own}"
    assert (
        text_of(client, "<p><b>The\ncat.</b></p>", format="html")
        == "<p><b>Die Mieze &amp; Co.</b></p>"
    )
    for unused in ({"translation_memory": False}, {"headers": RIVAL}, {"target": "de-AT"}):
        assert "Mieze" not in text_of(client, "The cat.", **unused)
    assert "Mieze" not in text_of(client, "the cat.")


def test_a_line_of_a_wrapped_sentence_is_no_match(client):
    remember(client, {"en": "Save", "de": "Sichern"})
    assert "Sichern" not in text_of(client, "Save\nthe cat.")


def test_another_replica_sees_a_correction(client, replicas, monkeypatch):
    monkeypatch.setattr(memory, "FRESH_S", 0)
    for word in ("Katze", "Mieze", "Katze"):
        remember(client, {"en": "cat", "de": word})
        assert text_of(replicas[1], "cat") == word
    client.delete("/v1/translation-memory")
    assert text_of(replicas[1], "cat") != "Katze"


def test_tmx_comes_out_as_it_went_in_and_no_import_at_once_is_lost(client, replicas):
    units = [{"en": f"a &lt; {n}", "de": f"<ph>%s</ph> ä {n}"} for n in range(12)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(remember, replicas * 6, units))
    answer = remember(client, units[0], {"en": "alone"})
    assert (answer["languages"], answer["warnings"][0]["code"]) == (
        {"en": 12, "de": 12},
        "units_skipped",
    )
    exported = tmx.tmxfile(BytesIO(client.get("/v1/translation-memory").content))
    assert {(unit.source, unit.target) for unit in exported.units} == {
        (f"a < {n}", f"%s ä {n}") for n in range(12)
    }


def test_a_store_that_fails_does_not_stop_a_translation(client, monkeypatch):
    def fail(*_):
        raise StoreError

    client.delete("/v1/translation-memory")
    with monkeypatch.context() as patch:
        patch.setattr(Folder, "entries", fail)
        (result,) = translate(client, "the cat")["translations"]
    assert "memory_unavailable" in [warning["code"] for warning in result["warnings"]]


def test_a_stored_glossary_is_one_tenants_and_holds_for_its_pair(client, replicas):
    def body(word):
        return {
            "name": "pets",
            "dictionaries": [{"source": "en", "target": "de", "terms": {"cat": word}}],
        }

    stored = client.post("/v1/glossaries", json=body("Mieze")).json()
    path, use = f"/v1/glossaries/{stored['id']}", {"glossary_id": stored["id"]}
    assert text_of(client, "cat", **use) == "Mieze"
    assert text_of(client, "cat", **use, glossary={"cat": "Kater"}) == "Kater"
    assert replicas[1].put(path, json=body("Katze")).json()["id"] == stored["id"]
    assert text_of(client, "cat", **use) == "Katze"
    assert translate(client, "cat", source="nl", **use)["error"]["code"] == "wrong_glossary"
    assert translate(client, "cat", RIVAL, **use)["error"]["code"] == "glossary_not_found"
    large = body("a")
    large["dictionaries"][0]["terms"] = {f"term {n}": "word" for n in range(500)}
    assert replicas[1].put(path, json=large).status_code == 413
    assert client.delete(path).status_code == 200
    assert client.get("/v1/glossaries").json() == {"data": []}


def start_job(client, text):
    fields = {"source": "en", "target": "de", "async": "true"}
    response = client.post("/v1/translate/file", data=fields, files={"file": ("a.txt", text)})
    assert response.status_code == 202
    return response.headers["location"]


def test_a_job_outlasts_the_deadline_and_a_full_model(client, replicas, monkeypatch):
    text = "\n\n".join(f"the cat {n}" for n in range(6))
    expected = client.post(
        "/v1/translate/file", data={"source": "en", "target": "de"}, files={"file": ("a.txt", text)}
    )
    run, calls = translation.run, count()

    async def refused_at_times(*arguments, **options):
        async for chunk in run(*arguments, **options):
            if chunk.index == 1 and next(calls) < 3:  # Each refusal makes the job wait for 0.5 s.
                raise QueueFullError("full")
            yield chunk

    monkeypatch.setattr(translation, "run", refused_at_times)
    job, seen = start_job(replicas[1], text), set()

    def has_ended():
        state = client.get(job).json()
        seen.add(state["progress"])
        return state["result"] or state["error"]

    until(has_ended)
    assert client.get(job).json()["result"]["filename"] == "a.de.txt"
    assert client.get(f"{job}/output").content == expected.content
    assert any(0 < progress < 1 for progress in seen)
    assert client.get(f"{job}/output", headers=RIVAL).status_code == 404


def test_a_job_can_be_cancelled(client):
    job = start_job(client, "\n\n".join(f"the cat {n}" for n in range(20_000)))
    assert client.delete(job).json()["status"] == "cancelled"
    until(lambda: not client.app.state.services.file_jobs.queue.taken, timeout=10)
    assert client.get(f"{job}/output").status_code == 404


def test_a_text_in_an_unserved_language_does_not_fail_the_others(client):
    spanish = "Hola, necesito ayuda con mi pedido porque no ha llegado todavía."
    first, second = translate(client, [spanish, "The cat is in the house."], source="auto")[
        "translations"
    ]
    assert (first["text"], first["source"], first["warnings"][0]["code"]) == (
        spanish,
        "es",
        "unsupported_language",
    )
    assert second["text"] == text_of(client, "The cat is in the house.")
    assert (
        translate(client, [spanish] * 2, source="auto")["error"]["code"] == "unsupported_language"
    )


def test_a_glossary_that_is_deleted_during_a_change_stays_deleted(client):
    glossaries = client.app.state.services.glossaries
    stored = glossaries.create("a", [])
    with pytest.raises(NotFoundError):
        glossaries.update(stored.id, "b", lambda given: glossaries.delete(stored.id) or given)
    assert glossaries.all() == []
