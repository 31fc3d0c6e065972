import pytest

from attendant.runtime.tokenizer import Tokenizer


@pytest.mark.parametrize("special", ["</s>", "<pad>", "<unk>", "<extra_id_0>"])
def test_a_special_token_in_a_text_is_text(int8, special):
    tokenizer = Tokenizer(int8)
    *ids, end = tokenizer.encode(f"a {special} b").ids
    assert end == int8.manifest.end_token
    # The tiny vocabulary has letters and digits, but no angle brackets.
    assert tokenizer.decode(ids) == f"a {''.join(filter(str.isalnum, special))} b"
    assert {"<", ">"} <= set(tokenizer.encode(special).unknown)


def test_unknown_characters_are_reported(int8):
    assert Tokenizer(int8).encode("Łódź is 🚆").unknown == "Łóź🚆"
    assert Tokenizer(int8).encode("Zürich is far.").unknown == ""
