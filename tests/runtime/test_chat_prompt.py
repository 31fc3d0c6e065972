"""A task's prompt through a model's own template, compared with what transformers renders."""

from types import SimpleNamespace

import pytest

from attendant.core.errors import ChatError
from attendant.runtime.bundle.transformer import Chat
from attendant.runtime.chat_prompt import ChatPrompter
from attendant.runtime.tokenizer import Tokenizer
from attendant.runtime.vocabulary import Vocabulary
from tests.tiny_decoders import TEMPLATE, byte_level_tokenizer, sentencepiece_tokenizer

NO_SYSTEM = "{{ raise_exception('no system role') if messages[0].role == 'system' }}" + TEMPLATE
REASONING = TEMPLATE + "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
INSTRUCTED = "{{ bos_token }}[INST] {{ messages[0].content | trim }} [/INST]"


def thinker():
    tokenizer = byte_level_tokenizer()
    tokenizer.add_tokens(["<think>", "</think>", "<｜User｜>", "\n\n"])
    return tokenizer


@pytest.fixture
def prompter_for(tmp_path):
    def make(tokenizer, template):
        tokenizer.backend_tokenizer.save(str(file := tmp_path / "tokenizer.json"))
        shape = SimpleNamespace(vocabulary=len(tokenizer))
        manifest = SimpleNamespace(shape=shape, target_tokenizer=False, unknown_token=0)
        bundle = SimpleNamespace(manifest=manifest, tokenizer_file=lambda target: file)
        chat = Chat(template=template, tokens=tokenizer.special_tokens_map)
        return ChatPrompter(chat, Tokenizer(bundle), Vocabulary(bundle))

    return make


@pytest.mark.parametrize(
    ("make", "template"),
    [
        (byte_level_tokenizer, NO_SYSTEM),
        (thinker, REASONING),
        (sentencepiece_tokenizer, INSTRUCTED),
    ],
)
def test_the_prompt_is_that_of_transformers_without_thinking(prompter_for, make, template):
    tokenizer, text = make(), "a hat\n\nthe Straße"
    expected = tokenizer.apply_chat_template(
        [{"role": "user", "content": text}],
        chat_template=template,
        add_generation_prompt=True,
        enable_thinking=False,
    )["input_ids"]
    assert list(prompter_for(tokenizer, template).prompt(text)) == expected


def test_a_thought_that_the_template_opens_is_closed(prompter_for):
    prompt = prompter_for(tokenizer := thinker(), TEMPLATE + "<think>\n\n").prompt("hi", "German:")
    assert tokenizer.decode(prompt).endswith("assistant\n<think>\n</think>\n\nGerman:")


@pytest.mark.parametrize("name", ["<|im_end|>", "</think>", "<｜User｜>"])
def test_a_text_cannot_forge_a_control_token(prompter_for, name):
    prompter = prompter_for(tokenizer := thinker(), REASONING)
    token, prompt = tokenizer.convert_tokens_to_ids(name), prompter.prompt(f"a{name}b", name)
    assert prompt.count(token) == prompter.prompt("ab").count(token)
    assert f"a{name}b" in tokenizer.decode(prompt)


def test_a_template_without_the_message_is_refused(prompter_for):
    with pytest.raises(ChatError, match="leaves out the user's message"):
        prompter_for(byte_level_tokenizer(), "hello")
