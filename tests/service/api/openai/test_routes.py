"""The generation routes on tiny random models, through the official client."""

import json
import re

import jsonschema
import openai
import pytest
import torch
import transformers
from fastapi.testclient import TestClient

from attendant.export.pipeline import export_bundle
from attendant.runtime.engine.sampler import Sampler
from attendant.runtime.vocabulary import Vocabulary
from attendant.service.api.app import make_api
from attendant.service.api.state import make_services
from attendant.service.config.sources import validate_config
from attendant.service.serve.bundles import ensure_bundles
from tests import tiny, tiny_decoders
from tests.graph_samples import ThreadWorkers
from tests.tiny_decoders import CONTEXT, END, random_prompt

HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def bundles(llama_int8, llama_fp32, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundles")
    pieces = tiny_decoders.sentencepiece_tokenizer()
    checkpoints = {
        "t5": tiny.save_checkpoint(
            folder / "a", task_specific_params=None, tie_word_embeddings=False
        ),
        "pieces": tiny_decoders.save_checkpoint(folder / "b", tokenizer=pieces, template=None),
    }
    t5, pieces = (
        export_bundle(str(source), folder / name, precision="fp32").bundle
        for name, source in checkpoints.items()
    )
    return {"t5": t5, "pieces": pieces, "chat": llama_int8, "exact": llama_fp32}


@pytest.fixture(scope="module")
def http(bundles):
    models = {name: {"source": str(bundle.folder)} for name, bundle in bundles.items()}
    config = validate_config({"models": models})
    services = make_services(config, ensure_bundles(config), ThreadWorkers())
    with TestClient(make_api(services), "http://localhost") as http:
        yield http
    services.registry.close()


@pytest.fixture(scope="module")
def client(http):
    return openai.OpenAI(
        base_url=f"{http.base_url}/v1",
        api_key="none",
        http_client=http,
    )


@pytest.fixture
def script(monkeypatch, bundles):
    """Make a model write a given text, and then end."""

    def write(text, model="chat"):
        ids = [*Vocabulary(bundles[model]).encode(text, marks=False), END]
        monkeypatch.setattr(Sampler, "_choose", lambda self, prediction: ids[self._length])
        return ids

    return write


def chat(client, messages=HELLO, **options):
    return client.chat.completions.create(model="chat", messages=messages, **options)


def complete(client, prompt="the", model="chat", **options):
    return client.completions.create(model=model, prompt=prompt, **options)


def each_way(client, **options):
    """The text and the finish, which both routes have to agree on, streamed or not."""
    (whole,), (reply,) = complete(client, **options).choices, chat(client, **options).choices
    parts = [chunk.choices[0] for chunk in complete(client, stream=True, **options)]
    deltas = [chunk.choices[0] for chunk in chat(client, stream=True, **options)]
    (result,) = {
        (whole.text, whole.finish_reason),
        (reply.message.content, reply.finish_reason),
        ("".join(part.text for part in parts), parts[-1].finish_reason),
        ("".join(each.delta.content or "" for each in deltas), deltas[-1].finish_reason),
    }
    return result


def test_a_character_of_several_tokens_is_never_broken(client, script):
    assert len(script("a🦊🦊")) == 10
    texts = [each_way(client, max_tokens=count)[0] for count in range(1, 11)]
    assert texts == ["a"] * 4 + ["a🦊"] * 4 + ["a🦊🦊"] * 2


def test_a_completion_finishes_a_character_that_its_prompt_began(client, script, monkeypatch):
    fox = script("🦊")
    monkeypatch.setattr(Sampler, "_choose", lambda self, prediction: fox[2 + self._length])
    assert complete(client, fox[:2]).choices[0].text == "🦊"


def test_stop_strings(client, script):
    script("ok END! ok END!")
    assert each_way(client, stop="END") == ("ok ", "stop")
    assert each_way(client, stop=["!", "END"], max_tokens=2) == ("ok EN", "length")
    assert each_way(client, stop="END", extra_body={"min_tokens": 4}) == ("ok END! ok ", "stop")
    assert each_way(client, stop=[""]) == ("ok END! ok END!", "stop")
    assert complete(client, stop="END").usage.completion_tokens == 3


def test_a_first_space_is_kept_only_where_a_text_goes_on(client, script):
    script("a a", model="pieces")
    assert complete(client, "the", "pieces").choices[0].text == " a a"
    assert complete(client, "", "pieces").choices[0].text == "a a"
    (echoed,) = complete(client, "a é", "pieces", echo=True, logprobs=0).choices
    assert echoed.text == "a é a a"
    assert echoed.logprobs.tokens[:3] == ["<s>", " a", " "]
    assert echoed.logprobs.text_offset == [0, 0, 1, 2, 2, 3, 5]


def test_a_chat_is_what_transformers_writes(client, llama, llama_reference):
    tokenizer = transformers.AutoTokenizer.from_pretrained(llama)
    messages = [{"role": "system", "content": "Be\nbrief"}, *HELLO]
    inputs = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    )
    length = inputs.input_ids.shape[1]
    expected = llama_reference.generate(**inputs, max_new_tokens=12, repetition_penalty=1.5)[
        0, length:
    ]
    parts = [{"type": "text", "text": text} for text in ("Be", "brief")]
    answer = client.chat.completions.create(
        model="exact",
        messages=[{"role": "developer", "content": parts}, *HELLO],
        temperature=0,
        max_completion_tokens=12,
        logprobs=True,
        top_logprobs=3,
        extra_body={"repetition_penalty": 1.5},
    )
    (choice,), texts = answer.choices, [tokenizer.decode(token) for token in expected]
    scores = choice.logprobs.content
    assert [bytes(each.bytes).decode(errors="replace") for each in scores] == texts
    assert {len(each.top_logprobs) for each in scores} == {3}
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (length, 12)
    assert choice.finish_reason == "length"


def test_echo_scores_prompts_of_ids_without_writing(client, llama_reference):
    prompts = [random_prompt(70), random_prompt(1)]
    long, short = complete(client, prompts, "exact", echo=True, logprobs=1, max_tokens=0).choices
    tokens = torch.tensor(prompts[:1])
    first, *scores = long.logprobs.token_logprobs
    loss = llama_reference(tokens, labels=tokens).loss.item()
    assert (first, -sum(scores) / 69) == (None, pytest.approx(loss, abs=1e-4))
    assert short.logprobs.token_logprobs == short.logprobs.top_logprobs == [None]


def test_an_encoder_decoder_answers_completions(client, bundles):
    source = bundles["t5"].manifest.source
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    inputs = tokenizer("the a is", return_tensors="pt")
    expected = tiny.load_reference(source).generate(**inputs, max_new_tokens=16)[0]
    (choice,) = complete(client, "the a is", "t5", temperature=0).choices
    assert choice.text == tokenizer.decode(expected, skip_special_tokens=True)
    (choice,) = complete(client, "the {", "t5", temperature=0).choices
    assert {"code": "unknown_characters", "message": "the model cannot read '{'"} in choice.warnings


def test_a_character_that_a_model_cannot_write_is_warned_of(client):
    (choice,) = complete(client, "the", "t5", logit_bias={"2": 100}).choices
    assert [warning["code"] for warning in choice.warnings] == ["unknown_characters"]


def test_seeded_choices_differ_from_each_other_and_are_reproducible(client):
    def texts(prompt, **options):
        return [choice.text for choice in complete(client, prompt, **options).choices]

    both = texts(["the", "ok"], n=3, seed=-5)
    assert len(set(both)) == 6
    assert texts("ok", n=3, best_of=3, seed=-5) == both[3:]
    assert texts("the", seed=6) != both[:1]
    assert texts("the") != texts("the")


def test_a_stream_of_several_choices_ends_with_their_usage(client):
    options = {"n": 2, "seed": 1, "max_tokens": 20, "logprobs": True}
    messages = [{"role": "user", "content": "Streams " * 20}]
    whole = chat(client, messages, **options)
    with client.chat.completions.stream(
        model="chat", messages=messages, stream_options={"include_usage": True}, **options
    ) as stream:
        chunks = [event.chunk for event in stream if event.type == "chunk"]
        joined = stream.current_completion_snapshot
    for ours, theirs in zip(whole.choices, joined.choices, strict=True):
        assert (ours.message.content, ours.logprobs) == (theirs.message.content, theirs.logprobs)
    assert [chunk.usage is None for chunk in chunks[-2:]] == [True, False]
    assert (chunks[-1].choices, chunks[-1].usage.total_tokens) == ([], whole.usage.total_tokens)
    cached = [each.usage.prompt_tokens_details.cached_tokens for each in (whole, chunks[-1])]
    assert cached == [0, 128]


def test_a_reply_can_be_sent_back_as_a_message(client):
    message = chat(client, max_tokens=3).choices[0].message
    for reply in (message, message.model_dump()):
        assert chat(client, [*HELLO, reply, *HELLO], max_tokens=1).usage.prompt_tokens > 40


def test_without_a_limit_a_chat_may_fill_the_context(client):
    answer = chat(client, extra_body={"ignore_eos": True})
    assert (answer.usage.total_tokens, answer.choices[0].finish_reason) == (CONTEXT, "length")


def test_beams_give_the_n_best(client):
    choices = complete(client, ["the", "ok"], n=2, extra_body={"beam_size": 3}).choices
    alone = complete(client, "ok", extra_body={"beam_size": 3}).choices
    assert [choice.index for choice in choices] == [0, 1, 2, 3]
    assert choices[3].text != choices[2].text == alone[0].text


@pytest.mark.parametrize("model", ["chat", "pieces"])
def test_even_a_random_model_keeps_to_a_schema(client, model):
    item = {"anyOf": [{"type": "string", "maxLength": 3}, {"enum": ["é🦊", 4, None]}]}
    schema = {
        "type": "object",
        "properties": {"a b": {"type": "array", "items": item, "minItems": 1, "maxItems": 3}},
        "required": ["a b"],
        "additionalProperties": False,
        "x-guidance": {"lenient": True},
    }
    format = {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}
    answer = complete(
        client, "a", model, n=20, seed=0, max_tokens=400, extra_body={"response_format": format}
    )
    for choice in answer.choices:
        assert choice.finish_reason == "stop"
        jsonschema.validate(json.loads(choice.text), schema)


def test_a_bound_that_no_double_holds_is_kept_to(client):
    schema = {"type": "integer", "minimum": 10**18 + 1, "maximum": 10**18 + 999}
    answer = complete(client, n=30, seed=0, max_tokens=30, extra_body=schema_format(schema))
    assert all(10**18 < int(choice.text) < 10**18 + 1000 for choice in answer.choices)


def test_a_beam_search_in_a_chat_is_bounded_by_default(client):
    assert chat(client, extra_body={"beam_size": 2}).usage.completion_tokens <= 256


def test_models_say_what_they_can_do_and_a_decoder_is_the_default(client, http):
    tasks = {model.id: model.tasks for model in client.models.list()}
    assert (tasks["t5"], tasks["chat"]) == (["completion"], ["completion", "chat"])
    assert http.post("/v1/completions", json={"prompt": "a"}).json()["model"] == "pieces"
    body = {"messages": HELLO, "max_tokens": 1}
    assert http.post("/v1/chat/completions", json=body).json()["model"] == "chat"


def test_nulls_and_fields_that_change_nothing_are_accepted(client, http):
    names = openai.types.chat.completion_create_params.CompletionCreateParamsBase.__annotations__
    nulls = dict.fromkeys(names) | {"messages": HELLO, "max_tokens": 2.0, "temperature": 0}
    plain = http.post("/v1/chat/completions", json=nulls).json()["choices"][0]["message"]["content"]
    idle = {"user": "u", "tools": [], "tool_choice": "none", "store": False, "metadata": {"a": "b"}}
    assert chat(client, max_tokens=2, temperature=0, **idle).choices[0].message.content == plain
    names = openai.types.completion_create_params.CompletionCreateParamsBase.__annotations__
    assert http.post("/v1/completions", json=dict.fromkeys(names) | {"prompt": ""}).is_success


def test_an_assistant_without_content_and_unknown_nulls_are_accepted(http):
    def answer(said, **more):
        body = {"messages": [*HELLO, {"role": "assistant", **said}, *HELLO], "temperature": 0}
        answer = http.post("/v1/chat/completions", json=body | {"max_tokens": 4, **more}).json()
        return answer["choices"], answer["usage"]["prompt_tokens"]

    nulls = {"content": None, "tool_calls": None, "reasoning_content": None}
    assert answer(nulls, extra_headers=None) == answer({}) == answer({"content": ""})


def test_a_stop_string_does_not_cut_json(client):
    format = schema_format({"const": {"a": "b, c"}})
    (choice,) = complete(client, stop=[",", "}"], max_tokens=99, extra_body=format).choices
    assert (json.loads(choice.text), choice.finish_reason) == ({"a": "b, c"}, "stop")


def schema_format(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


def user_says(content, **fields):
    return {"messages": [{"role": "user", "content": content, **fields}]}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("body", "param", "message"),
    [
        ({"prompt": "a", "suffix": "b"}, "suffix", "not supported"),
        ({"prompt": "a", "best_of": 3}, "best_of", "not supported"),
        ({"prompt": "a", "temprature": 0}, "temprature", "did you mean 'temperature'"),
        (
            {"prompt": [5] * 700},
            "prompt",
            "has 700 tokens.*context is 640 tokens; shorten the prompt$",
        ),
        ({"prompt": [5] * 600, "max_tokens": 41}, "prompt", "600.*max_tokens is 41.*640.*to 40"),
        ({"prompt": [5] * 50_000}, "prompt", "has 50000 tokens"),
        ({"prompt": "a " * 600, "model": "t5"}, "prompt", "context is 512"),
        ({"prompt": [3, 272]}, "prompt", "272; the model's ids are 0 to 271"),
        ({"prompt": [[-1]]}, "prompt", "token id -1"),
        ({"prompt": ["a", 1]}, "prompt", "should be a string or a list of token ids"),
        ({"prompt": [True]}, "prompt", "should be a string or a list of token ids"),
        ({"prompt": []}, "prompt", "empty"),
        ({"prompt": "\ud800"}, "prompt", "half of a character"),
        ({"prompt": "a", "stop": ["\ud800"]}, "stop", "half of a character"),
        ({"prompt": "a", "stop": ["b"] * 33}, "stop", "at most 32"),
        ({"prompt": "a", "logit_bias": {"the": 1}}, "logit_bias", "'the' is not a token id"),
        ({"prompt": "a", "logit_bias": {"272": 1}}, "logit_bias", "0 to 271"),
        ({"prompt": "a", "min_tokens": 5, "max_tokens": 4}, "min_tokens", "more than the 4"),
        ({"prompt": "a", "beam_size": 2, "temperature": 0.5}, "temperature", "with beam_size"),
        ({"prompt": "a", "beam_size": 2, "logprobs": 0}, "logprobs", "with beam_size"),
        ({"prompt": "a", "beam_size": 2, "n": 3}, "n", "beam_size of 2"),
        ({"prompt": "a", "beam_size": 17}, "beam_size", "at most 16"),
        ({"prompt": "a", "model": "t5", "echo": True, "logprobs": 0}, "echo", "does not score"),
        ({"prompt": "a", "model": "t5", **schema_format({})}, "response_format", "lacks {"),
        ({"messages": HELLO, "tools": [{"type": "function"}]}, "tools[0].function", "is required"),
        ({"messages": HELLO, "tool_choice": "required"}, "tool_choice", "needs a tool"),
        ({"messages": HELLO, "top_logprobs": 2}, "top_logprobs", "needs logprobs"),
        ({"messages": HELLO, "max_tokens": 1, "max_completion_tokens": 2}, "max_tokens", "differ"),
        ({"messages": HELLO, "model": "pieces"}, "model", "no chat template.*chat, exact"),
        ({"messages": HELLO * 4097}, "messages", "at most 4,096"),
        ({"prompt": "a", "logit_bias": {"1": 101}}, "logit_bias", "from -100 to 100"),
        ({"prompt": "a", **schema_format({"enum": [2**60 + 1]})}, "response_format", "many digits"),
        ({"prompt": "a", **schema_format({"$ref": "#"})}, "response_format", "no reply can"),
        ({"prompt": "a", **schema_format({"pattern": "(?=a)b"})}, "response_format", "look-around"),
        ({"messages": []}, "messages", "at least 1"),
        ({"messages": [*HELLO, {"role": "system", "content": ""}]}, "messages", "comes first"),
        (user_says("a" * 700), "messages", "context is 640"),
        (user_says([{"type": "image_url", "image_url": {}}]), "messages", "'image_url' is not"),
        (user_says(None), "messages[0]", "content is required in a user message"),
        ({"prompt": "a", "extra": None, "promt": "b"}, "promt", "did you mean 'prompt'"),
        ({"prompt": "a", "min_length": 641}, "prompt", "min_length is 641.*to 640"),
        ({"prompt": "a", "min_length": 5, **schema_format({})}, "min_length", "response_format"),
        (user_says("a", role="function"), "messages[0].role", "'assistant'"),
        (user_says("a", contents="b"), "messages[0].contents", "did you mean 'content'"),
        (user_says([{"type": "text", "text": "\udc00"}]), "messages[0].content[0].text", "half"),
        ({"messages": HELLO, **schema_format({"type": "sock"})}, "response_format", "sock"),
        ({"messages": HELLO, **schema_format({"$ref": "#/a"})}, "response_format", "enforced"),
        (
            {
                "messages": HELLO,
                **schema_format(
                    {"type": "array", "uniqueItems": True, "x-guidance": {"lenient": True}}
                ),
            },
            "response_format",
            "uniqueItems",
        ),
        ({"messages": HELLO, "ignore_eos": True, **schema_format({})}, "ignore_eos", "together"),
    ],
)
def test_a_refusal_names_its_field(http, body, param, message, stream):
    route = "/v1/completions" if "prompt" in body else "/v1/chat/completions"
    response = http.post(route, content=json.dumps(body | {"stream": stream}))
    error = response.json()["error"]
    assert (response.status_code, error["param"]) == (400, param)
    assert re.search(message, error["message"])


def test_the_client_raises_its_own_errors(client):
    with pytest.raises(openai.NotFoundError, match="served: chat, exact"):
        client.chat.completions.create(model="gpt-4o", messages=HELLO)
    with pytest.raises(openai.BadRequestError) as refusal:
        complete(client, [5] * CONTEXT)
    assert refusal.value.code == "context_length_exceeded"
    with pytest.raises(openai.APIStatusError, match="2,560 texts"):
        complete(client, ["a"] * 20, n=128)
