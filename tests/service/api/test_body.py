import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from attendant.core.errors import InvalidRequestError
from attendant.service.api.json_body import WINDOW, WindowedDecoder, parse_json
from attendant.service.api.translation.schemas import TranslateRequest
from attendant.service.config.schema import Limits

BODY = '{"text": "Café.", "target": "de"}'
STRINGS = st.text(st.sampled_from('[]{},"\\a\0\ud800'), max_size=8) | st.text(max_size=20)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | STRINGS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(STRINGS, inner, max_size=3),
)


def post(client, content, **headers):
    return client.post("/v1/translate", content=content, headers=headers)


def depth(value):
    if isinstance(value, dict | list):
        return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)
    return 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("kind", ["application/x-www-form-urlencoded", "text/plain"])
def test_json_is_read_however_it_was_saved_or_labelled(client, encoding, kind):
    expected = client.post("/v1/translate", json=json.loads(BODY)).json()
    assert post(client, BODY.encode(encoding), **{"content-type": kind}).json() == expected


@pytest.mark.parametrize(
    ("content", "status", "said"),
    [
        (b"", 400, "empty"),
        (b"null", 400, "JSON object"),
        (b'["Hi"]', 400, "JSON object"),
        (b'{"text": "Hi",\n}', 400, "line "),
        (BODY.encode("latin-1"), 400, "send UTF-8"),
        (b'{"text": "a", "text": "b", "target": "de"}', 400, "'text' is repeated"),
        (b'{"text": "a", "target": "de", "length_penalty": NaN}', 400, "NaN"),
        (b'{"text": "a", "target": "de", "length_penalty": 1e999}', 400, "finite"),
        (b'{"beam_size": ' + b"9" * 5000 + b"}", 400, "digits"),
        (rb'{"text": "\ud800", "target": "de"}', 400, "half of a character"),
        (b"[" * 10_000, 400, "64 levels"),
        (b'{"text": [' + b"[]," * 100_000 + b"[]]}", 413, "2,048 texts"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_is_refused_with_its_cause(client, content, status, said):
    response = post(client, content)
    assert response.status_code == status
    assert said in response.json()["error"]["message"]


def test_the_size_limit_holds_with_and_without_a_declared_length(make_client):
    client = make_client(body_bytes=100)
    assert post(client, BODY.encode().ljust(100)).status_code == 200
    assert post(client, BODY.encode().ljust(101)).status_code == 413
    assert post(client, iter([BODY.encode(), b" " * 100])).status_code == 413


@given(VALUES, st.integers(0, 4))
def test_depth_is_measured_past_strings_full_of_brackets(value, wrappings):
    for _ in range(wrappings):
        value = [value]
    body = json.dumps(value).replace("Infinity", "1e999").encode()
    if depth(value) <= 3:
        assert parse_json(body, Limits(json_depth=3)) == json.loads(body)
    else:
        with pytest.raises(InvalidRequestError, match="3 levels"):
            parse_json(body, Limits(json_depth=3))


@given(st.lists(VALUES), st.integers(1, 40), st.sampled_from([None, 1]), st.integers(0, 200))
def test_windows_change_neither_a_value_nor_an_error(values, window, indent, lost):
    def outcome(text, **options):
        try:
            return json.loads(text, **options)
        except json.JSONDecodeError as error:
            return "invalid", error.pos

    whole = json.dumps({"values": values}, indent=indent)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("attendant.service.api.json_body.WINDOW", window)
        for text in (whole, whole[:lost] + "x" + whole[lost:], whole[:lost]):
            assert outcome(text, cls=WindowedDecoder) == outcome(text)


def test_no_call_into_c_parses_much_of_a_large_body(monkeypatch):
    """Such a call holds the GIL, and so stops the event loop."""
    spans, make_scanner = [], json.scanner.make_scanner

    def measured(decoder):
        scan = make_scanner(decoder)

        def scan_once(text, at):
            value, end = scan(text, at)
            spans.append(end - at)
            return value, end

        return scan_once

    monkeypatch.setattr(json.scanner, "make_scanner", measured)
    graphs = {"graphs": [{"edges": [[at, at + 1] for at in range(30_000)]}]}
    assert parse_json(json.dumps(graphs).encode(), Limits(texts=10**6)) == graphs
    assert max(spans) <= WINDOW


@given(st.dictionaries(st.sampled_from(list(TranslateRequest.model_fields)) | STRINGS, VALUES))
def test_no_body_causes_a_500(client, fields):
    for key, value in fields.items():
        response = post(client, json.dumps({"text": "Hi.", "target": "de", key: value}))
        assert response.status_code in (200, 400, 404)
