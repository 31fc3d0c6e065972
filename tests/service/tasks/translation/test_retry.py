"""The order of retries, on a model that writes what a test tells it to."""

import asyncio
import math

import pytest

from attendant.core.concurrency import ConcurrencyLimit
from attendant.core.languages import Pair
from attendant.runtime.engine.request import Hypothesis, SearchOptions
from attendant.runtime.tokenizer import Tokenizer
from attendant.service.tasks.translation.translator import TranslationRequest, Translator

PAIR = Pair("en", "de")
PRAISE = "Sehr gutes Hotel."


class Scripted:
    """It is sure of all that it writes, but for `PRAISE`, which is as likely from any source."""

    rows = 8
    queue = ConcurrencyLimit(1, "the queue")

    def __init__(self, tokenizer, write):
        self.tokenizer, self.write, self.read = tokenizer, write, []

    async def decode(self, prompts, options, deadline):
        for prompt in prompts:
            self.read.append(source := self.tokenizer.decode(prompt.source))
            await asyncio.sleep(0)
            written = self.write(source, options)
            yield list(map(self.hypothesis, [written] if isinstance(written, str) else written))

    async def score(self, prompt, tokens, deadline):
        source, text = self.tokenizer.decode(prompt.source), self.tokenizer.decode(tokens)
        if text == PRAISE:
            return [-1.0] * len(tokens)
        return [-0.1 if self.write(source, SearchOptions()) == text else -5.0] * len(tokens)

    def hypothesis(self, text):
        tokens, each = self.tokenizer.encode(text).ids, -0.8 if text == PRAISE else -0.1
        totals = [each * count for count in range(1, len(tokens) + 1)]
        return Hypothesis(tuple(tokens), each, ended=True, totals=totals)


@pytest.fixture
def translate(int8):
    def run(text, write, split=True, checks=False, alternatives=0, **glossary):
        engine = Scripted(Tokenizer(int8), write)
        translator = Translator(engine, engine.tokenizer, int8.manifest, {PAIR: ""}, checks=checks)
        options = {"alternatives": alternatives, "split_sentences": split, "deadline": math.inf}
        request = TranslationRequest(
            texts=[text], pair=PAIR, search=SearchOptions(), glossary=glossary, **options
        )

        async def chunks():
            return [chunk async for chunk in translator.translate(request)]

        found = asyncio.run(chunks())
        codes = [warning.code for chunk in found for warning in chunk.warnings]
        return "".join(" | ".join(chunk.versions) for chunk in found), codes, engine.read

    return run


def test_a_sound_sentence_is_decoded_once(translate):
    assert translate("hi {a}.", lambda text, _: text.upper()) == ("HI {a}.", [], ["hi Xavo."])


def test_a_lost_placeholder_gets_another_word_and_sentences_stay_in_order(translate):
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
        return "gut" if options.bans.no_repeat_ngram_size else "so gut " * 6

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


@pytest.mark.parametrize("split", [True, False])
@pytest.mark.parametrize(
    ("text", "always"),
    [
        ("The bed was dirty.", PRAISE),
        ("The bed was dirty.", "The bed was dirty."),
        ("It is not valid.", "Es ist gültig."),
        ("It is late.", "Es ist 9 Uhr."),
    ],
)
def test_if_every_attempt_has_a_fatal_fault_the_source_comes_back(translate, text, always, split):
    result, codes, read = translate(text, lambda *_: always, split, checks=True)
    assert (result, codes) == (text, ["not_translated"])
    assert 1 < len(read) <= 20


def test_an_invention_is_decoded_again_with_a_perturbation_that_is_then_undone(translate):
    def write(text, _):
        return "(1) das Bett." if text.startswith("(1) ") else PRAISE

    assert translate("The bed.", write, checks=True)[:2] == ("Das Bett.", [])


def test_no_alternative_is_invented_or_has_another_number(translate):
    beams = ["Nimm 12 Eier.", PRAISE, "Nimm 21 Eier.", "Hol 12 Eier."]
    result = translate("Take 12 eggs.", lambda *_: beams, checks=True, alternatives=3)[0]
    assert result == "Nimm 12 Eier. | Hol 12 Eier."


def test_no_alternative_negates_what_the_best_affirms(translate):
    beams = ["Es geht.", "Es geht nicht.", "Es klappt."]
    result = translate("It works.", lambda *_: beams, checks=True, alternatives=2)[0]
    assert result == "Es geht. | Es klappt."


def test_a_number_that_the_model_changes_is_protected_and_written_for_the_target(translate):
    def write(text, _):
        return text.replace("3,499.95", "3.495,95").replace("Pay", "Zahle")

    result, codes, read = translate("Pay 3,499.95.", write, checks=True)
    assert (result, codes, read[1:]) == ("Zahle 3.499,95.", [], ["Pay 37."])


def test_a_negation_that_the_model_folds_into_a_word_is_not_lost(translate):
    def write(text, _):
        return "Es ist ungültig." if "not" in text else "Es ist gültig."

    assert translate("It is not valid.", write, checks=True) == (
        "Es ist ungültig.",
        [],
        ["It is not valid."],
    )
