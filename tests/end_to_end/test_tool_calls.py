"""Tool round trips of OpenAI's client, LangChain and the Agents SDK, against a real server.

The default model is too small to choose a tool, so the first call is forced.
"""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import jsonschema
import openai
import pytest

from tests.chat_templates import tool

MODEL = "smollm2-135m-instruct"
QUESTION = "What is 1200 plus 34?"
USER = {"role": "user", "content": QUESTION}
ADD = tool("add", a={"type": "integer"}, b={"type": "integer"})
SLOW = pytest.mark.thorough


@pytest.fixture
def options(server, monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING_V2", "false")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    return {"base_url": f"{server.url}/v1", "api_key": "none", "max_retries": 0}


def each_way(quick):
    """Both APIs, streamed and not. All but one are thorough."""
    ways = product((False, True), repeat=2)
    cases = [pytest.param(*way, marks=() if way == quick else SLOW) for way in ways]
    return pytest.mark.parametrize(("responses", "streamed"), cases)


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@pytest.mark.parametrize("streamed", [pytest.param(False, marks=SLOW), True])
def test_openais_chat(options, streamed):
    chats = openai.OpenAI(**options).chat.completions

    def reply(messages, **more):
        body = {"model": MODEL, "messages": messages, "tools": [ADD], "temperature": 0, **more}
        if not streamed:
            return chats.create(**body).choices[0]
        with chats.stream(**body) as stream:
            return stream.get_final_completion().choices[0]

    first = reply([USER], tool_choice="required")
    (call,) = first.message.tool_calls
    total = str(add(**json.loads(call.function.arguments)))
    second = reply(
        [USER, first.message, {"role": "tool", "tool_call_id": call.id, "content": total}]
    )
    assert (first.finish_reason, second.finish_reason) == ("tool_calls", "stop")
    assert "1234" in second.message.content


@SLOW
@pytest.mark.parametrize("streamed", [False, True])
def test_openais_responses(options, streamed):
    responses, tools = openai.OpenAI(**options).responses, [{"type": "function", **ADD["function"]}]

    def reply(items, **more):
        body = {"model": MODEL, "input": items, "tools": tools, "temperature": 0, **more}
        if not streamed:
            return responses.create(**body)
        with responses.stream(**body) as stream:
            return stream.get_final_response()

    (call,) = reply([USER], tool_choice="required").output
    total = str(add(**json.loads(call.arguments)))
    output = {"type": "function_call_output", "call_id": call.call_id, "output": total}
    assert "1234" in reply([USER, call, output]).output_text


@each_way(quick=(False, False))
def test_langchain(options, responses, streamed):
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    chat = ChatOpenAI(model=MODEL, temperature=0, use_responses_api=responses, **options)

    def reply(messages, **more):
        bound = chat.bind_tools([add], **more)
        if not streamed:
            return bound.invoke(messages)
        first, *rest = bound.stream(messages)
        return sum(rest, first)

    called = reply([USER], tool_choice="any")
    assert "1234" in reply([USER, called, tool(add).invoke(called.tool_calls[0])]).text


@each_way(quick=(True, True))
def test_the_agents_sdk(options, responses, streamed):
    import agents

    agents.set_tracing_disabled(True)

    async def run():
        async with openai.AsyncOpenAI(**options) as client:
            kind = agents.OpenAIResponsesModel if responses else agents.OpenAIChatCompletionsModel
            agent = agents.Agent(
                name="Adder",
                instructions="Be brief.",
                model=kind(MODEL, client),
                tools=[agents.function_tool(add)],
                model_settings=agents.ModelSettings(temperature=0, tool_choice="required"),
            )
            if not streamed:
                return await agents.Runner.run(agent, QUESTION, max_turns=2)
            result = agents.Runner.run_streamed(agent, QUESTION, max_turns=2)
            assert [event async for event in result.stream_events()]
            return result

    result = asyncio.run(run())
    assert [item.output for item in result.new_items if item.type == "tool_call_output_item"] == [
        1234
    ]
    assert "1234" in result.final_output


@SLOW
def test_a_hundred_forced_calls_all_fit_their_schemas(options):
    text = {"type": "string"}
    tools = [
        tool("get_weather", city=text, unit={"enum": ["C", "F"]}),
        tool("send_email", to=text, body=text),
        tool("tag", tags={"type": "array", "items": text}, score={"type": "number"}),
        tool("total", numbers={"type": "array", "items": {"type": "integer"}}),
    ]
    questions = [
        "Is it cold in Oslo?",
        "Tell Anna I am late.",
        "Tag: otters eat fish.",
        QUESTION,
        "Hi",
    ]
    chats = openai.OpenAI(**options).chat.completions

    def finish(number):
        (choice,) = chats.create(
            model=MODEL,
            messages=[{"role": "user", "content": questions[number % 5]}],
            tools=[offered := tools[number % 4]],
            tool_choice="required",
            temperature=0 if number < 20 else 1,
            seed=number,
            max_tokens=128,
        ).choices
        assert choice.message.tool_calls
        for call in choice.message.tool_calls:
            arguments = json.loads(call.function.arguments)
            jsonschema.validate(arguments, offered["function"]["parameters"])
        return choice.finish_reason

    with ThreadPoolExecutor(12) as pool:
        ended = list(pool.map(finish, range(100))).count("tool_calls")
    print(f"The model ended {ended} of 100 calls itself.")
    assert ended >= 70
