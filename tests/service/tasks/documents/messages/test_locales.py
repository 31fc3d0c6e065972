import json

import pytest

from attendant.core.errors import InvalidRequestError
from tests.shouting import read, translated, unit_texts


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (
            '{"a": {"b": ["c", 1.0, null], "d":"e\\n"}}',
            '{"a": {"b": ["C", 1.0, null], "d":"E\\n"}}',
        ),
        ('{ // "a"\r\n\t"b": "c // d", /* e */ }', '{ // "a"\r\n\t"b": "C // D", /* e */ }'),
        ('{"a": "\\u00e9"}', '{"a": "\\u00c9"}'),
        (
            '{"@@locale": "en", "a": "é", "@a": {"b": "c"}}',
            '{"@@locale": "de", "a": "É", "@a": {"b": "c"}}',
        ),
        (
            '{"a": {"message": "b", "description": "c"}}',
            '{"a": {"message": "B", "description": "c"}}',
        ),
        ('{"a": {"title": "b", "description": "c"}}', '{"a": {"title": "B", "description": "C"}}'),
    ],
)
def test_only_the_messages_change(source, expected):
    assert translated(source, "json") == expected


@pytest.mark.parametrize(
    ("source", "place"),
    [('{\n"a": b}', "line 2, column 6"), ('\n["\\ud800"]', "line 2"), ("[" * 10**5, "nested")],
    ids=["syntax", "surrogate", "depth"],
)
def test_damage_is_refused_with_its_place(source, place):
    with pytest.raises(InvalidRequestError, match=place):
        read(source, "json")


def test_a_message_has_arguments_and_entities_but_no_key_with_an_underscore():
    assert unit_texts('["Pay $1 &amp; $2.50", "The _id"]', "json") == ["Pay # & $2.50", "The _id"]


@pytest.mark.parametrize("kept", ['\n\n\t"b" : 1', '"b": 1.50', '"b": 1, "b": 2', r'"b\/c": 1'])
def test_a_file_keeps_the_bytes_that_the_json_module_changes(kept):
    source = f'{{"a": "go", {kept}}}'
    assert translated(source, "json") == source.replace("go", "GO")
    assert kept not in json.dumps(json.loads(source))


@pytest.mark.parametrize("source", ['["go"] // Note', '["go",]'])
def test_comments_and_trailing_commas_are_read_though_the_json_module_refuses_them(source):
    assert translated(source, "json") == source.replace("go", "GO")
    with pytest.raises(json.JSONDecodeError):
        json.loads(source)
