import pytest

from attendant.core.errors import InvalidRequestError
from tests.shouting import passages, read, translated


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
    assert passages('["Pay $1 &amp; $2.50", "The _id"]', "json") == ["Pay # & $2.50", "The _id"]
