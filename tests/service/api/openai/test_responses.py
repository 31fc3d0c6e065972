"""`/v1/responses` on a tiny model. The official client checks each answer against its own types."""

import json
import re
from itertools import groupby

import openai
import pytest
from pydantic import BaseModel

from attendant.runtime.engine.sampler import Sampler
from attendant.service.tasks.generation.prompts import PromptTokenizer
from tests.chat_templates import TOOLS, call

FLAT = [{"type": "function", **tool["function"]} for tool in TOOLS]
CALL = '<tool_call>\n{"name": "get", "arguments": {"city": "Oslo"}}\n</tool_call>'


def without_ids(response):
    return [item.model_dump(exclude={"id", "call_id"}) for item in response.output]


def test_a_stream_has_openais_events_and_ends_with_the_whole_response(sdk, writes):
    ids = writes(f"<think>Hm.</think>I look.{CALL}")
    events = list(sdk.responses.create(input="Hello", tools=FLAT, stream=True))
    assert [kind.removeprefix("response.") for kind, _ in groupby(e.type for e in events)] == [
        *("created", "in_progress"),
        *("output_item.added", "content_part.added", "reasoning_text.delta"),
        *("reasoning_text.done", "content_part.done", "output_item.done"),
        *("output_item.added", "content_part.added", "output_text.delta"),
        *("output_text.done", "content_part.done", "output_item.done"),
        *("output_item.added", "function_call_arguments.delta"),
        *("function_call_arguments.done", "output_item.done"),
        "completed",
    ]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert (events[0].response.output, events[2].item.content, events[3].part.text) == ([], [], "")
    whole, final = sdk.responses.create(input="Hello", tools=FLAT), events[-1].response
    assert without_ids(whole) == without_ids(final)
    deltas = [
        "".join(e.delta for e in events if e.type.endswith("delta") and e.item_id == item.id)
        for item in final.output
    ]
    assert deltas == ["Hm.", "I look.", '{"city": "Oslo"}']
    assert [whole.output[0].content[0].text, whole.output_text, whole.output[2].arguments] == deltas
    assert (whole.status, whole.usage.output_tokens, whole.tools[1].name) == (
        "completed",
        len(ids),
        "get_all",
    )


def test_events_are_named_and_no_done_follows(tools_http, writes):
    writes("")
    text = tools_http.post("/v1/responses", json={"input": "a", "stream": True}).text
    events = [re.fullmatch("event: (.*)\ndata: (.*)", each) for each in text.strip().split("\n\n")]
    assert all(event[1] == json.loads(event[2])["type"] for event in events)
    assert json.loads(events[-1][2])["response"]["output"][0]["content"][0]["text"] == ""


def test_output_items_sent_back_make_the_conversation_of_a_chat(sdk, writes, monkeypatch):
    writes(f"<think>Hm.</think>I look.{CALL}{CALL}")
    output = sdk.responses.create(input="Hello", tools=FLAT).output
    ids, seen, encode = [item.call_id for item in output[2:]], [], PromptTokenizer.encode_chat
    monkeypatch.setattr(
        PromptTokenizer, "encode_chat", lambda *given: seen.append(given[1]) or encode(*given)
    )
    user = {"role": "user", "content": [{"type": "input_text", "text": "Hello"}]}
    results = [{"type": "function_call_output", "call_id": i, "output": "Snow"} for i in ids]
    items = [{"role": "developer", "content": "B"}, user, *output, *results]
    sdk.responses.create(instructions="A", input=items, max_output_tokens=1)
    said = {"role": "assistant", "content": "I look.", "reasoning_content": "Hm."}
    messages = [
        {"role": "system", "content": "A\nB"},
        {"role": "user", "content": "Hello"},
        said | {"tool_calls": [call(i, "get", '{"city": "Oslo"}') for i in ids]},
        *({"role": "tool", "tool_call_id": i, "content": "Snow"} for i in ids),
    ]
    sdk.chat.completions.create(model="thinker", messages=messages, max_tokens=1)
    assert seen[0] == seen[1]


def test_structured_output_and_forced_calls_hold_a_random_model(sdk):
    class Verdict(BaseModel):
        is_a_river: bool

    options = {"input": "a", "reasoning": {"effort": "none"}, "extra_body": {"seed": 0}}
    with sdk.responses.stream(model="thinker", text_format=Verdict, **options) as stream:
        assert isinstance(stream.get_final_response().output_parsed, Verdict)
    choice = {"type": "function", "name": "get_all"}
    (made,) = sdk.responses.create(tools=FLAT, tool_choice=choice, **options).output
    assert (made.name, list(json.loads(made.arguments))) == ("get_all", ["days"])


def test_a_reply_that_reaches_its_limit_is_incomplete(sdk, writes):
    writes("abcdef")
    *_, last = sdk.responses.create(input="a", max_output_tokens=3, stream=True)
    assert (last.type, last.response.output_text) == ("response.incomplete", "abc")
    assert last.response.incomplete_details.reason == "max_output_tokens"
    assert last.response.output[0].status == "incomplete"


def test_a_failure_in_a_stream_is_an_error_event(sdk, tools_http, writes, monkeypatch):
    ids = writes("ab")[:-1]
    monkeypatch.setattr(Sampler, "_choose", lambda self, prediction: ids[self._length])
    text = tools_http.post("/v1/responses", json={"input": "a", "stream": True}).text
    assert re.findall("event: (.*)", text)[-2:] == ["error", "response.failed"]
    with pytest.raises(openai.APIError):
        list(sdk.responses.create(input="a", stream=True))


def schema_format(schema):
    return {"text": {"format": {"type": "json_schema", "name": "a", "schema": schema}}}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("body", "param", "message"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id", "whole conversation in input"),
        ({"store": True}, "store", "stores no responses"),
        ({"input": [{"type": "item_reference", "id": "1"}]}, "input", "stores no responses"),
        ({"tools": [{"type": "web_search"}]}, "tools", "'web_search'.*runs no tools"),
        ({"tool_choice": {"type": "web_search"}}, "tool_choice", "names a function"),
        ({"tool_choice": {"type": "function"}}, "tool_choice.name", "required"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "input", "image"),
        ({"input": [{"content": "a"}]}, "input[0]", "role is required"),
        (
            {"input": [{"type": "function_call_output", "call_id": "7", "output": ""}]},
            "input",
            "'7'",
        ),
        ({"input": "a" * 700}, "input", "shorten the input"),
        ({"max_output_tokens": 700}, "input", "lower max_output_tokens"),
        ({"truncation": "auto"}, "truncation", "not supported"),
        (schema_format({"type": "sock"}), "text.format", "text.format cannot be.*sock"),
    ],
)
def test_a_refusal_names_its_field(tools_http, body, param, message, stream):
    response = tools_http.post("/v1/responses", json={"input": "a", "stream": stream} | body)
    error = response.json()["error"]
    assert (response.status_code, error["param"]) == (400, param)
    assert re.search(message, error["message"])
