import json
from base64 import b64decode

import pytest

TEXT = "the café\n\nis a\n\nthe café\n".encode("cp1252")


def upload(client, name="a.txt", data=TEXT, **fields):
    return client.post(
        "/v1/translate/file", data={"target": "de", **fields}, files={"file": (name, data)}
    )


def test_the_file_its_json_and_its_stream_agree(client):
    file, described = upload(client), upload(client, output="json").json()
    *steps, last, done = (
        line[6:] for line in upload(client, stream="true").text.split("\n\n")[:-1]
    )
    assert b64decode(described["content_base64"]) == file.content
    assert (json.loads(last), done) == (described, "[DONE]")
    assert [json.loads(step)["progress"] for step in steps] == [0.25, 0.5, 0.75, 1]
    assert "assumed_encoding" in file.headers["x-warnings"].split(", ")
    first, second, third = file.text.strip().split("\n\n")
    assert first == third != second


@pytest.mark.parametrize(
    ("name", "expected"),
    [("app_en.arb", "app_de.arb"), ("en-US.json", "de.json"), ("garden.json", "garden.de.json")],
)
def test_the_target_takes_the_sources_place_in_a_name(client, name, expected):
    assert upload(client, name, b"{}", output="json").json()["filename"] == expected


def test_a_name_stays_text_in_a_header(client):
    headers = upload(client, "../é;x.MD", b"12").headers
    assert headers["content-disposition"] == (
        "attachment; filename=\"__x.de.MD\"; filename*=UTF-8''%C3%A9%3Bx.de.MD"
    )
    assert headers["x-warnings"] == "nothing_to_translate"


@pytest.mark.parametrize(
    ("name", "fields", "param", "cause"),
    [
        ("a.pdf", {}, "file", ".txt"),
        ("a.json", {}, "file", "'a.json', line 1, column 1"),
        ("a", {"format": "rtf"}, "format", "srt, vtt"),
        ("a.txt", {"encoding": "ascii"}, "file", "line 1: it is not ascii"),
        ("a.txt", {"encoding": "rot13"}, "encoding", "should be an encoding"),
        ("a.txt", {"glossary": "{"}, "glossary", "glossary is not valid JSON"),
        ("a.txt", {"glossary": '{"a": ""}'}, "glossary", "one line"),
        ("a.txt", {"traget": "fr"}, "traget", "did you mean 'target'"),
    ],
)
def test_a_refusal_names_its_cause(client, name, fields, param, cause):
    response = upload(client, name, **fields)
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)
    assert cause in response.json()["error"]["message"]


@pytest.mark.parametrize("limits", [{"characters": 10}, {"document_bytes": 50}])
def test_a_file_past_a_limit_is_refused(make_client, limits):
    assert upload(make_client(**limits)).status_code == 413


def test_files_wait_in_a_queue_of_their_own(make_client):
    client = make_client(queue_files=1)
    with client.app.state.services.files.slot():
        assert upload(client).status_code == 429
    assert upload(client, stream="true").status_code == 200
