import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st

from attendant.core.warnings import Warnings
from attendant.runtime.chat_template import Conversation
from attendant.runtime.tokenizer import Tokenizer
from attendant.runtime.vocabulary import Vocabulary
from attendant.service.tasks.generation.prompts import PromptTokenizer
from tests.tiny_decoders import END, SPECIAL


@pytest.fixture(scope="module")
def vocabulary(llama_int8):
    return Vocabulary(llama_int8)


@pytest.fixture(scope="module")
def tokenizer(llama_int8, vocabulary):
    return PromptTokenizer(llama_int8.manifest, Tokenizer(llama_int8), vocabulary)


@pytest.fixture(scope="module")
def original(llama):
    return transformers.AutoTokenizer.from_pretrained(llama)


@given(st.text())
def test_the_bytes_of_the_tokens_are_the_text(vocabulary, text):
    assert b"".join(map(vocabulary.text_of, vocabulary.encode_plain(text))) == text.encode()


@given(st.lists(st.sampled_from([*SPECIAL, "<|im_", "end|>", " the", "\ufdd0", "{{ 1 }}", "\n"])))
def test_a_message_cannot_produce_special_tokens(tokenizer, vocabulary, original, parts):
    messages = [{"role": "user", "content": "".join(parts)}]
    tokens = tokenizer.encode(Conversation(messages), Warnings())
    assert [token for token in tokens if token in vocabulary.special] == [1, END, 1]
    expected = original.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    assert original.decode(tokens) == expected


def test_a_raw_prompt_may_name_special_tokens_or_be_empty(tokenizer, original):
    text = "<|im_start|>user\nthe<|im_end|>"
    assert list(tokenizer.encode(text, Warnings())) == original(text).input_ids
    assert tokenizer.encode("", Warnings()) == (END,)
