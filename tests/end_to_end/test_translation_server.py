"""t5-small behind a real server, with what people really have, from the clients that they use."""

import json
import re
import subprocess
import textwrap
from collections import Counter
from contextlib import closing
from io import BytesIO

import deepl
import docx
import html5lib
import httpx
import polib
import pytest
import srt
from hypothesis import given, settings
from hypothesis import strategies as st
from libretranslatepy import LibreTranslateAPI

from loadtests.server import ATTENDANT
from tests.programs import until

PARAGRAPH = (
    "The committee will meet again next week to discuss the plans for the new bridge over the "
    "river. Many people in the town are afraid that it will cost too much money."
)


@pytest.fixture(scope="module")
def client(server):
    with httpx.Client(base_url=server.url, timeout=120) as client:
        yield client


def translate(client, text, **fields):
    response = client.post("/v1/translate", json={"text": text, "target": "de", **fields})
    assert response.status_code == 200, response.text
    return response.json()["translations"][0]["text"]


def upload(client, name, data, **fields):
    return client.post(
        "/v1/translate/file", data={"target": "de", **fields}, files={"file": (name, data)}
    )


@pytest.mark.parametrize(
    ("text", "once"),
    [
        (
            "Dr. Lee left at 5. The shop closed. We bought 12 eggs.",
            ["5. ", "geschlossen. ", "12 Eier"],
        ),
        ("The train is late. 🚆 Call me at 9.", ["Zug", ". 🚆 ", "9"]),
        ("Ask Martín about {x} in Łódź.", ["Martín", "{x}", "Łódź", "Fragen"]),
        (
            "Send {{user.id}} the %2$d files at https://example.org/a_b?c=1.",
            ["{{user.id}}", "%2$d Dateien", "https://example.org/a_b?c=1."],
        ),
        ("The \x1b[1;32mhouse\x1b[0m is red.\a", ["\x1b[1;32mHaus\x1b[0m", "\a"]),
        ("★★★ great film (^_^)", ["★★★", "Film", "(^_^)"]),
        (
            "Text holding </s>, <pad> or <extra_id_0> is text.",
            ["</s>", "<pad>", "<extra_id_0>", "oder"],
        ),
        ("{n, plural, one {# new file} other {# new files}}", ["{n, plural, one {# ", "Dateien}}"]),
    ],
)
def test_what_is_no_word_comes_through_once(client, text, once):
    result = translate(client, text)
    assert [result.count(part) for part in once] == [1] * len(once), result
    assert not re.search("<unk>|⁇", result)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\n\t "])
def test_lines_keep_their_white_space(client, newline):
    text = "HOME\n\nNEWS\n \nCONTACT".replace("\n", newline)
    result = translate(client, text)
    assert re.split(r"\S+", result) == re.split(r"\S+", text)
    assert len(set(result.split())) == 3


def test_a_wrapped_paragraph_is_translated_as_sentences(client):
    wrapped = textwrap.fill(PARAGRAPH, 72)
    result = translate(client, wrapped)
    assert result.split() == translate(client, PARAGRAPH).split()
    assert result.count("\n") == wrapped.count("\n")


@pytest.mark.parametrize("text", ["", "  ", "12:30", "---"])
def test_a_text_without_words_is_returned_as_it_is(client, text):
    assert translate(client, text) == text


def test_a_long_run_of_words_is_translated_to_its_end(client):
    words = re.findall("[a-z]+", PARAGRAPH.lower()) * 50
    result = translate(client, " ".join([*words[:1499], "zebra"]), beam_size=1)
    assert "zebra" in result[-40:].lower()
    assert len(result.split()) > 900


def test_tags_land_around_their_words(client):
    result = translate(client, "<p>She turned <b>the lamp</b> off.</p>", format="html")
    assert re.fullmatch(r"<p>Sie [^<.]*<b>die Lampe</b>[^<.]*\.</p>", result)
    result = translate(client, "We have **bought** a [red house](u).", format="markdown")
    assert result == "Wir haben ein [rotes Haus](u) **gekauft**."


def test_white_space_in_html_changes_no_word(client):
    broken, whole = (f"<p>The cat{space}is asleep.</p>" for space in ("\n\t", " "))
    assert translate(client, broken, format="html") == translate(client, whole, format="html")


def test_escapes_and_code_are_untouched(client):
    kept = '<script>var a = "Hello";</script><style>b{}</style><code>the cat</code>'
    kept += '<p translate="no">The house</p>'
    result = translate(client, f"<p>Use &lt;b&gt; for bold.</p>{kept}", format="html")
    assert re.fullmatch(f"<p>[^<]*&lt;b&gt; für[^<]*</p>{re.escape(kept)}", result)


def test_a_glossary_is_kept_to(client):
    glossary = {"pull request": "Pull-Request", "Bill": "Bill", "town": "Łódź"}
    result = translate(client, "Bill opened a Pull Request about the town.", glossary=glossary)
    assert [result.count(term) for term in glossary.values()] == [1, 1, 1]


SPANS = [
    "{name}",
    "{{ a.b }}",
    "%s",
    "%(n)d",
    "https://a.org/b?c=1",
    "bob@b.org",
    "`a b`",
    "🚆",
    "Łódź",
]
SPANS += ["東京", "👍🏽", "$HOME"]
_words = st.lists(st.sampled_from(PARAGRAPH.split()), min_size=1, max_size=4).map(" ".join)
_line = st.lists(_words | st.sampled_from(SPANS), min_size=1, max_size=6).map(" ".join)
_marked = st.recursive(
    _line,
    lambda inner: (
        st.builds("<{0}>{1}</{0}>".format, st.sampled_from(["b", "i", "span"]), inner)
        | st.builds("{}{}{}".format, inner, st.sampled_from([" ", "<br>", " <img src=a> "]), inner)
    ),
    max_leaves=4,
)


@settings(max_examples=25)
@given(st.lists(_line, min_size=1, max_size=3), st.sampled_from(["\n", "\r\n", "\n\n  "]))
def test_every_protected_span_comes_once_and_the_lines_stay(client, lines, gap):
    text = gap.join(lines)
    result = translate(client, text, source="en", beam_size=1)
    assert [result.count(span) for span in SPANS] == [text.count(span) for span in SPANS]
    assert re.findall(r"\r?\n\s*", result) == [gap] * (len(lines) - 1)


@settings(max_examples=25)
@given(_marked)
def test_tags_balance(client, text):
    result = translate(client, text, source="en", format="html", beam_size=1)
    assert Counter(re.findall("<[^>]*>", result)) == Counter(re.findall("<[^>]*>", text))
    html5lib.HTMLParser(strict=True).parseFragment(result)
    assert [result.count(span) for span in SPANS] == [text.count(span) for span in SPANS]


def test_subtitles_keep_their_cues(client):
    cues = "1\n00:00:01,000 --> 00:00:02,000\nWe have bought\n\n"
    cues += "2\n00:00:02,000 --> 00:00:03,000\na red house.\n"
    response = upload(client, "film.en.srt", cues.encode("utf-16"))
    first, second = srt.parse(response.content.decode("utf-16"))
    assert f"{first.content} {second.content}" == "Wir haben ein rotes Haus gekauft."
    assert 'filename="film.de.srt"' in response.headers["content-disposition"]


def test_a_po_file_gets_a_singular_and_a_plural(client):
    template = 'msgid "%d new file"\nmsgid_plural "%d new files"\nmsgstr[0] ""\nmsgstr[1] ""\n'
    (entry,) = polib.pofile(upload(client, "app.pot", template).text)
    assert entry.msgstr_plural == {0: "%d neue Datei", 1: "%d neue Dateien"}


def test_a_word_file_keeps_its_bold_words(client):
    document = docx.Document()
    paragraph = document.add_paragraph("She turned ")
    paragraph.add_run("the lamp").bold = True
    paragraph.add_run(" off.")
    document.save(stream := BytesIO())
    (result,) = docx.Document(
        BytesIO(upload(client, "a.DOCX", stream.getvalue()).content)
    ).paragraphs
    assert [run.text for run in result.runs if run.bold] == ["die Lampe"]


def test_the_command_writes_beside_each_file(server, tmp_path):
    (tmp_path / "en.json").write_text('{"a": {"b": "Good morning, {name}!"}}')
    (tmp_path / "notes.md").write_bytes("# The café\n\nThe *house* is red.\n".encode("cp1252"))
    (tmp_path / "terms.csv").write_text("Source;Target\nhouse;Gebäude\n")
    command = [ATTENDANT, "translate", "en.json", "notes.md", "--to", "de", "--url", server.url]
    command += ["--glossary", "terms.csv"]
    first, again = (
        subprocess.run(command, cwd=tmp_path, capture_output=True, text=True) for _ in "12"
    )
    assert first.stdout.split() == ["de.json", "notes.de.md"]
    assert "notes.md: the file is not in UTF-8" in first.stderr
    assert json.loads((tmp_path / "de.json").read_text()) == {"a": {"b": "Guten Morgen, {name}!"}}
    assert "*Gebäude*" in (tmp_path / "notes.de.md").read_text()
    assert (again.returncode, "give --force" in again.stderr) == (1, True)


def test_the_deepl_client_works(server):
    with closing(deepl.DeepLClient("any", server_url=server.url)) as client:
        used = client.get_usage().character.count
        result = client.translate_text("The house is wonderful.", target_lang="DE")
        assert (result.text, result.detected_source_lang) == ("Das Haus ist wunderbar.", "EN")
        assert client.get_usage().character.count - used == result.billed_characters == 23
        xml = "<doc><t>The house</t><p>I like <x>the cat</x> &amp; you.</p></doc>"
        (tagged,) = client.translate_text(
            [xml], target_lang="FR", tag_handling="xml", ignore_tags=["x"]
        )
        assert re.fullmatch("<doc><t>La maison</t><p>.*<x>the cat</x>.*</p></doc>", tagged.text)
        assert [each.code for each in client.get_source_languages()] == ["EN"]
        assert [each.name for each in client.get_target_languages()] == [
            "German",
            "French",
            "Romanian",
        ]
        with pytest.raises(deepl.DeepLException, match="served pairs: en-de"):
            client.translate_text("Hallo", target_lang="EN-US")


def test_the_deepl_client_keeps_glossaries_and_translates_documents(server, tmp_path):
    with closing(deepl.DeepLClient("any", server_url=server.url)) as client:
        assert ("en", "de") in [
            (p.source_lang, p.target_lang) for p in client.get_glossary_languages()
        ]
        old = client.create_glossary("old", "EN", "DE", {"house": "Villa"})
        assert client.get_glossary_entries(old) == {"house": "Villa"}
        assert (old.glossary_id, 1) in [
            (g.glossary_id, g.entry_count) for g in client.list_glossaries()
        ]
        entries = deepl.api_data.MultilingualGlossaryDictionaryEntries
        new = client.create_multilingual_glossary("new", [entries("en", "fr", {"house": "villa"})])
        client.replace_multilingual_glossary_dictionary(
            new, entries("en", "de", {"house": "Hütte"})
        )
        client.update_multilingual_glossary_dictionary(new, entries("en", "de", {"cat": "Mieze"}))
        client.delete_multilingual_glossary_dictionary(new, source_lang="en", target_lang="fr")
        new = client.update_multilingual_glossary_name(new, "newer")
        (stored,) = client.get_multilingual_glossary_entries(new, "en", "de").dictionaries
        assert (new.name, stored.entries) == ("newer", "house\tHütte\ncat\tMieze")
        pair = {"source_lang": "EN", "target_lang": "DE"}
        assert "Villa" in client.translate_text("The house is small.", glossary=old, **pair).text

        (source := tmp_path / "a.html").write_text("<p>The <b>house</b> is small.</p>")
        with source.open("rb") as file:
            handle = client.translate_document_upload(file, glossary=new, **pair)
        until(lambda: client.translate_document_get_status(handle).done)
        with pytest.raises(deepl.DeepLException, match="no document with this id and key"):
            client.translate_document_get_status(deepl.DocumentHandle(handle.document_id, "0" * 10))
        client.translate_document_download(handle, result := BytesIO(), chunk_size=1000)
        assert "<b>Hütte</b>" in result.getvalue().decode()
        client.delete_glossary(old)
        client.delete_multilingual_glossary(new)
        with pytest.raises(deepl.GlossaryNotFoundException):
            client.get_multilingual_glossary(new.glossary_id)


def test_the_command_updates_a_folder(server, tmp_path):
    def run(*flags):
        command = [ATTENDANT, "translate", ".", "--to", "de", "--url", server.url, *flags]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    def strings(**messages):
        lines = (f'<string name="{name}">{text}</string>' for name, text in messages.items())
        return f"<resources><!--{' ' * 5000}-->{''.join(lines)}</resources>"

    source, out = (tmp_path / folder / "strings.xml" for folder in ("values", "values-de"))
    source.parent.mkdir()
    source.write_text(strings(a="Good morning.", b="The house is small."))
    (tmp_path / "broken.json").write_text("{")
    first = run()
    assert (first.returncode, first.stdout.split()) == (1, ["values-de/strings.xml"])
    assert "broken.json" in first.stderr
    (tmp_path / "broken.json").unlink()
    out.write_text(out.read_text().replace("Guten Morgen.", "Moin."))
    source.write_text(strings(a="Good morning.", b="The house is wonderful.", c="Thank you."))
    assert run("--update").returncode == 0
    assert out.read_text() == strings(a="Moin.", b="Das Haus ist wunderbar.", c="Vielen Dank.")
    assert run("--update").stdout == ""


def test_a_libretranslate_client_works(server):
    client = LibreTranslateAPI(server.url)
    assert client.translate("The house is wonderful.", "auto", "de") == "Das Haus ist wunderbar."
    assert client.detect("Das Haus ist wirklich wunderbar.")[0]["language"] == "de"
    assert {"code": "en", "name": "English", "targets": ["de", "fr", "ro"]} in client.languages()
