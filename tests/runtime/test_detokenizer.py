import pytest
from hypothesis import given
from hypothesis import strategies as st

from attendant.runtime.detokenizer import DetokenizedPrompt, IncrementalDetokenizer
from attendant.runtime.engine.request import SampledToken
from attendant.runtime.vocabulary import Vocabulary


@pytest.fixture(scope="module")
def vocabulary(llama_int8):
    return Vocabulary(llama_int8)


def stream(vocabulary, ids, stops):
    """The text that is released after each token, and the ids of all released tokens."""
    prompt, parts = DetokenizedPrompt(vocabulary, (), None), []
    detokenizer = IncrementalDetokenizer(vocabulary, stops, prompt, continues_prompt=True)
    for count, token in enumerate(ids, start=1):
        detokenizer.add(SampledToken(token), check_stop=True)
        parts.append(detokenizer.take(is_last=detokenizer.stopped or count == len(ids)))
        if detokenizer.stopped:
            break
    return [text for text, _ in parts], [each.token.id for _, tokens in parts for each in tokens]


def test_no_part_of_a_stop_string_is_streamed(vocabulary):
    ids = vocabulary.encode("ok END!", marks=False)
    assert list(map(vocabulary.text_of, ids)) == [b"ok", b" EN", b"D!"]
    assert stream(vocabulary, ids, ["END"]) == (["ok", " ", ""], ids[:2])
    assert stream(vocabulary, ids[:2], ["END"]) == (["ok", " EN"], ids[:2])
    assert stream(vocabulary, ids, ["ENOUGH"]) == (["ok", " ", "END!"], ids)


@given(
    st.text("ab🦊é", max_size=12), st.lists(st.text("ab🦊é", min_size=1, max_size=3), max_size=3)
)
def test_a_stream_ends_before_the_stop_string_that_completes_first(vocabulary, text, stops):
    parts, ids = stream(vocabulary, vocabulary.encode(text, marks=False), stops)
    found = [(text.index(stop) + len(stop), text.index(stop)) for stop in stops if stop in text]
    expected = text[: min(found)[1]] if found else text
    assert "".join(parts) == expected
    assert b"".join(map(vocabulary.text_of, ids)) == expected.encode()
