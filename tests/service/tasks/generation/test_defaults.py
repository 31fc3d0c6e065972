"""A checkpoint's generation settings, held to `generate` in transformers on tiny random models."""

import json
import shutil
from contextlib import contextmanager

import pytest
import torch
import transformers
from fastapi.testclient import TestClient
from huggingface_hub import constants

from attendant.core.errors import AttendantError
from attendant.export.pipeline import export_bundle
from attendant.runtime.bundle.files import MANIFEST
from attendant.runtime.bundle.generation_config import generation_config
from attendant.service.api.app import make_api
from attendant.service.api.state import make_services
from attendant.service.config.sources import validate_config
from attendant.service.serve.bundles import ensure_bundles
from tests import tiny_barts
from tests.graph_samples import ThreadWorkers
from tests.tiny_decoders import END, VOCABULARY, random_prompt

TEXTS = tiny_barts.corpus(5, seed=1)
SUMMARIZER = {
    "num_beams": 4,
    "early_stopping": True,
    "length_penalty": 2.0,
    "min_length": 8,
    "max_length": 18,
    "no_repeat_ngram_size": 2,
    "forced_eos_token_id": 2,
}


def state(folder, settings):
    file = folder / "generation_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


@contextmanager
def serving(limits=None, **model):
    config = validate_config({"models": {"m": {"threads": 1, **model}}, "limits": limits or {}})
    services = make_services(config, ensure_bundles(config), ThreadWorkers())
    with TestClient(make_api(services), "http://localhost") as http:
        yield http
    services.registry.close()


def choices(http, prompt=TEXTS, **fields):
    answer = http.post("/v1/completions", json={"prompt": prompt, **fields})
    assert answer.is_success, answer.text
    return answer.json()["choices"]


def texts(http, prompt=TEXTS, **fields):
    return [choice["text"] for choice in choices(http, prompt, **fields)]


class Reference:
    def __init__(self, folder, loader):
        self.model = loader.from_pretrained(folder)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def tokens(self, prompt, **settings):
        ids = self.tokenizer(prompt).input_ids if isinstance(prompt, str) else prompt
        rows = self.model.generate(torch.tensor([ids]), **settings)
        return rows[:, 0 if self.model.config.is_encoder_decoder else len(ids) :].tolist()

    def texts(self, prompts=TEXTS, **settings):
        rows = [row for prompt in prompts for row in self.tokens(prompt, **settings)]
        return self.tokenizer.batch_decode(rows, skip_special_tokens=True)


def whole(written):
    """Random bytes may end within a character, which a reply leaves out."""
    return [text.rstrip("\ufffd") for text in written]


@pytest.fixture(scope="module")
def bart(tmp_path_factory):
    """Its end token is likely enough for hypotheses of many lengths."""
    folder = tiny_barts.save_bart(tmp_path_factory.mktemp("checkpoints") / "bart")
    model = transformers.BartForConditionalGeneration.from_pretrained(folder)
    model.final_logits_bias[0, 2] += 3
    model.save_pretrained(folder)
    state(folder, SUMMARIZER | {"typical_p": 0.9})
    return folder


@pytest.fixture(scope="module")
def exported(bart, tmp_path_factory):
    return export_bundle(str(bart), tmp_path_factory.mktemp("bart"), precision="fp32")


@pytest.fixture(scope="module")
def source(exported):
    return str(exported.bundle.folder)


@pytest.fixture(scope="module")
def original(bart):
    return Reference(bart, transformers.AutoModelForSeq2SeqLM)


@pytest.fixture(scope="module")
def http(source):
    with serving(source=source) as http:
        yield http


def test_a_request_without_options_gives_what_transformers_gives(http, original):
    assert whole(texts(http)) == whole(original.texts())


def test_the_export_says_what_is_followed_and_what_is_not(exported):
    followed, ignored = exported.notes
    assert "num_beams 4" in followed
    assert ignored.endswith("not followed: typical_p 0.9.")


@pytest.mark.filterwarnings("ignore:Unfeasible length")
@pytest.mark.parametrize(
    ("fields", "settings"),
    [
        ({"length_penalty": 0}, None),
        ({"no_repeat_ngram_size": 0}, None),
        ({"no_repeat_ngram_size": 1}, None),
        ({"min_length": 0}, None),
        ({"min_length": 14}, None),
        ({"repetition_penalty": 1.5}, None),
        ({"min_tokens": 12}, {"min_new_tokens": 13}),
        ({"max_tokens": 4}, {"max_new_tokens": 6}),
        ({"beam_size": 1}, {"num_beams": 1}),
        ({"beam_size": 2}, {"num_beams": 2}),
        ({"logprobs": 0}, {"num_beams": 1}),
    ],
)
def test_a_field_overrides_the_checkpoints_setting(http, original, fields, settings):
    """The forced first and last tokens count as new in transformers, and not in a reply."""
    written = whole(texts(http, **fields))
    assert written == whole(original.texts(**settings or fields))
    assert written != whole(texts(http))


@pytest.mark.parametrize(
    "settings",
    [
        {"early_stopping": False, "min_length": 0},
        {"early_stopping": "never", "min_length": 0},
        {"early_stopping": "never", "min_length": 0, "length_penalty": -1.0},
        {"renormalize_logits": True, "min_new_tokens": 9, "max_new_tokens": 12},
        {"suppress_tokens": list(range(100, 250)), "forced_bos_token_id": 3},
    ],
)
def test_the_config_overrides_the_checkpoint(source, original, settings):
    with serving(source=source, generation=settings) as http:
        written = texts(http, n=4)
    assert whole(written) == whole(original.texts(num_return_sequences=4, **settings))


@pytest.mark.parametrize("beams", [1, 3])
def test_a_decoder_counts_its_prompt(llama, llama_fp32, beams):
    original = Reference(llama, transformers.AutoModelForCausalLM)
    prompt = list(random_prompt(70))
    first, *later = original.tokens(prompt, num_beams=beams, max_new_tokens=6)[0]
    prompt = [*later[:2], *prompt]
    settings = {"do_sample": False, "num_beams": beams, "early_stopping": False, "max_length": 92}
    results = []
    for more in (
        {"no_repeat_ngram_size": 1, "min_length": 90},
        {"begin_suppress_tokens": [first], "repetition_penalty": 1.3},
        {"bad_words_ids": [[later[3]], [first, later[0]], [END]]},
    ):
        with serving(source=str(llama_fp32.folder), generation=settings | more) as http:
            results += whole(texts(http, prompt))
        assert results[-1:] == whole(original.texts([prompt], **settings | more))
    assert len(set(results)) == 3


def test_neutral_fields_a_stream_and_a_stop_string_keep_the_beam_search(http):
    (plain,) = texts(http, TEXTS[0])
    idle = {"temperature": 0, "top_p": 1, "frequency_penalty": 0, "logit_bias": {}, "seed": 1}
    assert texts(http, TEXTS[0], **idle) == [plain]
    lines = http.post("/v1/completions", json={"prompt": TEXTS[0], "stream": True}).text.split("\n")
    chunks = [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == plain
    (cut,) = choices(http, TEXTS[0], stop=plain[4:6])
    assert (cut["text"], cut["finish_reason"]) == (plain[: plain.index(plain[4:6])], "stop")


@pytest.mark.parametrize("fields", [{"temperature": 1}, {"top_p": 0.95}, {"n": 5}])
def test_a_request_may_sample_from_a_model_that_searches(http, fields):
    assert texts(http, TEXTS[0], seed=1, **fields) != texts(http, TEXTS[0], seed=2, **fields)


def test_a_schema_lifts_the_bans(http):
    for value in (1, "7777777"):
        format = {"type": "json_schema", "json_schema": {"schema": {"const": value}}}
        (text,) = texts(http, TEXTS[0], response_format=format, max_tokens=99)
        assert json.loads(text) == value


def test_sampling_follows_the_defaults_and_else_openai(llama_fp32):
    settings = {"temperature": 0.6, "top_k": 9, "top_p": 0.9, "min_p": 0.1}
    usual = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0}
    with (
        serving(source=str(llama_fp32.folder)) as silent,
        serving(source=str(llama_fp32.folder), generation=settings) as told,
    ):
        assert texts(told, seed=1) == texts(silent, seed=1, **settings) != texts(silent, seed=1)
        assert texts(told, seed=1, **usual) == texts(silent, seed=1)


def test_the_servers_limit_caps_the_checkpoints_beams(source, http):
    with serving({"beam_size": 2}, source=source) as narrow:
        assert texts(narrow) == texts(http, beam_size=2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_beams": 17}, "at most 16"),
        ({"do_sample": True, "num_beams": 2}, "does not sample"),
        ({"suppress_tokens": [9999]}, "suppress_tokens: its token ids are 0 to"),
        ({"forced_eos_token_id": 5}, r"end tokens are \[2\]"),
        ({"top_p": 2}, "generation.top_p"),
        ({"typical_p": 0.5}, "typical_p"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused(source, settings, message):
    with pytest.raises(AttendantError, match=message):
        ensure_bundles(
            validate_config({"models": {"m": {"source": source, "generation": settings}}})
        )


@pytest.mark.parametrize(
    ("stated", "followed", "ignored"),
    [
        ({"eos_token_id": 2, "use_cache": True, "typical_p": 1.0}, {}, []),
        ({"do_sample": True}, {"do_sample": True, "top_k": 50}, []),
        ({"num_beams": 2}, {"num_beams": 2, "do_sample": False, "early_stopping": False}, []),
        ({"repetition_penalty": 1.2}, {"repetition_penalty": 1.2, "do_sample": False}, []),
        ({"top_k": -1, "suppress_tokens": [VOCABULARY]}, {}, ["top_k", "suppress_tokens"]),
    ],
)
def test_settings_that_a_checkpoint_omits_take_the_defaults_of_transformers(
    stated, followed, ignored
):
    found, rest = generation_config(stated, VOCABULARY, frozenset([END]), is_decoder=True)
    assert (found.stated, list(rest)) == (followed, ignored)


@pytest.mark.parametrize("kept", ["folder", "hub", "config.json", "nowhere"])
def test_a_bundle_of_format_4_follows_a_checkpoint_that_is_at_hand(
    bart, exported, tmp_path, monkeypatch, capsys, kept
):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    folder = tmp_path / "models--some--bart" / "snapshots" / "abc"
    if kept != "nowhere":
        shutil.copytree(bart, folder)
    if kept == "config.json":
        (folder / "generation_config.json").unlink()
        older = {"top_k": 50, "temperature": 1.0, "force_bos_token_to_be_generated": True}
        (folder / kept).write_text(json.dumps(SUMMARIZER | older))
    old = shutil.copytree(exported.bundle.folder, tmp_path / "old")
    manifest = exported.bundle.manifest.model_dump(exclude={"generation", "refined_layers"})
    manifest |= {"format_version": 4, "source": "some/bart", "revision": "abc"}
    if kept == "folder":
        manifest |= {"source": str(folder), "revision": None}
    (old / MANIFEST).write_text(json.dumps(manifest))
    bundle = ensure_bundles(validate_config({"models": {"m": {"source": str(old)}}})).by_name["m"]
    stated = {"num_beams": 1} if kept == "nowhere" else exported.bundle.manifest.generation.stated
    assert bundle.manifest.generation.stated == stated
    assert ("export some/bart again" in capsys.readouterr().err) == (kept == "nowhere")
