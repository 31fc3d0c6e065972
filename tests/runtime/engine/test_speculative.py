import pytest

from attendant.runtime.engine.speculative import NgramProposer


@pytest.mark.parametrize(
    ("text", "draft_factor", "expected"),
    [
        ("abc", 3, ""),
        ("abcda", 1, ""),
        ("abcda", 3, "bc"),
        ("abcdef.abc", 1, "de"),
        ("xab1.ab2.b3.xab", 1, "1."),  # The longest match, not the last.
        ("abababab", 3, "abababa"),  # Past the text's end, the pattern goes on.
    ],
)
def test_a_draft_is_what_followed_the_match(text, draft_factor, expected):
    drafter = NgramProposer(text[:1].encode())
    for token in text[1:].encode():
        drafter.draft(draft_factor, most=9)
        drafter.tokens.append(token)
    assert bytes(drafter.draft(draft_factor, most=9)) == expected.encode()
    assert bytes(drafter.draft(draft_factor, most=1)) == expected[:1].encode()
