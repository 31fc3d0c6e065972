"""The syntax of a program's messages survives the real t5-small, whatever words it chooses."""

import base64
import json
import re

import polib
import pytest

from tests import tiny_barts
from tests.message_format import formatted
from tests.service.tasks.translation.test_families import exported, serving

FILES = "{count, plural, =0 {No files} one {# file} other {# files}}"
LIKED = "{g, select, male {He} female {She} other {They}} liked your post."


def answer(client, text, target, **options):
    body = {"text": text, "source": "en", "target": target, **options}
    return client.post("/v1/translate", json=body)


def whole(client, text, target, **options):
    (result,) = answer(client, text, target, **options).json()["translations"]
    return [result["text"], *result["alternatives"]]


def events(client, text, target):
    lines = answer(client, text, target, stream=True).text.splitlines()
    found = [
        json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: {")
    ]
    return [event for event in found if "delta" in event]


def file(client, name, content, target):
    form = {"source": "en", "target": target, "output": "json"}
    result = client.post("/v1/translate/file", data=form, files={"file": (name, content)}).json()
    return base64.b64decode(result["content_base64"]).decode()


def in_po(client, text, target):
    template = str(polib.POEntry(msgid=text))
    return [polib.pofile(file(client, "a.pot", template, target))[0].msgstr]


def deepl(client, text, target):
    body = {"text": [text], "source_lang": "EN", "target_lang": target.upper()}
    return [client.post("/v2/translate", json=body).json()["translations"][0]["text"]]


def libretranslate(client, text, target):
    body = {"q": text, "source": "en", "target": target}
    return [client.post("/translate", json=body).json()["translatedText"]]


WAYS = {
    "text": whole,
    "alternatives": lambda *asked: whole(*asked, alternatives=2),
    "unsplit": lambda *asked: whole(*asked, split_sentences=False),
    "stream": lambda *asked: ["".join(event["delta"] for event in events(*asked))],
    "deepl": deepl,
    "libretranslate": libretranslate,
    "arb": lambda t5, text, to: [json.loads(file(t5, "a.arb", json.dumps({"a": text}), to))["a"]],
    "po": in_po,
}


@pytest.fixture(params=WAYS)
def versions(request, t5):
    """Every translation that one way of asking gives."""
    return lambda text, target: WAYS[request.param](t5, text, target)


@pytest.mark.parametrize(
    ("text", "target", "kept"),
    [
        ("Edit settings.json before the start.", "fr", ["settings.json"]),
        (r"The log is in D:\Data\old~copy.log now.", "de", [r"D:\Data\old~copy.log"]),
        (r"Copy src/main.py to \\server\share.", "fr", ["src/main.py", r"\\server\share"]),
        ("Update from v2.1 to 3.0.0-rc1 on 10.0.0.1.", "fr", ["v2.1", "3.0.0-rc1", "10.0.0.1"]),
        ("Welcome, :name! You have :count new messages.", "fr", [":name", ":count "]),
        ("Enter the date as MM/DD/YYYY for en-US.", "fr", ["MM/DD/YYYY", "en-US"]),
        ("The default format is %B %d, %Y.", "de", ["%B %d, %Y"]),
        ("Open @string/app_name to go on.", "de", ["@string/app_name"]),
        ("The tank holds 48 m<sup>3</sup> of water.", "de", ["48 m<sup>3</sup>"]),
    ],
)
def test_what_a_program_reads_is_kept(versions, text, target, kept):
    for result in versions(text, target):
        assert result != text
        assert [result.count(each) for each in kept] == [1] * len(kept), result


def test_a_value_that_is_only_a_code_is_untouched(t5):
    source = json.dumps({"a": "en-US", "b": "MM/DD/YYYY", "c": "%d %b %Y", "d": "h:mm a"})
    assert file(t5, "en.json", source, "fr") == source


def test_doubled_quotes_do_not_hide_a_negation(versions):
    result = versions("The value ''{0}'' is not valid.", "de")[0]
    assert "{0}" in result
    assert re.search("nicht|ungültig", result)


def test_javas_apostrophes_are_doubled(versions):
    for result in versions("The user ''{0}'' doesn''t have access to the application.", "fr"):
        assert re.search(r"\w''\w", result)
        assert "'" not in result.replace("''", "")


def test_a_backslash_that_escapes_nothing_is_gone(versions):
    for result in versions(r"You can\'t open this file.", "de"):
        assert "nicht" in result
        assert "\\" not in result


def test_androids_quotes_are_escaped(versions):
    for result in versions(r"You can\'t open the application \"%1$s\".\nTry again.", "fr"):
        assert re.search(r"\w\\'\w", result)
        assert (result.count(r"\n"), result.count("%1$s")) == (1, 1)
        assert not set(re.sub(r"\\['\"n]", "", result)) & set("\\'\"")


def test_a_message_in_ascii_stays_in_ascii(versions):
    for result in versions(r"The caf\u00e9 is closed in summer.", "fr"):
        assert "été" in result.encode("ascii").decode("unicode_escape")


def test_bbcodes_words_are_translated_inside_their_tags(versions):
    assert "[b]Schlüssel[/b]" in versions("Take the [b]key[/b] from the table.", "de")[0]


def test_each_form_between_pipes_is_translated(versions):
    for result in versions("one apple|many apples", "de"):
        assert [bool(re.search("pfel", form)) for form in result.split("|")] == [True, True]


def test_laravels_conditions_stay(versions):
    text = "{0} There are no files|{1} There is one file|[2,*] There are :count files"
    for result in versions(text, "fr"):
        assert re.fullmatch(r"\{0\} [^|]+\|\{1\} [^|]+\|\[2,\*\] [^|]*:count [^|]+", result)
        assert "There" not in result


def test_a_select_has_a_whole_sentence_in_each_branch(versions):
    results = versions(LIKED, "de")
    assert all(re.fullmatch(r"\{g, select,( \w+ \{\S+( \S+){2,}\}){3}\}", r) for r in results)
    assert formatted(results[0], "de", g="male") != formatted(results[0], "de", g="other")


def test_romanian_gains_its_form_for_few(versions):
    results = versions(FILES, "ro")
    for result in results:
        assert re.findall(r"(\S+) \{", result) == ["=0", "one", "few", "other"]
    few, many = (formatted(results[0], "ro", count=count) for count in (5, 20))
    assert (few.split()[0], " de " in few) == ("5", False)
    assert many.startswith("20 de ")


def test_a_choice_has_a_whole_sentence_in_each_branch(versions):
    text = "There {0,choice,0#are no files|1#is one file|1<are {0,number} files} here."
    for result in versions(text, "fr"):
        assert re.fullmatch(r"\{0,choice,0#[^|']+\|1#[^|']+\|1<[^|']+\}", result)
        assert (result.count("{0,number}"), "here" in result) == (1, False)


def test_an_ordinal_takes_the_targets_ending(t5):
    text = "It is your {n, selectordinal, one {#st} two {#nd} few {#rd} other {#th}} birthday."
    assert "2. " in formatted(whole(t5, text, "de")[0], "de", n=2)


def test_a_gettext_plural_has_the_targets_forms(t5):
    template = 'msgid "%d file"\nmsgid_plural "%d files"\nmsgstr[0] ""\nmsgstr[1] ""\n'
    forms = polib.pofile(file(t5, "a.pot", template, "ro"))[0].msgstr_plural.values()
    assert [form.startswith("%d de ") for form in forms] == [False, False, True]


def test_texts_beside_a_message_still_stream_by_the_sentence(t5):
    texts = ["Thank you. See you soon.", LIKED, r"It\'s late. Go home.", "Thank you. See you soon."]
    found = events(t5, texts, "fr")
    deltas = [[each["delta"] for each in found if each["index"] == at] for at in range(4)]
    assert [len(deltas[at]) for at in (0, 2, 3)] == [2, 2, 2]
    assert list(map("".join, deltas)) == [whole(t5, text, "fr")[0] for text in texts]


def test_a_message_survives_two_models(tmp_path):
    """These have random weights, and go from German through English."""
    text = r"the cat {n, plural, one {is # late} other {is # [b]late[/b] in a.json}}"
    first = tiny_barts.save_marian(tmp_path / "first")
    second = tiny_barts.save_marian(tmp_path / "second", source="en", target="fr")
    with serving({"a": {"source": exported(first)}, "b": {"source": exported(second)}}) as client:
        result = answer(client, text, "fr", source="de").json()
    said = formatted(result["translations"][0]["text"], "fr", n=987654)
    assert result["model"] == "a+b"
    assert [said.count(each) for each in ("987654", "[b]", "[/b]", "a.json")] == [1] * 4
