"""Tools and reasoning in chats, and the tokenizer's routes, on a tiny model."""

import json
import re

import jsonschema
import pytest
import transformers

from attendant.service.client import Client
from tests.chat_templates import TEMPLATES, TOOLS, call, tool

HELLO = [{"role": "user", "content": "Hello"}]
CALLS = [("get", '{"city": "Oslo"}'), ("get_all", '{"days": 7}')]
WRITTEN = "\n".join(
    f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'
    for name, arguments in CALLS
)


def named(name):
    return {"type": "function", "function": {"name": name}}


def chat(sdk, messages=HELLO, **options):
    return sdk.chat.completions.create(model="thinker", messages=messages, **options)


def parts(choice):
    message = choice.message
    calls = [(each.function.name, each.function.arguments) for each in message.tool_calls or ()]
    reasoning = getattr(message, "reasoning_content", None)
    return reasoning, message.content or None, calls, choice.finish_reason


def both_ways(sdk, **options):
    with sdk.chat.completions.stream(model="thinker", messages=HELLO, **options) as stream:
        list(stream)
        streamed = parts(stream.current_completion_snapshot.choices[0])
    assert parts(chat(sdk, **options).choices[0]) == streamed
    return streamed


def test_a_reply_has_reasoning_text_and_calls(sdk, writes):
    writes(f"<think>\nHm.\n</think>\n\nI look.\n{WRITTEN}")
    assert both_ways(sdk, tools=TOOLS) == ("Hm.", "I look.", CALLS, "tool_calls")
    answer = chat(sdk, tools=TOOLS)
    assert answer.usage.completion_tokens_details.reasoning_tokens == len(">\nHm.\n</think>")
    assert len({each.id for each in answer.choices[0].message.tool_calls}) == 2


def test_a_reply_of_only_calls_has_no_content_and_can_be_sent_back(sdk, writes):
    writes(WRITTEN)
    message = chat(sdk, tools=TOOLS).choices[0].message
    assert message.content is None
    results = [{"role": "tool", "tool_call_id": c.id, "content": "ok"} for c in message.tool_calls]
    writes("Fine.")
    for said in (message, message.model_dump()):
        assert chat(sdk, [*HELLO, said, *results]).choices[0].message.content == "Fine."


def test_without_tools_or_with_none_allowed_a_call_is_text(sdk, writes):
    writes(WRITTEN)
    assert both_ways(sdk, tools=TOOLS, tool_choice="none") == (None, WRITTEN, [], "stop")


def test_reasoning_is_split_off_without_tools_and_before_json(sdk, writes):
    writes('<think>Hm.</think>\n{"a": 1}')
    assert both_ways(sdk) == ("Hm.", '{"a": 1}', [], "stop")
    assert both_ways(sdk, response_format={"type": "json_object"})[:2] == ("Hm.", '{"a": 1}')
    assert both_ways(sdk, max_tokens=9) == ("Hm", None, [], "length")


def test_even_a_random_model_makes_forced_calls_that_fit(sdk):
    offered = tool("note", text={"type": "string"}, ids={"type": "array", "minItems": 2})
    options = {"reasoning_effort": "none", "n": 12, "seed": 0, "max_tokens": 70}
    answer = chat(sdk, tools=[offered], tool_choice="required", **options)
    schema = offered["function"]["parameters"]
    for choice in answer.choices:
        (made,) = choice.message.tool_calls
        jsonschema.validate(json.loads(made.function.arguments), schema)
        codes = [warning["code"] for warning in getattr(choice, "warnings", ())]
        assert choice.finish_reason == "length" or not codes
        assert set(codes) <= {"truncated_tool_call"}
    assert any(hasattr(choice, "warnings") for choice in answer.choices)


@pytest.mark.parametrize(
    "choice",
    [
        named("get_all"),
        {
            "type": "allowed_tools",
            "allowed_tools": {"mode": "required", "tools": [named("get_all")]},
        },
    ],
)
def test_tool_choice_picks_the_tool(sdk, choice):
    options = {"parallel_tool_calls": False, "reasoning_effort": "none", "seed": 0}
    _, _, ((name, arguments),), reason = both_ways(sdk, tools=TOOLS, tool_choice=choice, **options)
    assert (name, reason) == ("get_all", "tool_calls")
    assert 1 <= json.loads(arguments)["days"] <= 9


@pytest.mark.parametrize(
    ("choice", "arguments", "code"),
    [
        ("auto", '{"city": "Os', "incomplete_tool_call"),
        ("required", '{"city": "Os"}', "truncated_tool_call"),
    ],
)
def test_a_cut_call_is_closed_only_if_it_was_forced(sdk, writes, choice, arguments, code):
    length = len(writes(WRITTEN.partition("lo")[0])) - 1
    options = {"tools": TOOLS, "tool_choice": choice, "max_tokens": length}
    assert both_ways(sdk, **options) == (None, None, [("get", arguments)], "length")
    assert [each["code"] for each in chat(sdk, **options).choices[0].warnings] == [code]


def test_arguments_that_loop_end_the_reply_unless_it_has_a_limit(sdk, writes, monkeypatch):
    monkeypatch.setattr("attendant.runtime.chat.arguments.LOOP_CHARACTERS", 16)
    monkeypatch.setattr("attendant.runtime.chat.arguments.MAX_LOOP_PERIOD", 4)
    writes(WRITTEN.replace("Oslo", "ab" * 11))
    (choice,) = chat(sdk, tools=TOOLS, tool_choice="required").choices
    assert parts(choice)[2:] == ([("get", f'{{"city": "{"ab" * 8}"}}')], "length")
    assert "repeating itself" in choice.warnings[0]["message"]
    assert chat(sdk, tools=TOOLS, max_tokens=180).choices[0].finish_reason == "tool_calls"


def test_a_schema_that_is_enforced_in_part_is_warned_of_when_its_tool_is_called(sdk, writes):
    offered = [tool("get", city={"type": "string", "format": "town"})]
    writes("Hello")
    assert not hasattr(chat(sdk, tools=offered).choices[0], "warnings")
    writes(WRITTEN.partition("\n<tool_call>")[0])
    (warning,) = chat(sdk, tools=offered).choices[0].warnings
    assert (warning["code"], "town" in warning["message"]) == ("schema_not_enforced", True)


def test_a_tool_without_parameters_gets_none(sdk):
    answer = chat(sdk, tools=[named("now")], tool_choice=named("now"), reasoning_effort="none")
    assert json.loads(answer.choices[0].message.tool_calls[0].function.arguments) == {}


def test_stop_tokens_end_a_reply_but_not_a_call(sdk, writes):
    ids = writes("a{b<|im_start|>c")
    assert both_ways(sdk, extra_body={"stop_token_ids": [ids[1]]})[1:] == ("a", [], "stop")
    assert both_ways(sdk, extra_body={"stop_token_ids": [ids[1]], "min_tokens": 3})[1] == "a{bc"
    assert both_ways(sdk, tools=TOOLS, extra_body={"stop_token_ids": [ids[3]]})[1] == "a{b"
    writes(WRITTEN)
    assert both_ways(sdk, tools=TOOLS, extra_body={"stop_token_ids": [ids[1]]})[2] == CALLS


@pytest.fixture
def client(tools_http):
    with Client() as client:
        client._transport.http, own = tools_http, client._transport.http
        yield client
        client._transport.http = own


def test_our_client_gives_whole_calls_and_their_messages(client, writes):
    writes(f"<think>Hm.</think>{WRITTEN}")
    reply, deltas = client.chat(HELLO, tools=TOOLS), list(client.chat_stream(HELLO, tools=TOOLS))
    assert reply.reasoning == "".join(delta.reasoning for delta in deltas) == "Hm."
    for calls in (reply.tool_calls, [each for delta in deltas for each in delta.tool_calls]):
        assert [(c.name, c.arguments) for c in calls] == [(n, json.loads(a)) for n, a in CALLS]
    messages = [*HELLO, reply.message, *(each.result({"é": 1}) for each in reply.tool_calls)]
    shown = client.detokenize(client.tokenize(messages).tokens)
    assert f'{WRITTEN}<|im_end|><|im_start|>tool\n{{"é": 1}}' in shown


def test_tokenize_gives_the_tokens_of_transformers_and_of_the_usage(client, llama):
    original = transformers.AutoTokenizer.from_pretrained(llama)
    found = client.tokenize(text := "the é<|im_end|>" * 200)
    assert (found.tokens, found.token_strs) == (original(text).input_ids, original.tokenize(text))
    assert (found.count, found.max_model_len) == (len(found.tokens), 640)
    assert (client.detokenize(found.tokens), client.tokenize("").tokens) == (text, [])
    options = {"tools": TOOLS, "chat_template_kwargs": {"enable_thinking": False}}
    for adds in (False, True):
        found = client.tokenize(HELLO, add_generation_prompt=adds, **options)
        assert found.tokens == original.apply_chat_template(
            HELLO, TOOLS, None, TEMPLATES["tagged"], adds, enable_thinking=False, return_dict=False
        )
    assert client.chat(HELLO, max_tokens=1, **options).usage.prompt_tokens == found.count


@pytest.mark.parametrize(
    ("body", "param", "message"),
    [
        ({"tools": [{"type": "custom", "custom": {}}]}, "tools", "'custom' is not supported"),
        ({"tools": [named("a"), named("a")]}, "tools", "two tools have the name 'a'"),
        ({"tools": [named('a"b')]}, "tools[0].function.name", "pattern"),
        ({"tools": [tool("a", b={"title": "\ud800"})]}, "tools[0].function.parameters", "half"),
        ({"tools": TOOLS, "tool_choice": named("got")}, "tool_choice", "'got'.*'get', 'get_all'"),
        ({"tools": TOOLS, "tool_choice": "any"}, "tool_choice", "'required' or an object"),
        ({"tools": TOOLS, "tool_choice": {"type": "function"}}, "tool_choice", "go together"),
        ({"tools": TOOLS, "beam_size": 2}, "tools", "together with beam_size"),
        ({"tools": TOOLS, "ignore_eos": True}, "ignore_eos", "together with tools"),
        ({"messages": [{"role": "tool", "content": ""}]}, "messages[0]", "tool_call_id"),
        ({"messages": [{"role": "tool", "content": "", "tool_call_id": "7"}]}, "messages", "'7'"),
        (
            {"messages": [{**HELLO[0], "tool_calls": [call("1", "a", "{}")]}]},
            "messages[0]",
            "only an assistant",
        ),
        ({"chat_template_kwargs": {"messages": []}}, "chat_template_kwargs", "'messages'"),
        ({"stop_token_ids": [272]}, "stop_token_ids", "0 to 271"),
        ({"model": "plain", "reasoning_effort": "low"}, "reasoning_effort", "does not reason"),
    ],
)
def test_a_refusal_names_its_field(tools_http, body, param, message):
    content = json.dumps({"messages": HELLO} | body)
    response = tools_http.post("/v1/chat/completions", content=content)
    error = response.json()["error"]
    assert (response.status_code, error["param"]) == (400, param)
    assert re.search(message, error["message"])


@pytest.mark.parametrize(
    ("route", "body", "status", "message"),
    [
        ("/tokenize", {}, 400, "either prompt or messages"),
        ("/tokenize", {"prompt": "a", "messages": HELLO}, 400, "either prompt or messages"),
        ("/tokenize", {"prompt": "a", "tools": TOOLS}, 400, "go with messages"),
        ("/tokenize", {"prompt": "a", "model": "gpt"}, 404, "thinker, plain"),
        ("/detokenize", {"tokens": [-1]}, 400, "token id -1"),
    ],
)
def test_the_tokenizers_routes_refuse_clearly(tools_http, route, body, status, message):
    response = tools_http.post(route, json=body)
    assert (response.status_code, message in response.text) == (status, True)
