import numpy as np

from attendant.runtime.backends.base import Query
from tests.decoding import make_backend
from tests.tiny_decoders import CONTEXT, random_prompt


def test_a_token_gets_the_same_bits_in_a_prompt_alone_and_as_a_draft(llama_int8, form):
    tokens, backend = random_prompt(CONTEXT), make_backend(form(llama_int8), rows=3, threads=2)
    (whole,) = backend.decode([Query(0, tokens, want_logits=True)])
    singles, drafted = [], {}
    for place, token in enumerate(tokens):
        drafts = tokens[place + 1 : place + 1 + place % 8]
        single, guessing = backend.decode(
            [Query(1, [token], want_logits=True), Query(2, [token], drafts=drafts)]
        )
        singles.append(single)
        drafted |= dict(enumerate(guessing.after_drafts, start=place + 1))
    np.testing.assert_array_equal(np.concatenate([each.logits for each in singles]), whole.logits)
    assert len(drafted) > 500
    for place, prediction in drafted.items():
        assert prediction.tokens == singles[place].tokens
        assert prediction.log_probs == singles[place].log_probs
