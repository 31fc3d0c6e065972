from io import BytesIO, StringIO

import polib
import pytest
from babel.messages import pofile

from attendant.core.errors import InvalidRequestError
from tests.shouting import read, translated, unit_texts

HEADER = """# A title
msgid ""
msgstr ""
"Language: \\n"
"Content-Type: text/plain; charset=CHARSET\\n"
"Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;\\n"

"""
ENTRIES = """#: a.c:1
#, c-format
msgid "One file"
msgid_plural "%d files"
msgstr[0] ""
msgstr[1] ""

#| msgid "old"
msgctxt "menu"
msgid ""
"Say \\"hi\\"\\n"
"twice"
msgstr ""

msgid "E&xit"
msgstr ""

#, fuzzy
#~ msgid "gone"
#~ msgstr "weg"
"""
DONE = 'msgid "done"\nmsgstr "fertig"\n'


@pytest.mark.parametrize("header", [HEADER, ""])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_empty_entries_are_filled_and_fuzzy(header, newline):
    result = translated(f"{header}{ENTRIES}\n{DONE}".replace("\n", newline), "po")
    catalog = polib.pofile(result)
    files, greeting, leave, gone, done = catalog
    assert (files.msgstr_plural, files.flags) == (
        {0: "ONE FILE", 1: "%d FILES"},
        ["fuzzy", "c-format"],
    )
    assert (greeting.msgstr, greeting.fuzzy, greeting.previous_msgid) == (
        'SAY "HI"\nTWICE',
        True,
        "old",
    )
    assert (leave.msgstr, gone.msgstr, done.msgstr, done.fuzzy) == ("E&XIT", "weg", "fertig", False)
    assert (catalog.metadata["Language"], catalog.encoding) == ("de", "UTF-8")
    assert result.count("\n") == result.count(newline)


@pytest.mark.parametrize(
    ("target", "forms"),
    [
        ("tr", ["ONE FILE", "%d FILES"]),
        ("ro", ["ONE FILE", "%d FILES", "%d FILES"]),
        ("ru", ["%d FILES"] * 3),
        ("ja", ["%d FILES"]),
    ],
)
def test_the_plural_forms_are_the_targets(target, forms):
    catalog = polib.pofile(translated(HEADER + ENTRIES, "po", target=target))
    assert list(catalog[0].msgstr_plural.values()) == forms
    assert f"nplurals={len(forms)};" in catalog.metadata["Plural-Forms"]


def test_a_file_for_another_language_is_refused():
    begun = HEADER.replace("Language: ", "Language: fr_CA") + DONE
    assert "fertig" in translated(begun, "po", target="fr")
    with pytest.raises(InvalidRequestError, match="translations into fr_CA, not de"):
        read(begun, "po")


def test_the_declared_encoding_is_read_and_becomes_utf8():
    source = HEADER.replace("CHARSET", "ISO-8859-2") + 'msgid "łąka"\nmsgstr ""\n'
    catalog = polib.pofile(translated(source.encode("iso-8859-2"), "po").decode())
    assert (catalog[0].msgstr, catalog.encoding) == ("ŁĄKA", "UTF-8")


def test_a_pair_of_tags_encloses_words_and_a_lone_tag_is_a_placeholder():
    assert unit_texts('msgid "<b>Use</b> <file> for R&D"\nmsgstr ""', "po") == ["<Use> # for R&D"]


@pytest.mark.parametrize(
    ("damage", "line"),
    [('msgid "a\nmsgstr ""', 3), ('msgid "a"\nmsgid "b"', 4), ('msgid "a"', 3), ('msgstr ""', 3)],
)
def test_damage_is_refused_with_its_line(damage, line):
    with pytest.raises(InvalidRequestError, match=f"line {line}: "):
        read(DONE + damage, "po")


def test_escaped_bytes_are_utf8():
    assert unit_texts(r'msgid "caf\303\251\x21"' '\nmsgstr ""', "po") == ["café!"]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_control_characters_are_escaped_again(newline):
    escaped = r"\a\b\f\v\t\r\\"
    result = translated(f'msgid "a{escaped}b\\nc"{newline}msgstr ""', "po")
    *lines, last = result.rpartition("msgstr ")[2].split(newline)
    assert "".join(line[1:-1] for line in [*lines, last]) == rf"A{escaped}B\nC"
    assert last == '"C"'


def through_polib(text):
    return str(polib.pofile(text, wrapwidth=0))


def through_babel(text):
    catalog = pofile.read_po(StringIO(text, newline=""), abort_invalid=True)
    pofile.write_po(saved := BytesIO(), catalog, width=None)
    return saved.getvalue().decode()


@pytest.mark.parametrize("library", [through_polib, through_babel])
@pytest.mark.parametrize(
    "entry",
    [
        pytest.param('msgid "all"\nmsgstr ""\n"Alles "\n"sichern"\n', id="wrapping"),
        pytest.param('#: b.c:2\n#: a.c:1\nmsgid "a"\nmsgstr "b"\n', id="references"),
        pytest.param('msgid "a"\nmsgstr "b"\n\n# The end\n', id="last comment"),
        pytest.param('msgid "caf\\303\\251"\nmsgstr "b"\n', id="octal escapes"),
        pytest.param('msgid "a"\r\nmsgstr "b"\r\n', id="line endings"),
    ],
)
def test_filled_entries_keep_the_bytes_that_a_library_changes(library, entry):
    source = f'msgid "new"\nmsgstr ""\n\n{DONE}\n{entry}'
    result = translated(source, "po")
    assert 'msgstr "NEW"' in result
    assert result.endswith(f"{DONE}\n{entry}")
    assert DONE in library(source)
    assert entry not in library(source)


@pytest.mark.parametrize("library", [through_polib, through_babel])
def test_an_unclosed_quote_is_refused_where_a_library_loses_text(library):
    source = f'{DONE}\nmsgid "Save\nmsgstr ""\n'
    with pytest.raises(InvalidRequestError, match="line 4: "):
        read(source, "po")
    assert '"Sav"' in library(source)
