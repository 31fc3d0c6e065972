"""Every translation route over a tiny chat model, beside an encoder-decoder."""

import pytest
import torch
import transformers

from attendant.core.errors import StartupError
from attendant.service.config.schema import ModelConfig
from attendant.service.tasks.translation.prompts import prompts_for

ASKED = {"text": "the cat", "source": "en", "target": "nl"}


@pytest.fixture(scope="module")
def models(int8, llama_fp32):
    chat = {"source": str(llama_fp32.folder), "quality_checks": False}
    return {
        "tiny": {"source": str(int8.folder), "quality_checks": False},
        "chat": chat | {"languages": ["en-nl", "it-en"]},
        "checked": chat | {"languages": ["en-nl"], "quality_checks": True},
        "plain": chat,
    }


@pytest.fixture(scope="module")
def client(make_client, models):
    return make_client({"models": models})


@pytest.fixture
def searches(client, monkeypatch):
    """The prompt, as text, and the beam size of each search that `chat` runs."""
    registry, found = client.app.state.services.registry, []
    engine, folder = registry.engines["chat"], registry.models["chat"].bundle.folder
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))

    def decode(prompts, options, deadline, decode=engine.decode):
        found.extend((tokenizer.decode(each.start), options.beam_size) for each in prompts)
        return decode(prompts, options, deadline)

    monkeypatch.setattr(engine, "decode", decode)
    return found


def translated(client, **fields):
    (result,) = client.post("/v1/translate", json=ASKED | fields).json()["translations"]
    return result["text"], [warning["code"] for warning in result["warnings"]]


@pytest.mark.thorough
def test_the_translation_is_the_reply_that_transformers_gives(
    client, searches, llama, llama_reference
):
    text, _ = translated(client, split_sentences=False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(llama)
    prompt = tokenizer.encode(searches[0][0], add_special_tokens=False)
    written = llama_reference.generate(torch.tensor([prompt]), max_new_tokens=40, do_sample=False)
    reply = tokenizer.decode(written[0, len(prompt) :])
    assert len(text) > 3
    assert "".join(reply.split()).startswith("".join(text.split())[:-1])


def test_the_checks_hold_back_what_random_weights_write(client):
    assert translated(client, text="hi", model="checked") == ("hi", ["not_translated"])


@pytest.mark.parametrize(
    ("fields", "width"), [({}, 1), ({"alternatives": 1}, 2), ({"beam_size": 4}, 4)]
)
def test_a_chat_model_is_greedy_by_default(client, searches, fields, width):
    translated(client, split_sentences=False, **fields)
    assert searches[0][1] == width


def test_context_and_formality_reach_the_prompt_by_every_route(client, searches):
    told = {"context": "Pets.", "formality": "less"}
    for path, sent in {
        "/v1/translate": {"json": ASKED | told},
        "/v1/translate/file": {"data": told | {"target": "nl"}, "files": {"file": ("a.md", "cat")}},
        "/v2/translate": {"data": told | {"text": "the cat", "target_lang": "NL"}},
    }.items():
        searches.clear()
        assert client.post(path, **sent).status_code == 200
        assert "Pets." in searches[0][0]
        assert "informal" in searches[0][0]


def test_an_encoder_decoder_warns_of_what_it_cannot_use(client):
    told = {"context": "Pets.", "formality": "prefer_more"}
    text, codes = translated(client, target="de")
    ignored = ["context_ignored", "formality_ignored"]
    assert translated(client, target="de", **told) == (text, [*codes, *ignored])
    for response in (
        client.post("/v2/translate", json=told | {"text": "cat", "target_lang": "DE"}),
        client.post(
            "/v1/translate/file", data=told | {"target": "de"}, files={"file": ("a.md", "cat")}
        ),
    ):
        assert response.headers["x-warnings"].endswith(", ".join(ignored))


@pytest.mark.parametrize("fields", [{}, {"stream": True}, {"source": "it"}, {"source": "auto"}])
def test_a_required_formality_is_refused_where_the_last_model_takes_none(client, fields):
    body = ASKED | {"target": "de", "formality": "more"} | fields
    error = client.post("/v1/translate", json=body).json()["error"]
    assert (error["param"], error["code"]) == ("formality", "unsupported_formality")


def test_a_pivot_gives_the_context_to_its_chat_model(client, searches):
    _, codes = translated(client, source="it", target="de", context="Pets.")
    assert "Pets." in searches[0][0]
    assert "context_ignored" not in codes


def test_the_compatible_routes_list_and_serve_its_languages(client):
    targets = client.get("/v2/languages", params={"type": "target"}).json()
    formal = [each["language"] for each in targets if each["supports_formality"]]
    assert formal == ["EN-GB", "EN-US", "NL"]
    answer = client.post("/translate", json={"q": "the cat", "source": "en", "target": "nl"})
    assert answer.json() == {"translatedText": translated(client)[0]}


def test_a_chat_model_without_languages_says_what_it_needs(client):
    response = client.post("/v1/translate", json=ASKED | {"model": "plain"})
    assert "only if the config gives it languages" in response.json()["error"]["message"]


def test_what_cannot_translate_is_refused_at_the_start(make_client, models, llama_fp32):
    manifest, config = llama_fp32.manifest, ModelConfig(source="it", languages=["en-qq"])
    with pytest.raises(StartupError, match="qq is not the code of a language"):
        prompts_for("it", config, manifest)
    with pytest.raises(StartupError, match="without a chat template"):
        prompts_for("it", config, manifest.model_copy(update={"chat": None}))
    with pytest.raises(StartupError, match="no room for a sentence"):
        make_client({"models": {"chat": models["chat"] | {"context": 64}}})
