import pytest
from hypothesis import given
from hypothesis import strategies as st

from attendant.runtime.engine.request import SampledToken
from attendant.runtime.vocabulary import Vocabulary
from attendant.service.tasks.generation.reply import Reply, Speller


@pytest.fixture(scope="module")
def vocabulary(llama_int8):
    return Vocabulary(llama_int8)


def stream(vocabulary, ids, stops):
    """What is given out after each token."""
    reply, parts = Reply(vocabulary, Speller(drops_first_space=False), stops), []
    for count, token in enumerate(ids, start=1):
        reply.add(SampledToken(token))
        parts.append(reply.take(is_last=reply.stopped or count == len(ids)))
        if reply.stopped:
            break
    return [text for text, _ in parts], [each.token.id for _, placed in parts for each in placed]


def test_nothing_of_a_stop_string_is_given_out(vocabulary):
    ids = vocabulary.encode("ok END!", marks=False)
    assert list(map(vocabulary.text_of, ids)) == [b"ok", b" EN", b"D!"]
    assert stream(vocabulary, ids, ["END"]) == (["ok", " ", ""], ids[:2])
    assert stream(vocabulary, ids[:2], ["END"]) == (["ok", " EN"], ids[:2])
    assert stream(vocabulary, ids, ["ENOUGH"]) == (["ok", " ", "END!"], ids)


@given(
    st.text("ab🦊é", max_size=12), st.lists(st.text("ab🦊é", min_size=1, max_size=3), max_size=3)
)
def test_a_stream_is_the_text_before_the_stop_that_is_complete_first(vocabulary, text, stops):
    parts, ids = stream(vocabulary, vocabulary.encode(text, marks=False), stops)
    found = [(text.index(stop) + len(stop), text.index(stop)) for stop in stops if stop in text]
    expected = text[: min(found)[1]] if found else text
    assert "".join(parts) == expected
    assert b"".join(map(vocabulary.text_of, ids)) == expected.encode()
