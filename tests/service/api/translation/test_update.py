"""Updating a translation. The tiny model's words mean nothing, but differ with the source."""

import json
from base64 import b64decode

import polib
import pytest


def translate(client, name, source, previous=None, lock=None):
    files = {"file": (name, source)} | ({"previous": ("old", previous)} if previous else {})
    fields = {"source": "en", "target": "de", "output": "json", "lock": json.dumps(lock or {})}
    answer = client.post("/v1/translate/file", data=fields, files=files).json()
    codes = {warning["code"] for warning in answer["warnings"]}
    return b64decode(answer["content_base64"]).decode(), answer["lock"], codes


@pytest.fixture(scope="module")
def marked(make_client, tmp_path_factory):
    """A client whose memory turns each word `x` into `X`, so that a test knows the output."""
    client = make_client({"store": str(tmp_path_factory.mktemp("store"))})
    units = "".join(
        f'<tu><tuv xml:lang="en"><seg>{word}</seg></tuv>'
        f'<tuv xml:lang="de"><seg>{word.upper()}</seg></tuv></tu>'
        for word in ("cat", "dog", "owl", "bee", "fox")
    )
    client.post("/v1/translation-memory", files={"file": ("a", f"<tmx><body>{units}</body></tmx>")})
    return client


def each_of(template, separator="\n", frame="{}"):
    return lambda **words: frame.replace(
        "{}", separator.join(template.format(*pair) for pair in words.items())
    )


WRITERS = {
    "a.json": lambda **words: json.dumps(words),
    "a.properties": each_of("{}={}"),
    "a.strings": each_of('"{}" = "{}";'),
    "a.yml": each_of("{}: {}"),
    "a.xml": each_of('<string name="{}">{}</string>', frame="<resources>{}</resources>"),
    "a.md": each_of("- {1}"),
    "a.html": each_of("<p>{1}</p>"),
    "a.txt": each_of("{1}", "\n\n"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_what_is_new_or_changed_is_translated_and_edits_stay(marked, name):
    write = WRITERS[name]
    first, lock, _ = translate(marked, name, write(a="cat", b="dog", c="owl"))
    assert first == write(a="CAT", b="DOG", c="OWL")
    source = write(d="bee", a="cat", b="fox")
    second, lock, codes = translate(marked, name, source, first.replace("CAT", "Mieze"), lock)
    assert (second, codes) == (write(d="BEE", a="Mieze", b="FOX"), set())
    assert translate(marked, name, source, second, lock)[0] == second


def test_an_edit_outlives_a_change_of_its_source_with_a_warning(marked):
    _, lock, _ = translate(marked, "a.json", '{"a": "cat", "b": "owl"}')
    text, _, codes = translate(
        marked, "a.json", '{"a": "dog"}', '{"a": "Mieze", "b": "Eule"}', lock
    )
    assert (text, codes) == ('{"a": "Mieze"}', {"edit_outdated", "edit_dropped"})


def test_without_a_lock_only_missing_keys_are_translated(marked):
    text, _, _ = translate(marked, "a.json", '{"a": "cat", "b": "dog"}', '{"b": "Hund"}')
    assert text == '{"a": "CAT", "b": "Hund"}'


def test_prose_whose_structure_was_edited_is_left_as_it_is(marked):
    first, lock, _ = translate(marked, "a.md", "cat\n\ndog\n")
    edited = f"{first}\n```\nmine\n```\n"
    assert translate(marked, "a.md", "cat\n\nowl\n", edited, lock) == (
        edited,
        lock,
        {"not_updated"},
    )
    assert translate(marked, "a.md", "cat\n\ndog\n", edited, lock) == (edited, lock, set())


def test_a_reviewed_po_entry_keeps_its_comment_and_stays_reviewed(marked):
    first, lock, _ = translate(marked, "a.pot", 'msgid "cat"\nmsgstr ""\n')
    edited = first.replace("#, fuzzy", "# Checked.").replace("CAT", "Mieze")
    source = 'msgid "dog"\nmsgstr ""\n\nmsgid "cat"\nmsgstr ""\n'
    entries = polib.pofile(translate(marked, "a.pot", source, edited, lock)[0])
    assert [(e.msgstr, e.fuzzy, e.tcomment) for e in entries] == [
        ("DOG", True, ""),
        ("Mieze", False, "Checked."),
    ]


def test_an_approved_xliff_unit_stays_approved(marked):
    units = each_of(
        '<trans-unit id="{}"><source>{}</source></trans-unit>',
        frame='<xliff version="1.2"><file source-language="en"><body>{}</body></file></xliff>',
    )
    first, lock, _ = translate(marked, "a.xlf", units(a="cat", b="dog"))
    edited = first.replace('"needs-review-translation">CAT', '"final">CAT')
    second, _, _ = translate(marked, "a.xlf", units(a="cat", b="owl"), edited, lock)
    assert second == edited.replace("dog", "owl").replace("DOG", "OWL")


@pytest.mark.parametrize(
    ("name", "first", "edited", "source", "expected"),
    [
        (
            "a.json",
            '["cat", "dog"]',
            '["Mieze", "DOG"]',
            '["owl", "cat", "dog"]',
            '["OWL", "Mieze", "DOG"]',
        ),
        (
            "a.json",
            '{"dir": "ltr"}',
            '{"dir": "rtl"}',
            '{"a": "cat", "dir": "ltr"}',
            '{"a": "CAT", "dir": "rtl"}',
        ),
        ("a.json", '{"a": "cat"}', '{"a": ""}', '{"a": "cat"}', '{"a": "CAT"}'),
        ("a.yml", "a: [cat]", "a:\n- Mieze, klein", "a: [cat]", 'a: ["Mieze, klein"]'),
        ("a.yml", "date: {order: 1}", "date: {order: 2}", "date: {order: 1}", "date: {order: 2}"),
    ],
)
def test_an_edit_stays_with_its_own_value(marked, name, first, edited, source, expected):
    assert translate(marked, name, source, edited, translate(marked, name, first)[1])[0] == expected
