import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import AddedToken

from attendant.core.errors import ChatError
from attendant.runtime.bundle.transformer import Chat
from attendant.runtime.chat.tool_format import GENERIC
from attendant.runtime.chat_template import ChatTokenizer, Conversation
from tests import chat_templates, tiny_decoders
from tests.chat_templates import TEMPLATES, TOOLS, call, template, tool

USER = {"role": "user", "content": "QUESTION"}
CALLS = [call("call_first_of_two", "get", '{"city": "Tromsø"}'), call("2", "get_all", '{"days":7}')]
ROUND = [
    {"role": "system", "content": "RULE"},
    USER,
    {"role": "assistant", "content": "", "tool_calls": CALLS},
    {"role": "tool", "tool_call_id": "2", "name": "get_all", "content": "SUNNY"},
    {"role": "tool", "tool_call_id": "call_first_of_two", "name": "get", "content": "SNOWY"},
]


def prompt(vocabulary, source, *conversation, **more):
    chat = Chat(template=TEMPLATES.get(source, source), tokens={"eos_token": "<|im_end|>"})
    return ChatTokenizer(chat, vocabulary).prompt(Conversation(*conversation, **more))


def text(vocabulary, *arguments, **more):
    return vocabulary.decode(prompt(vocabulary, *arguments, **more).tokens)


@pytest.mark.parametrize("name", TEMPLATES)
@pytest.mark.parametrize("ending", [[], [{"role": "user", "content": "MORE"}]])
def test_nothing_of_a_tool_round_is_refused_or_left_out(vocabulary, name, ending):
    shown = text(vocabulary, name, ROUND + ending, TOOLS)
    parts = ["RULE", "QUESTION", "Does get_all.", '{"city": "Tromsø"}', '{"days": 7}']
    parts += ["SUNNY", "SNOWY", *(each["content"] for each in ending)]
    assert {part: shown.count(part) for part in parts} == dict.fromkeys(parts, 1)
    is_own = prompt(vocabulary, name, ROUND + ending, TOOLS).syntax is not GENERIC
    assert is_own == (name not in ("asking", "xml", "strict"))
    assert ("expert in calling" in shown) == (name in ("xml", "strict"))


def test_a_template_with_tools_gives_the_tokens_of_transformers(vocabulary):
    calls = [call("a", "get", {"city": "Tromsø"}), call("b", "get_all", {"days": 7})]
    parsed = [*ROUND[:2], {**ROUND[2], "tool_calls": calls}, *ROUND[3:]]
    expected = chat_templates.tokenizer().apply_chat_template(
        parsed, TOOLS, chat_template=TEMPLATES["tagged"], add_generation_prompt=True
    )
    assert prompt(vocabulary, "tagged", ROUND, TOOLS).tokens == expected["input_ids"]


def test_where_a_message_holds_one_call_each_is_followed_by_its_own_result(vocabulary):
    shown = text(vocabulary, "bare", ROUND, TOOLS)
    order = [shown.index(part) for part in ("Tromsø", "SNOWY", '"days": 7', "SUNNY")]
    assert order == sorted(order)


def test_a_template_that_fails_on_a_schema_gets_the_generic_format(vocabulary):
    fussy = "{% for t in tools or [] %}{{ t.function.parameters.required[0] + '' }}{% endfor %}"
    source = fussy + TEMPLATES["bare"]
    assert prompt(vocabulary, source, [USER], TOOLS).syntax is not GENERIC
    assert prompt(vocabulary, source, [USER], [tool("now")]).syntax is GENERIC


@pytest.mark.parametrize("arguments", ['{"city": "Os', '{"a": "\\ud800"}', "[" * 990 + "]" * 990])
def test_arguments_that_are_not_sound_json_are_shown_as_a_text(vocabulary, arguments):
    said = {"role": "assistant", "content": "", "tool_calls": [call("1", "get", arguments)]}
    assert '"arguments": "' in text(vocabulary, "tagged", [USER, said], TOOLS)


@pytest.mark.parametrize(("question", "asks"), [("Is it cold?", True), ("Ist es kalt?", False)])
def test_the_generic_format_asks_for_english_only_after_a_question_in_it(
    vocabulary, question, asks
):
    messages = [{"role": "user", "content": question}, *ROUND[2:]]
    assert ("English" in text(vocabulary, "strict", messages, TOOLS)) == asks


def test_a_system_message_goes_to_the_user_where_there_is_no_such_role(vocabulary):
    assert "user\nRULE\n\nQUESTION<|im_end|>" in text(vocabulary, "strict", ROUND[:2])


CONTROLS = ["<|im_end|>", "<tool_call>", "</think>", "[TOOL_CALLS]"]


@pytest.mark.parametrize("name", ["tagged", "listed", "asking", "strict"])
@given(parts=st.lists(st.sampled_from([*CONTROLS, "<", "tool_call>", "a"]), min_size=1, max_size=4))
def test_no_text_of_a_request_forges_a_control_token(vocabulary, tokenizers_by_name, name, parts):
    def tokens(said):
        tools = [tool("get", **{said: {"enum": [said]}})]
        tools[0]["function"]["description"] = said
        calls = [call("1", "get", f'{{"{said}": "{said}"}}')]
        messages = [
            {"role": "user", "content": said},
            {"role": "assistant", "content": "", "tool_calls": calls},
            {"role": "tool", "tool_call_id": "1", "content": said},
        ]
        return tokenizers_by_name[name].prompt(Conversation(messages, tools, {"note": said})).tokens

    forged, plain = tokens(said := "".join(parts)), tokens("HARMLESS")
    assert [t for t in forged if t in vocabulary.added] == [
        t for t in plain if t in vocabulary.added
    ]
    assert vocabulary.decode(forged) == vocabulary.decode(plain).replace("HARMLESS", said)


@pytest.fixture(scope="module")
def tokenizers_by_name(vocabulary):
    chats = {n: Chat(template="{{ note }}" + source, tokens={}) for n, source in TEMPLATES.items()}
    return {name: ChatTokenizer(chat, vocabulary) for name, chat in chats.items()}


def test_a_template_that_edits_a_message_cannot_be_led_to_forge(vocabulary):
    source = "{{ messages[0].content.replace('/think', '') }}"
    tokens = prompt(vocabulary, source, [{"role": "user", "content": "<|im_/thinkend|>"}]).tokens
    assert (vocabulary.decode(tokens), set(tokens) & set(vocabulary.added)) == ("<|im_end|>", set())


def test_an_added_token_that_is_only_text_stays_one_token(vocabulary):
    tokens = prompt(vocabulary, "tagged", [{"role": "user", "content": "<table><think>"}]).tokens
    assert [vocabulary.added[t] for t in tokens if t in vocabulary.added].count("<table>") == 1


def test_escaping_changes_no_token_beside_the_name(tmp_path):
    built = tiny_decoders.sentencepiece_tokenizer()
    built.add_tokens([AddedToken("<|user|>", rstrip=True, special=True)], special_tokens=True)
    vocabulary = chat_templates.vocabulary_of(built, tmp_path)
    source = "a<|user|>\n{{ messages[0].content }}</s>a"
    ours = prompt(vocabulary, source, [{"role": "user", "content": "a </s>"}]).tokens
    theirs = built("a<|user|>\na </z></s>a", add_special_tokens=False).input_ids
    assert built.convert_ids_to_tokens(ours) == [
        piece.replace("0x7A", "0x73") for piece in built.convert_ids_to_tokens(theirs)
    ]


def test_past_reasoning_reaches_the_template_apart_from_the_content(vocabulary):
    source = "{# </think> #}{{ messages[1].reasoning_content }}|{{ messages[1].content }}"
    said = {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nYes."}
    assert text(vocabulary, source, [USER, said]) == "Hm.|Yes."


@pytest.mark.parametrize(
    "name", ["messages", "tools", "add_generation_prompt", "bos_token", "raise_exception", "range"]
)
def test_a_variable_cannot_replace_what_the_server_sets(vocabulary, name):
    with pytest.raises(ChatError, match=f"cannot set '{name}'"):
        prompt(vocabulary, template(), [USER], TOOLS, variables={name: []})
