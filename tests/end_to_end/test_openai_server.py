"""SmolLM2 behind a real `attendant serve`, through the official client."""

import json
import math
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import httpx
import jsonschema
import openai
import pydantic
import pytest
from pydantic_core import from_json

from loadtests.server import ATTENDANT
from tests.schemas import SCHEMAS

MODEL = "smollm2-135m-instruct"
STORY = "The keeper climbed the stairs, lit the lamp, and wrote down the ships that passed. "


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as client:
        yield client


def ask(client, content, **options):
    messages = [{"role": "user", "content": content}]
    return client.chat.completions.create(model=MODEL, messages=messages, **options)


def held_to(schema):
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}


def streamed(chunks):
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


def test_it_answers_and_ends_by_itself(client):
    parts = [{"type": "text", "text": "What is the capital of France?"}]
    (choice,) = ask(client, parts, temperature=0, stop=None, seed=None, n=None).choices
    assert "Paris" in choice.message.content
    assert choice.finish_reason == "stop"


def test_max_completion_tokens_cuts_a_reply(client):
    answer = ask(client, "Tell me a long story.", temperature=0, max_completion_tokens=3)
    assert (answer.usage.completion_tokens, answer.choices[0].finish_reason) == (3, "length")


def test_a_fox_cut_at_every_token_is_whole_or_absent(client):
    options = {"temperature": 0, "response_format": held_to({"const": "a 🦊"})}
    texts = []
    for count in range(1, ask(client, "Hi", **options).usage.completion_tokens + 1):
        texts.append(ask(client, "Hi", max_tokens=count, **options).choices[0].message.content)
        assert streamed(ask(client, "Hi", max_tokens=count, stream=True, **options)) == texts[-1]
    assert len(set(texts)) < len(texts)
    assert texts[-1] == '"a 🦊"'
    assert all(texts[-1].startswith(text) for text in texts)


def test_a_stop_string_is_left_out_streamed_or_not(client):
    question, options = "What is the capital of France?", {"stop": "ance is", "temperature": 0}
    assert ask(client, question, **options).choices[0].message.content == "The capital of Fr"
    assert streamed(ask(client, question, stream=True, **options)) == "The capital of Fr"


def test_a_stop_string_does_not_cut_json(client):
    options = {"stop": "END", "response_format": held_to({"const": "ok END!"})}
    assert ask(client, "Hi", **options).choices[0].message.content == '"ok END!"'


@pytest.mark.parametrize("options", [{"temperature": 0}, {"seed": 7}])
def test_hi_gets_the_same_alone_and_beside_a_long_prompt(client, options):
    def first_choice(prompt):
        answer = client.completions.create(model=MODEL, prompt=prompt, logprobs=1, **options)
        return answer.choices[0]

    assert first_choice(["Hi", STORY * 12]) == first_choice("Hi")


def test_a_repeated_prefix_is_reported_and_changes_nothing(client):
    first, second = (ask(client, f"Sum up: {STORY * 20}", seed=1, max_tokens=12) for _ in range(2))
    cached = [answer.usage.prompt_tokens_details.cached_tokens for answer in (first, second)]
    assert cached == [0, (first.usage.prompt_tokens - 1) // 64 * 64]
    assert first.choices == second.choices


def test_a_prompt_past_the_context_gets_both_numbers(client):
    with pytest.raises(openai.BadRequestError, match=r"9000 tokens.*8192 tokens") as refusal:
        client.completions.create(model=MODEL, prompt=[100] * 9000)
    assert refusal.value.code == "context_length_exceeded"


def test_a_character_that_the_vocabulary_lacks_is_warned_of(client):
    (choice,) = ask(client, "é 🦊 a\x04b", max_tokens=1).choices
    assert [warning["message"] for warning in choice.warnings] == ["the model cannot read '\\x04'"]


def test_the_client_parses_a_reply_into_its_model(client):
    class City(pydantic.BaseModel):
        name: str = pydantic.Field(max_length=20)
        size: Literal["small", "large"]

    messages = [{"role": "user", "content": "Name the capital of France, in JSON."}]
    answer = client.chat.completions.parse(
        model=MODEL, messages=messages, response_format=City, temperature=0
    )
    assert answer.choices[0].message.parsed.name == "Paris"


def test_a_json_object_is_one(client):
    options = {"response_format": {"type": "json_object"}, "temperature": 0, "max_tokens": 100}
    (choice,) = ask(client, "Give the name and age of Ann, who is 31, in JSON.", **options).choices
    # How long the model goes on depends on the processor's int8 arithmetic.
    is_cut = choice.finish_reason == "length"
    assert "Ann" in from_json(choice.message.content, allow_partial=is_cut).values()


@pytest.mark.thorough
def test_a_hundred_sampled_replies_keep_to_ten_schemas(client):
    def finished(subject):
        schema = SCHEMAS[subject]
        options = {"n": 10, "seed": 0, "max_tokens": 256, "response_format": held_to(schema)}
        choices = ask(client, f"Describe {subject} in JSON.", **options).choices
        texts = [choice.message.content for choice in choices if choice.finish_reason == "stop"]
        for text in texts:
            jsonschema.validate(json.loads(text), schema, format_checker=jsonschema.FormatChecker())
        return len(texts)

    with ThreadPoolExecutor(3) as pool:
        count = sum(pool.map(finished, SCHEMAS))
    print(f"{count} of 100 finish")
    assert count >= 90


def test_open_ended_chats_run_together_and_leave_with_their_clients(server, client):
    def rows():
        metrics = httpx.get(f"{server.url}/metrics").text
        return float(metrics.split(f'attendant_running_rows{{model="{MODEL}"}}')[1].split()[0])

    streams = [ask(client, "Hi", stream=True, extra_body={"ignore_eos": True}) for _ in range(12)]
    assert rows() == 12
    for stream in streams:
        stream.close()
    give_up = time.monotonic() + 10
    while rows() and time.monotonic() < give_up:
        time.sleep(0.05)
    assert rows() == 0


def test_eval_gives_the_perplexity_of_a_file(server, client, tmp_path):
    (tmp_path / "text").write_text(f"{STORY}\r\n\r\nThen he slept.\r\n", encoding="utf-16")
    command = [ATTENDANT, "eval", "perplexity", tmp_path / "text", "--url", server.url, "--json"]
    scores = json.loads(subprocess.check_output(command))
    prompt = f"{STORY.strip()}\nThen he slept."
    (choice,) = client.completions.create(
        model=MODEL, prompt=prompt, max_tokens=0, echo=True, logprobs=0
    ).choices
    log_probs = choice.logprobs.token_logprobs[1:]
    expected = 2.718281828 ** (-sum(log_probs) / len(log_probs))
    assert scores == {
        "model": MODEL,
        "tokens": len(log_probs),
        "perplexity": pytest.approx(expected),
    }


def test_embeddings_come_whole_and_tell_like_from_unlike(client):
    texts = ["A cat sleeps on the sofa.", "A kitten naps on the couch.", "Taxes are due in May."]
    options = {"model": "all-minilm-l6-v2", "input": texts}
    cat, kitten, taxes = vectors = [e.embedding for e in client.embeddings.create(**options).data]
    floats = client.embeddings.create(**options, encoding_format="float").data
    assert vectors == [each.embedding for each in floats]
    assert len(cat) == 384
    assert math.dist(cat, kitten) < 1 < 1.3 < math.dist(cat, taxes)
