"""Prompts and special tokens in embeddings, against sentence-transformers."""

import json
import shutil

import numpy as np
import pytest

from attendant.core.errors import StartupError
from attendant.export.pipeline import export_bundle
from tests.service.api.encoders.test_routes import post, vectors
from tests.tiny_encoders import add_modules, as_format_4

TEXTS = ["the cat", "Anna lives in Oslo[SEP]The house is 12."]
PROMPTS = {"query": "the cat: ", "passage": "in oslo: ", "clustering": "is "}


@pytest.fixture(scope="module")
def folder(encoders, tmp_path_factory):
    """Two checkpoints with prompts, of which one does not pool them, and their bundles."""
    folder = tmp_path_factory.mktemp("prompted")
    for name in ("pooled", "unpooled"):
        ignore = shutil.ignore_patterns("1_Pooling")
        copy = shutil.copytree(encoders.checkpoint("embedder"), folder / name, ignore=ignore)
        pooling = (
            add_modules(copy, ["mean_tokens", "weightedmean_tokens"]) / "1_Pooling/config.json"
        )
        settings = json.loads(pooling.read_text()) | {"include_prompt": name == "pooled"}
        pooling.write_text(json.dumps(settings))
        (copy / "config_sentence_transformers.json").write_text(json.dumps({"prompts": PROMPTS}))
        export_bundle(str(copy), folder / f"{name}-bundle", precision="fp32")
    return folder


@pytest.fixture(scope="module")
def client(make_client, folder, encoders):
    pooled = {"source": str(folder / "pooled-bundle")}
    old = {"source": str(as_format_4(encoders.bundle("embedder"), folder / "old"))}
    bare = shutil.copytree(encoders.checkpoint("embedder"), folder / "bare")
    definition = json.loads((bare / "tokenizer.json").read_text()) | {"post_processor": None}
    (bare / "tokenizer.json").write_text(json.dumps(definition))
    (bare / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    export_bundle(str(bare), folder / "bare-bundle", precision="fp32")
    models = {
        "pooled": pooled,
        "unpooled": {"source": str(folder / "unpooled-bundle")},
        "overridden": pooled | {"prompts": {"query": "anna "}, "default_prompt_name": "passage"},
        "old": old,
        "old-with-prompts": old | {"prompts": {"query": "anna "}},
        "bare": {"source": str(folder / "bare-bundle")},
    }
    return make_client({"models": models})


def embed(client, model, texts=TEXTS, **options):
    return vectors(post(client, "embeddings", model=model, input=texts, **options))


def after(prompt):
    return [prompt + text for text in TEXTS]


@pytest.mark.parametrize("name", ["pooled", "unpooled"])
def test_a_named_prompt_gives_the_vector_of_sentence_transformers(client, folder, name):
    from sentence_transformers import SentenceTransformer

    theirs = SentenceTransformer(str(folder / name))
    for options, prompt_name in (
        ({}, None),
        ({"prompt_name": "query"}, "query"),
        ({"prompt_name": "clustering"}, "clustering"),
        ({"input_type": "search_query"}, "query"),
        ({"input_type": "document"}, "passage"),
        ({"input_type": "clustering"}, "clustering"),
        ({"input_type": "classification"}, None),
    ):
        expected = theirs.encode(TEXTS, prompt_name=prompt_name)
        np.testing.assert_allclose(embed(client, name, **options), expected, atol=1e-5)


def test_prompts_that_go_unused_give_a_warning(client):
    (warning,) = post(client, "embeddings", model="pooled", input="a")["warnings"]
    assert (warning["code"], "input_type" in warning["message"]) == ("no_prompt", True)
    assert not post(client, "embeddings", model="pooled", input="a", input_type="query")["warnings"]


@pytest.mark.parametrize("name", ["pooled", "unpooled"])
def test_each_window_gets_the_prompt(client, name):
    halves = ["the cat is in the house " * 7, "anna lives in oslo 1 2 " * 7]
    mean = embed(client, name, halves, input_type="query").mean(0)
    (found,) = embed(client, name, "".join(halves), input_type="query")
    np.testing.assert_allclose(found, mean / np.linalg.norm(mean), atol=1e-5)


def test_the_config_overrides_the_checkpoints_prompts(client):
    for options, prompt in (
        ({"input_type": "query"}, "anna "),
        ({"prompt_name": "clustering"}, "is "),
        ({}, "in oslo: "),
    ):
        expected = embed(client, "pooled", after(prompt))
        np.testing.assert_allclose(embed(client, "overridden", **options), expected, atol=1e-6)


def test_prompts_that_make_no_sense_stop_the_start(make_client, folder, int8):
    for model, words in (
        ({"source": str(int8.folder), "prompts": {"query": "a"}}, "embeds no text"),
        ({"source": str(folder / "pooled-bundle"), "default_prompt_name": "poem"}, "no prompt"),
    ):
        with pytest.raises(StartupError, match=words):
            make_client({"models": {"m": model}})


def test_a_bundle_that_did_not_keep_its_prompts_embeds_but_does_not_guess_them(client):
    error = post(client, "embeddings", 400, model="old", input="a", input_type="query")
    assert "export" in error["message"]
    found = embed(client, "old-with-prompts", input_type="query")
    np.testing.assert_allclose(found, embed(client, "old", after("anna ")), atol=1e-6)


def test_token_ids_take_no_prompt_and_need_special_tokens_to_be_known_by(client):
    error = post(client, "embeddings", 400, model="pooled", input=[2, 9, 3], input_type="query")
    assert "before token ids" in error["message"]
    error = post(client, "embeddings", 400, model="bare", input=[9, 17])
    assert "check_embedding_ctx_length=False" in error["message"]
    assert embed(client, "bare", "the cat " * 50).shape == (1, 32)
