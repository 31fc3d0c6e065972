from hypothesis import given
from hypothesis import strategies as st

from attendant.service.evaluation.perplexity import passages


def test_passages_end_with_lines_where_they_can():
    lines = ["one two", "", "three", "four five six seven", "x" * 15]
    assert list(passages(lines, 13)) == ["one two\nthree", "four five six", "seven", "x" * 13, "xx"]


@given(st.lists(st.text("ab ", max_size=30), min_size=1), st.integers(1, 20))
def test_passages_fit_and_lose_nothing_but_the_gaps_between_them(lines, size):
    parts = list(passages(lines, size))
    assert max(map(len, parts)) <= size
    assert "".join("".join(parts).split()) == "".join("".join(lines).split())
