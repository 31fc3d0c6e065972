import pytest
import sentencex
from hypothesis import given
from hypothesis import strategies as st

from attendant.core.errors import InvalidRequestError
from attendant.runtime.tokenizer import Tokenizer
from attendant.service.tasks.translation.prompts import PairModel
from attendant.service.tasks.translation.segmentation import LONG_SENTENCE_TOKENS, segment_text
from attendant.service.tasks.translation.sentences import WINDOW, sentences
from attendant.service.tasks.translation.spans import ProtectedText


@pytest.fixture(scope="module")
def model(int8):
    return PairModel(Tokenizer(int8), int8.manifest, "en", "translate: ")


def segments(model, text, index=0, split=True):
    return list(segment_text(model, ProtectedText(text), index, split=split))


def parts(model, text):
    return [text[slice(*segment.span)] for segment in segments(model, text)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Dr. Lee left at 5. The shop closed. We bought 12 eggs.",
            ["Dr. Lee left at 5.", "The shop closed.", "We bought 12 eggs."],
        ),
        ("\ufeffHOME\r\n\r\n  NEWS\n \nCONTACT\rUS", ["HOME", "NEWS", "CONTACT", "US"]),
        ("It is late. 🚆 Call me.", ["It is late.", "🚆 Call me."]),
        (
            'He said "Go home. It is late." Then he left. “Why?” she asked. "Stay."',
            ['He said "Go home.', 'It is late."', "Then he left.", "“Why?” she asked.", '"Stay."'],
        ),
        ("Name\tAge", ["Name", "Age"]),
        ("Dr. Lee is in. " * 500, ["Dr. Lee is in."] * 500),
        ("12:30\n---\n   ", []),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_sentences(model, text, expected):
    assert parts(model, text) == expected


def test_a_long_sentence_is_cut_at_a_clause(model):
    clause = "we walk and we talk and we walk and we talk and we go on and on and on and on and on,"
    assert parts(model, " ".join([clause] * 3)) == [clause] * 3


FRAGMENTS = [
    "word ",
    "Mr. ",
    "End. ",
    '"',
    "(",
    ", ",
    "\n",
    "\r\n",
    "\t",
    "é",
    "語。",
    "🚆",
    "</s>",
]


@given(st.lists(st.sampled_from([*FRAGMENTS, "x" * 300, "and so " * 60]) | st.text(), max_size=30))
def test_every_letter_is_in_one_sentence_of_bounded_length(model, fragments):
    text = "".join(fragments)
    done = 0
    for sentence in segments(model, text):
        start, stop = sentence.span
        assert done <= start < stop
        assert not any(map(str.isalpha, text[done:start]))
        assert len(text[start:stop].splitlines()) == 1
        assert len(sentence.prompt.source) <= LONG_SENTENCE_TOKENS + 20
        done = stop
    assert not any(map(str.isalpha, text[done:]))


def test_unsplit_text_that_is_too_long_is_refused_with_both_numbers(model):
    with pytest.raises(InvalidRequestError, match=r"text\[3\] is 6\d\d tokens long.*reads 512"):
        segments(model, "x" * 600, 3, split=False)


@pytest.mark.parametrize("unit", ["好。", "“a. ", "x", "Go. " + "on " * 600])
def test_the_splitter_sees_bounded_windows_and_a_linear_total(model, monkeypatch, unit):
    seen, split = [], sentencex.get_sentence_boundaries

    def watched(language, text):
        seen.append(len(text))
        return split(language, text)

    monkeypatch.setattr(sentencex, "get_sentence_boundaries", watched)
    text = unit * (20_000 // len(unit))
    assert parts(model, text)
    assert max(seen) <= WINDOW
    assert sum(seen) <= 3 * len(text)


@pytest.mark.parametrize(
    ("language", "expected"),
    [
        ("en", ["No, no, no, no. ", "Wait..."]),
        ("en", ["No. ", "Wait."]),
        ("en", ["It is me. ", "Open the door."]),
        ("en", ["I am ill. ", "Call Dr. Smith."]),
        ("en", ['He said "no." ', '"Wait," I said.']),
        ("en", ["Neither do I. ", "Wait here."]),
        ("en", ["Oh… ", "Wait…"]),
        ("en", ["See No. 5, fig. 2 and art. IV now."]),
        ("en", ["Well… maybe not."]),
        ("de", ["Das ist für mich. ", "Warte hier."]),
        ("es", ["No, no. ", "Espera."]),
    ],
)
def test_a_word_that_looks_like_an_abbreviation_ends_a_sentence(language, expected):
    text = "".join(expected)
    assert [text[slice(*span)] for span in sentences(text, language)] == expected
