"""The ladder of tries, on a model that writes what a test tells it to."""

import asyncio
import math
from contextlib import nullcontext

import pytest

from attendant.export.runtime.tokenizer import Tokenizer
from attendant.service.engine.request import Hypothesis, SearchOptions
from attendant.service.translation.languages import Pair
from attendant.service.translation.translator import Job, Translator

PAIR = Pair("en", "de")


class Scripted:
    rows = 8
    place = nullcontext

    def __init__(self, tokenizer, write):
        self.tokenizer, self.write, self.read = tokenizer, write, []

    async def decode(self, prompts, options, deadline):
        for prompt in prompts:
            self.read.append(source := self.tokenizer.decode(prompt.source))
            await asyncio.sleep(0)
            tokens = self.tokenizer.encode(self.write(source, options)).ids
            yield [Hypothesis(tuple(tokens), 0, ended=True)]


@pytest.fixture
def translate(int8):
    def run(text, write, split=True, **glossary):
        engine = Scripted(Tokenizer(int8), write)
        translator = Translator(engine, engine.tokenizer, int8.manifest, {PAIR: ""})
        options = {"alternatives": 0, "split_sentences": split, "deadline": math.inf}
        job = Job(texts=[text], pair=PAIR, search=SearchOptions(), glossary=glossary, **options)

        async def pieces():
            return [piece async for piece in translator.translate(job)]

        found = asyncio.run(pieces())
        codes = [notice.code for piece in found for notice in piece.notices]
        return "".join(piece.versions[0] for piece in found), codes, engine.read

    return run


def test_a_sound_sentence_is_decoded_once(translate):
    assert translate("hi {a}.", lambda text, _: text.upper()) == ("HI {a}.", [], ["hi Xavo."])


def test_a_lost_placeholder_gets_another_stand_in_and_the_order_holds(translate):
    result, codes, _ = translate("Hi {a}. Then go.", lambda text, _: text.replace("Xavo", "you"))
    assert (result, codes) == ("Hi {a}. Then go.", [])


def test_one_that_is_always_lost_is_translated_around(translate):
    def write(text, _):
        return " ".join(word.upper() for word in text.split() if word.islower())

    assert translate("send {a} to me", write)[:2] == ("SEND {a} TO ME", ["translated_in_parts"])


@pytest.mark.parametrize(
    ("text", "expected"), [("{a} and {b}", "{b} and {a}"), ("%s and %r", "%s and %r")]
)
def test_only_named_placeholders_may_change_places(translate, text, expected):
    assert translate(text, lambda text, _: " ".join(reversed(text.split())))[0] == expected


@pytest.mark.parametrize("joined", ["s Seite", "Seite"])
def test_an_address_gains_no_ending_and_takes_no_word_with_it(translate, joined):
    assert translate("see a@b.org", lambda text, _: text + joined)[0] == "see a@b.org Seite"


def test_a_loop_is_decoded_again_or_else_warned_of(translate):
    def write(text, options):
        return "gut" if options.unique_run else "so gut " * 6

    assert translate("good", write)[:2] == ("gut", [])
    assert translate("good", write, split=False)[1] == ["repetition"]


def test_a_dropped_clause_is_found_in_halves(translate):
    text = "when the train came in late, we all went home by bus"
    result, codes, _ = translate(text, lambda text, _: text.split(", ")[-1].upper())
    assert (result, codes) == (text.upper(), ["translated_in_parts"])


def test_only_the_terms_that_the_model_misses_are_put_into_its_source(translate):
    def write(text, _):
        return text.replace("cat", "Katze").replace("app", "Applikation")

    result, codes, read = translate("a cat app", write, cat="Katze", app="App")
    assert (result, codes, read) == ("a Katze App", [], ["a cat app", "a cat App"])


@pytest.mark.parametrize(
    "kept",
    ["<%= name %>", "%#@files@", "{first name}", "<=", r"C:\Program Files\my.app", "%d/%d"],
)
def test_what_is_no_word_is_kept_whole(translate, kept):
    assert translate(f"see {kept} now", lambda text, _: text.upper())[0] == f"SEE {kept} NOW"


@pytest.mark.parametrize("text", ["got %d file%s.", "all {{item}}s of v{version}"])
def test_a_placeholder_still_touches_its_word(translate, text):
    assert translate(text, lambda text, _: text)[:2] == (text, [])


def test_a_singular_branch_is_read_with_a_one(translate):
    read = translate("{n, plural, one {# day} other {{n} days}}", lambda text, _: text)[2]
    assert read == ["1 day", "37 days"]
