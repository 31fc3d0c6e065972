import pytest
import sentencex
from hypothesis import given
from hypothesis import strategies as st

from attendant.core.errors import InvalidRequestError
from attendant.runtime.tokenizer import Tokenizer
from attendant.service.tasks.translation.plan import LONG_SENTENCE_TOKENS, Planner
from attendant.service.tasks.translation.segments import WINDOW


@pytest.fixture(scope="module")
def planner(int8):
    return Planner(Tokenizer(int8), int8.manifest, "en", "translate: ")


def parts(planner, text):
    return [text[slice(*sentence.span)] for sentence in planner.split(text)]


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
def test_sentences(planner, text, expected):
    assert parts(planner, text) == expected


def test_a_long_sentence_is_cut_at_a_clause(planner):
    clause = "we walk and we talk and we walk and we talk and we go on and on and on and on and on,"
    assert parts(planner, " ".join([clause] * 3)) == [clause] * 3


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
def test_every_letter_is_in_one_sentence_of_bounded_length(planner, fragments):
    text = "".join(fragments)
    done = 0
    for sentence in planner.split(text):
        start, stop = sentence.span
        assert done <= start < stop
        assert not any(map(str.isalpha, text[done:start]))
        assert len(text[start:stop].splitlines()) == 1
        assert len(sentence.prompt.source) <= LONG_SENTENCE_TOKENS + 20
        done = stop
    assert not any(map(str.isalpha, text[done:]))


def test_unsplit_text_that_is_too_long_is_refused_with_both_numbers(planner):
    with pytest.raises(InvalidRequestError, match=r"text\[3\] is 6\d\d tokens long.*reads 512"):
        list(planner.whole("x" * 600, 3))


@pytest.mark.parametrize("unit", ["好。", "“a. ", "x", "Go. " + "on " * 600])
def test_the_splitter_sees_bounded_windows_and_a_linear_total(planner, monkeypatch, unit):
    seen, split = [], sentencex.get_sentence_boundaries

    def watched(language, text):
        seen.append(len(text))
        return split(language, text)

    monkeypatch.setattr(sentencex, "get_sentence_boundaries", watched)
    text = unit * (20_000 // len(unit))
    assert parts(planner, text)
    assert max(seen) <= WINDOW
    assert sum(seen) <= 3 * len(text)
