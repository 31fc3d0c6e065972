"""Message syntax, with a translation that anyone can check."""

import json
import random
import re
import time

import pytest

from attendant.service.tasks.documents.document import render, texts_of
from attendant.service.tasks.documents.messages.po import read_po
from attendant.service.tasks.documents.messages.reader import MAX_SENTENCES, read_message
from attendant.service.tasks.translation.spans import TAG, SpanKind
from tests.message_format import formatted
from tests.shouting import translated

WORDS = {"cat": "l'été", "dog": '"chien"', "of ": "d'", "file": "FILE"}


def french(text):
    return re.sub("|".join(WORDS), lambda found: WORDS[found[0]], text)


def translation(text, target="en"):
    item = read_message(text, target)
    return "".join(render([item], map(french, texts_of(item))))


def read(text, target="en"):
    """What the model is given: a count as its sample number, and a sentence break in brackets."""

    def shown(tag):
        return {SpanKind.BOUNDARY: f"[{tag[3]}]", SpanKind.LINE_BREAK: "~"}.get(
            tag[1], tag[3] or "@"
        )

    return [TAG.sub(shown, each) for each in texts_of(read_message(text, target))]


@pytest.mark.parametrize(
    ("source", "words", "expected"),
    [
        (r"It\'s a cat", "It's a cat", r"It\'s a l\'été"),
        (r"A \"cat\" dog", 'A "cat" dog', r"A \"l’été\" \"chien\""),
        (r"A cat.\nIt's so,\nyes", "A cat.[]It's so,~yes", r"A l'été.\nIt's so,\nyes"),
        (r"A caf\u00e9 cat", "A café cat", r"A caf\u00e9 l\u2019\u00e9t\u00e9"),
        (r"A \ud83d\ude00 file\?", "A 😀 file?", None),
        (r"\@me a \\ \u007B \uD800 file", "@ a @ @ @ file", None),
        (r"The file\'s in C:\new\table", r"The file's in C:\new\table", None),
        (r'A file\'s <a href="x">', "A file's @", None),
        (r"A '\' in a file", "A '@ in a file", None),
        ("''{0}'' isn''t a cat", "'{0}' isn't a cat", "''{0}'' isn''t a l''été"),
        ("<a href=''{0}''>file</a>", "<a href='{0}'>file</a>", None),
        ("{0} is a cat", "{0} is a cat", "{0} is a l’été"),
        ("%1$s is a cat", "%1$s is a cat", "%1$s is a l’été"),
        ("A file of {name}", "A file of {name}", "A FILE d’{name}"),
        ("A cat '{name}'", "A cat '{name}'", "A l'été '{name}'"),
        ("Don't set {x} to '', cat", "Don't set {x} to '', cat", "Don't set {x} to '', l'été"),
    ],
)
def test_the_model_reads_plain_words_and_its_own_are_escaped(source, words, expected):
    assert read(source) == [words]
    assert translation(source) == (expected or source.replace("file", "FILE"))


@pytest.mark.parametrize(
    ("source", "forms"),
    [
        ("one file|many files", ["[1]one file", "[37]many files"]),
        ("no file | a file | {n} files", ["[37]no file ", "[1] a file ", "[37] {n} files"]),
        ("{1} a file|[2,4] :count files|[5,*] all", ["[1]a file", "[2]:count files", "[37]all"]),
        ("]0,1] a file|]1,Inf[ all", ["[1]a file", "[37]all"]),
        ("one: a file|more: all them", ["[1]a file", "[37]all them"]),
        ("{0} file|{0} files", ["[1]1 file", "[37]37 files"]),
        ("%s has a file|%s has files", ["[1]%s has a file", "[37]%s has files"]),
        ("a file {'|'} b|files `a|b`", ["[1]a file {'|'} b", "[37]files `a|b`"]),
    ],
)
def test_each_form_between_pipes_is_translated_on_its_own(source, forms):
    assert read(source) == forms
    assert translation(source) == source.replace("file", "FILE")


@pytest.mark.parametrize(
    "text", ["|file|files|", "Use the on|off switch at night.", "file || files", "ls [-a|-l] file"]
)
def test_other_pipes_are_prose(text):
    assert read(text) == [text]


FILES = "{n, plural, one {# file} other {# files}}"
SPELT_OUT = "{n, plural, one {a file} other {# files}}"
PLACES = "{n, selectordinal, one {#st file} two {#nd file} few {#rd file} other {#th file}}"


@pytest.mark.parametrize(
    ("source", "target", "selectors", "sentences"),
    [
        (FILES, "ro", "one few other", ["1 file", "12 files", "37 files"]),
        (FILES, "pl", "one few many other", ["1 file", "23 files", "37 files", "22 files"]),
        (FILES, "zh-Hant", "other", ["37 files"]),
        (FILES, "qqq", "one other", ["1 file", "37 files"]),
        (SPELT_OUT, "de", "one other", ["a file", "37 files"]),
        (SPELT_OUT, "ja", "=1 other", ["a file", "37 files"]),
        (SPELT_OUT, "ru", "=1 one few many other", ["a file", "101 files"]),
        (SPELT_OUT.replace("one", "=1"), "de", "=1 other", ["a file", "37 files"]),
        (SPELT_OUT.replace("one", "zero"), "de", "=0 one other", ["a file", "1 files"]),
        (PLACES, "de", "other", ["37th file"]),
    ],
)
def test_a_plural_has_the_targets_forms(source, target, selectors, sentences):
    assert re.findall(r"(\S+) \{", translation(source, target)) == selectors.split()
    assert read(source, target)[: len(sentences)] == sentences


def test_only_the_sentence_with_the_plural_is_repeated():
    assert translation(f"Hello there. I see {FILES} here. Good night.") == (
        "Hello there. {n, plural, one {I see # FILE here.} other {I see # FILEs here.}} Good night."
    )


def test_a_sentence_may_begin_and_end_with_an_argument():
    source = f"I see {FILES}. {{g, select, he {{He}} other {{They}}}} left."
    assert read(source) == ["I see 1 file.", "I see 37 files.", "He left.", "They left."]


def test_a_gettext_plurals_count_need_not_be_named_so():
    source = 'msgid "%s file"\nmsgid_plural "%s files"\nmsgstr[0] ""'
    texts = read_po(source, "ro").texts
    assert [TAG.findall(text)[-1][2] for text in texts] == ["1", "12", "37"]


def test_a_pair_of_tags_stays_in_one_branch():
    assert read(f"<b>Look. I see {FILES}.</b>")[0] == "<b>Look. I see 1 file.</b>"


def test_plurals_of_one_number_choose_together():
    source = FILES + " {n, plural, =0 {never} one {is} other {are}} here"
    assert read(source) == ["0 files never here", "1 file is here", "37 files are here"]


def test_a_branch_among_placeholders_alone_is_quoted_once():
    source = "{k, plural, offset:1 other {# {k} {n, plural, other {it''s '#'}}}}"
    assert formatted(translation(source, "ja"), "ja", k=3, n=1) == "2 3 it's #"


def test_a_choice_is_whole_sentences_unless_java_would_misread_them():
    choice = "{0,choice,0#no cat|1#a file|1<{0,number} files}"
    assert translation(f"I see {choice}.") == (
        "{0,choice,0#I see no l’été.|1#I see a FILE.|1<I see {0,number} FILEs.}"
    )
    assert read(f"Box #2 has {choice}.") == ["Box #2 has @.", "no cat", "a file", "37 files"]


def test_an_ordinal_that_the_model_spells_out_keeps_its_number():
    item = read_message(PLACES, "de")
    bare = texts_of(item)[1]
    assert item.write(["die 37. Datei", bare]) == "{n, selectordinal, other {die #. Datei}}"
    assert item.write(["die letzte", bare]) == "{n, selectordinal, other {# file}}"


def random_message(chance, depth=0, in_plural=False):
    words = ["cat", "dog", "of {name}", "it''s", "file's", "'{'a'}'", "Yes.", "{m}", "'{x}'"]
    words += ["#", "#", "'#'", "'#{y}'"] if in_plural else ["#7", "#{name}"]
    parts = []
    for _ in range(chance.randint(1, 4)):
        if depth > 1 or chance.random() < 0.6:
            parts.append(chance.choice(words))
            continue
        opening, selectors = chance.choice(
            [
                ("g, select,", ["he", "she"]),
                ("h, select,", ["he"]),
                ("n, plural,", ["one"]),
                ("n, plural,", ["=0", "one"]),
                ("m, plural, offset:1", ["=1", "one"]),
                ("k, plural, offset:2", ["=2"]),
                ("k, selectordinal,", ["one", "two", "few"]),
            ]
        )
        branches = (
            f"{selector} {{{random_message(chance, depth + 1, 'select,' not in opening)}}}"
            for selector in [*selectors, "other"]
        )
        parts.append(f"{{{opening} {' '.join(branches)}}}")
    return " ".join(parts)


def random_values(chance):
    numbers = {"n": chance.randrange(4), "m": chance.randint(1, 4), "k": chance.randint(2, 5)}
    return {"name": "Ann", "g": chance.choice(["he", "she", "x"]), "h": "he", **numbers}


@pytest.mark.parametrize("seed", range(4))
def test_a_rewritten_message_says_the_same_for_every_value(seed):
    chance = random.Random(seed)
    for _ in range(25):
        source = random_message(chance) + " " + FILES
        result = translation(source)
        for values in (random_values(chance) for _ in range(5)):
            said = re.sub("[‘’]", "'", formatted(result, "en", **values))
            assert said == french(formatted(source, "en", **values)), source


def test_combinations_are_bounded_and_the_rest_is_still_translated():
    source = " and ".join(FILES.replace("{n", f"{{n{at}") for at in range(12))
    result = translation(source, "ar")
    assert sum("and" in text for text in read(source, "ar")) <= MAX_SENTENCES
    said = formatted(result, "ar", **{f"n{at}": at + 3 for at in range(12)})
    assert said == " and ".join(f"{at + 3} FILEs" for at in range(12))


@pytest.mark.parametrize("text", ["{n, plural, one {file", "{n, plural, }", "{0,choice,0#file"])
def test_what_is_not_valid_is_translated_as_plain_text(text):
    assert read(text) == [text]


@pytest.mark.parametrize(
    "unit", ["{n, plural, other {", FILES + " ", "{0,choice,1#", "a|", "\\n", "''{0}", "'{", "<b>"]
)
def test_a_long_message_is_read_quickly(unit):
    start = time.process_time()
    assert texts_of(read_message(FILES + unit * (30_000 // len(unit)), "ar"))
    assert time.process_time() - start < 5


def test_a_files_settings_are_no_messages():
    source = {"locale": "it", "dir": "ltr", "pronoun": "it"}
    assert json.loads(translated(json.dumps(source), "json")) == source | {"pronoun": "IT"}
