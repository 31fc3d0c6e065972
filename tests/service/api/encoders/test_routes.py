import base64
import io
import re
from itertools import pairwise

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from attendant.export.images import sample_images
from tests.tiny_encoders import Shelf

LONG = "the cat is in the house " * 20


@pytest.fixture(scope="module")
def client(make_client, encoders, int8):
    models = {name: {"source": str(encoders.bundle(name).folder)} for name, *_ in Shelf.MODELS}
    models["tiny"] = {"source": str(int8.folder)}
    return make_client({"models": models}, image_pixels=100_000, texts=50)


def post(client, route, status=200, **body):
    response = client.post(f"/v1/{route}", json=body)
    assert response.status_code == status, response.text
    return response.json() if status == 200 else response.json()["error"]


def pipeline(encoders, name, task, **options):
    model, tokenizer = encoders.reference(name)
    return transformers.pipeline(task, model=model, tokenizer=tokenizer, **options)


def vectors(answer):
    return np.array([entry["embedding"] for entry in answer["data"]])


def test_the_list_of_models_says_what_each_does(client):
    cards = {card["id"]: card for card in client.get("/v1/models").json()["data"]}
    assert cards["ranker"]["tasks"] == ["classification", "rerank"]
    assert (cards["ranker"]["attention"], cards["swin"]["attention"]) == (True, False)
    assert cards["swin"]["tasks"] == ["image-classification"]
    assert (cards["filler"]["context_length"], cards["viewer"]["context_length"]) == (64, None)


def test_embeddings_come_in_order_in_either_form(client, encoders):
    texts = ["the cat is in the house", "", "Oslo"]
    model, tokenizer = encoders.reference("embedder")
    means = [model(**tokenizer(text, return_tensors="pt"))[0][0].mean(0) for text in texts]
    answer = post(client, "embeddings", input=texts)
    expected = torch.nn.functional.normalize(torch.stack(means)).detach()
    np.testing.assert_allclose(vectors(answer), expected, atol=1e-5)
    assert (answer["model"], answer["usage"]["prompt_tokens"]) == ("embedder", 8 + 2 + 3)
    packed = post(client, "embeddings", input=texts, encoding_format="base64", user="me")["data"]
    unpacked = [np.frombuffer(base64.b64decode(entry["embedding"]), "<f4") for entry in packed]
    np.testing.assert_array_equal(unpacked, vectors(answer))
    by_ids = post(client, "embeddings", input=tokenizer("Oslo").input_ids)
    np.testing.assert_allclose(vectors(by_ids), expected[2:], atol=1e-5)
    short = vectors(post(client, "embeddings", input=texts, dimensions=4))
    np.testing.assert_allclose(short, torch.nn.functional.normalize(expected[:, :4]), atol=1e-5)


def test_texts_and_pairs_are_classified_as_by_the_pipeline(client, encoders):
    inputs = ["the cat", {"text": "the cat", "text_pair": "is in Oslo"}]
    results = post(client, "classify", input=inputs)["results"]
    for given, found in zip(inputs, results, strict=True):
        expected = pipeline(encoders, "classifier", "text-classification", top_k=None)([given])[0]
        assert found == [
            each | {"score": pytest.approx(each["score"], abs=1e-5)} for each in expected
        ]
    assert post(client, "classify", input=inputs[1], top_k=1)["results"][0][0] == pytest.approx(
        results[1][0], abs=1e-5
    )


def test_a_head_with_one_output_reranks_from_0_to_1_and_classifies_raw(client, encoders):
    documents = ["the house", "Anna lives in Oslo", "12", "a cat"]
    model, tokenizer = encoders.reference("ranker")
    raw = [model(**tokenizer("cat", d, return_tensors="pt")).logits.item() for d in documents]
    order = np.argsort(raw)[:0:-1].tolist()
    for options, scores in (({}, torch.tensor(raw).sigmoid()), ({"raw_scores": True}, raw)):
        ranked = post(client, "rerank", query="cat", documents=documents, top_n=3, **options)
        assert ranked["results"] == [
            {"index": index, "relevance_score": pytest.approx(float(scores[index]), abs=1e-4)}
            for index in order
        ]
    objects = [{"text": text} for text in documents]
    ranked = post(client, "rerank", query="cat", documents=objects, top_n=3, return_documents=True)
    assert [each["document"] for each in ranked["results"]] == [objects[index] for index in order]
    alone = post(client, "classify", model="ranker", input={"text": "cat", "text_pair": "12"})
    assert alone["results"][0][0]["score"] == pytest.approx(raw[2], abs=1e-4)
    assert post(client, "rerank", query="cat", documents=[])["results"] == []


def scores_of(ranked):
    return {each["index"]: each["relevance_score"] for each in ranked["results"]}


def test_rerank_reads_the_named_fields_and_returns_whole_documents(client):
    documents = [{"title": "a cat", "year": 12, "id": [1]}, {"title": "the house"}]
    body = {"query": "cat", "documents": documents, "return_documents": True, "priority": 0}
    ranked = client.post("/v2/rerank", json=body | {"rank_fields": ["year", "title"]}).json()
    texts = ["year: 12\ntitle: a cat", "title: the house"]
    assert scores_of(ranked) == scores_of(post(client, "rerank", query="cat", documents=texts))
    assert {each["index"]: each["document"] for each in ranked["results"]} == dict(
        enumerate(documents)
    )
    refused = client.post("/v2/rerank", json=body).json()["error"]
    assert (refused["param"], "rank_fields" in refused["message"]) == ("documents[0]", True)


@pytest.mark.parametrize(
    ("limit", "words"),
    [({"max_tokens_per_doc": 4}, 4), ({"max_doc_length": 4}, 4), ({"max_chunks_per_doc": 1}, 60)],
)
def test_rerank_cuts_documents_as_cohere_and_jina_do_with_a_warning(client, limit, words):
    start = " ".join(LONG.split()[:words])
    ranked = post(client, "rerank", query="cat", documents=[start, LONG], **limit)
    assert scores_of(ranked)[1] == pytest.approx(scores_of(ranked)[0], abs=1e-6)
    assert (
        ranked["usage"]["total_tokens"]
        == ranked["meta"]["tokens"]["input_tokens"]
        == 2 * (words + 4)
    )
    assert ranked["warnings"][-1]["code"] == "truncated"
    assert ranked["meta"]["warnings"][-1].endswith(": documents[1]")


def test_an_encoder_tokenizes_as_transformers_does(client, encoders):
    original, body = encoders.reference("embedder")[1], {"model": "embedder"}
    for adds in (False, True):
        asked = body | {"prompt": "the cat", "add_special_tokens": adds}
        tokens = client.post("/tokenize", json=asked).json()["tokens"]
        assert tokens == original("the cat", add_special_tokens=adds).input_ids
    text = client.post("/detokenize", json=body | {"tokens": tokens}).json()["prompt"]
    assert text == original.decode(tokens)
    assert "reads no text" in client.post("/tokenize", json={"model": "viewer", "prompt": ""}).text


def test_each_mask_is_filled_however_it_is_spelled(client, encoders):
    expected = pipeline(encoders, "filler", "fill-mask", top_k=3)("the <mask> is <mask>.")
    results = post(client, "fill-mask", input="the [MASK] is <Mask>.", top_k=3)["results"]
    assert results == [
        [
            {"token": e["token_str"].strip(), "score": pytest.approx(e["score"], abs=1e-5)}
            for e in mask
        ]
        for mask in expected
    ]


def test_an_entitys_offsets_cut_its_text_out(client):
    texts = ["Zoë 👨‍👩‍👧 été in Oslo, e\u0301te\u0301 🇳🇴 Anna", ""]
    found, none = post(client, "entities", input=texts)["results"]
    assert found
    assert not none
    assert all(texts[0][each["start"] : each["end"]] == each["text"].strip() for each in found)


def test_an_answer_is_the_best_span_of_the_context(client, encoders):
    question, context = "is anna in", "the cat lives in the house in oslo"
    model, tokenizer = encoders.reference("reader")
    inputs = tokenizer(question, context, return_offsets_mapping=True, return_tensors="pt")
    offsets, theirs = inputs.pop("offset_mapping")[0].tolist(), model(**inputs)
    spans = [(first, last) for first in range(5, 13) for last in range(first, 13)]
    first, last = max(
        spans, key=lambda s: theirs.start_logits[0, s[0]] + theirs.end_logits[0, s[1]]
    )
    answer = post(client, "answer", question=question, context=context)
    assert (answer["start"], answer["end"]) == (offsets[first][0], offsets[last][1])
    assert answer["answer"] == context[answer["start"] : answer["end"]]
    assert not answer["warnings"]
    none = post(client, "answer", question=LONG, context="a", truncate=True)
    assert (none["answer"], none["end"], none["warnings"][-1]["code"]) == ("", 0, "no_answer")
    far = post(client, "answer", question=question, context=LONG * 10)
    assert far["answer"] == (LONG * 10)[far["start"] : far["end"]] != ""


@pytest.mark.parametrize(
    ("route", "body", "param"),
    [
        ("classify", {"input": {"text": "a", "text_pair": LONG}}, "input"),
        ("classify", {"input": LONG, "model": "bigbird"}, "input"),
        ("fill-mask", {"input": f"[MASK] {LONG}"}, "input"),
        ("answer", {"question": LONG, "context": "a"}, "question"),
    ],
)
def test_a_long_text_is_refused_or_if_asked_cut_with_a_warning(client, route, body, param):
    error = post(client, route, 400, **body)
    assert (error["code"], error["param"]) == ("context_length_exceeded", param)
    warning = post(client, route, truncate=True, **body)["warnings"][0]
    assert warning["code"] == "truncated"
    assert warning["message"].endswith(param)


@pytest.mark.parametrize(
    ("route", "body", "name"),
    [
        ("embeddings", {"input": ["a", LONG]}, "input[1]"),
        ("rerank", {"query": "a", "documents": ["a", "b", LONG]}, "documents[2]"),
        ("entities", {"input": LONG}, "input"),
    ],
)
def test_a_long_text_is_read_in_windows_or_if_asked_cut_with_a_warning(client, route, body, name):
    for truncate, code in ((False, "windowed"), (True, "truncated")):
        (warning,) = post(client, route, truncate=truncate, **body)["warnings"]
        assert (warning["code"], warning["message"].rpartition(": ")[2]) == (code, name)


def test_a_long_texts_vector_is_the_mean_of_its_windows(client, encoders):
    halves = ["the cat is in the house " * 7, "anna lives in oslo 1 2 " * 7]
    parts = vectors(post(client, "embeddings", input=halves)).mean(0)
    ids = encoders.reference("embedder")[1]("".join(halves)).input_ids
    for given in ("".join(halves), ids):
        (found,) = vectors(post(client, "embeddings", input=given))
        np.testing.assert_allclose(found, parts / np.linalg.norm(parts), atol=1e-5)
    cut = (post(client, "embeddings", input=LONG + end, truncate=True) for end in ("a", "b"))
    np.testing.assert_array_equal(*map(vectors, cut))


def test_a_long_document_has_the_score_of_its_best_window(client):
    words = ("the cat is in the house " * 10 + "anna lives in oslo " * 20).split()
    # Of 64 tokens, the query and the special ones leave 60, and 21 overlap.
    windows = [" ".join(words[start : start + 60]) for start in (0, 39, 78, 117)]
    ranked = post(client, "rerank", query="cat", documents=[*windows, " ".join(words)])["results"]
    scores = {each["index"]: each["relevance_score"] for each in ranked}
    assert scores.pop(4) == pytest.approx(max(scores.values()), abs=1e-6)
    assert max(scores.values()) > min(scores.values()) + 1e-4


def test_entities_are_read_in_short_windows_though_the_model_could_read_more(client, monkeypatch):
    monkeypatch.setattr("attendant.service.tasks.encoders.preprocess.ENTITY_WINDOW_TOKENS", 8)
    (warning,) = post(client, "entities", input="Anna in Oslo " * 3)["warnings"]
    assert "windows of up to 8 tokens" in warning["message"]


def test_entities_are_found_to_the_end_of_a_long_text(client):
    short, found = post(client, "entities", input=["Anna in Oslo", LONG * 3])["results"]
    (alone,) = post(client, "entities", input="Anna in Oslo")["results"]
    assert short == [each | {"score": pytest.approx(each["score"], abs=1e-5)} for each in alone]
    assert found[-1]["end"] > len(LONG * 3) - 40
    assert all((LONG * 3)[each["start"] : each["end"]] == each["text"] for each in found)
    assert all(one["end"] <= other["start"] for one, other in pairwise(found))


def test_a_special_token_in_a_text_is_read_as_by_transformers(client, encoders):
    text = "the cat[SEP]Anna lives in Oslo"
    (expected,) = pipeline(encoders, "classifier", "text-classification")(text)
    found = post(client, "classify", input=text)["results"][0][0]
    assert found == expected | {"score": pytest.approx(expected["score"], abs=1e-5)}


def test_words_that_the_vocabulary_lacks_give_a_warning(client):
    for route, body in (
        ("embeddings", {"input": ["a", "a กข"]}),
        ("rerank", {"query": "cat", "documents": ["a", "a กข"]}),
        ("entities", {"input": ["a", "a กข"]}),
    ):
        (warning,) = post(client, route, **body)["warnings"]
        assert warning["code"] == "unknown_characters"
        assert re.search(r"'กข': \w+\[1\]$", warning["message"])


def test_a_pair_is_cut_as_transformers_cuts_it(client, encoders):
    model, tokenizer = encoders.reference("classifier")
    for pair in (("the cat", LONG), (LONG, "in oslo " * 10)):
        inputs = tokenizer(*pair, truncation=True, max_length=64, return_tensors="pt")
        body = {"input": {"text": pair[0], "text_pair": pair[1]}, "truncate": True}
        score = post(client, "classify", **body)["results"][0][0]["score"]
        assert score == pytest.approx(model(**inputs).logits.softmax(1).max().item(), abs=1e-5)


@pytest.mark.parametrize(
    ("route", "body", "status", "words"),
    [
        ("embeddings", {"input": []}, 400, "one or more"),
        ("embeddings", {"input": ["a", [1]]}, 400, "should be a string"),
        ("embeddings", {"input": [[]]}, 400, "model's own"),
        ("embeddings", {"input": [[9906, 1917]]}, 400, "check_embedding_ctx_length=False"),
        ("embeddings", {"input": [[2, 9, 3], [9, 17]]}, 400, "[2, ..., 3]"),
        ("embeddings", {"input": [2, 10**30, 3]}, 400, "model's own"),
        ("embeddings", {"input": "a", "input_type": "poem"}, 400, "'search_query'"),
        ("embeddings", {"input": "a", "prompt_name": "poem"}, 400, "it has 'query', 'document'"),
        ("embeddings", {"input": "a", "prompt_name": "a", "input_type": "query"}, 400, "not both"),
        ("rerank", {"query": LONG, "documents": ["b"]}, 400, "query has 120 tokens"),
        ("rerank", {"query": "a", "documents": [{"body": "b"}]}, 400, "documents[0]"),
        ("embeddings", {"input": [1, 10**30]}, 400, "model's own"),
        ("embeddings", {"input": "a", "dimensions": 33}, 400, "only 32"),
        ("embeddings", {"input": ["a"] * 51}, 413, "51 texts"),
        ("embeddings", {"input": "a", "model": "tiny"}, 400, "served for embedding: embedder"),
        ("embeddings", {"input": "a", "model": "ada"}, 404, "served: embedder"),
        ("completions", {"prompt": "a", "model": "embedder"}, 400, "does embedding"),
        ("classify", {"input": ["a", 1]}, 400, "input[1]"),
        ("classify", {"input": "a", "topk": 1}, 400, "did you mean 'top_k'"),
        ("rerank", {"query": "a", "documents": ["b"], "model": "classifier"}, 400, "ranker"),
        ("fill-mask", {"input": "no mask"}, 400, "holds 0"),
        ("fill-mask", {"input": f"{LONG} <mask>", "truncate": True}, 400, "holds 0"),
        ("answer", {"question": "a", "context": " "}, 400, "context holds no word"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(client, route, body, status, words):
    assert words in post(client, route, status, **body)["message"]


def test_a_server_without_the_task_says_what_to_serve(make_client):
    assert "--model dslim/" in post(make_client(), "entities", 400, input="Anna")["message"]


def saved(image, kind, **options):
    image.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


def see(client, data, status=200, **fields):
    response = client.post("/v1/images/classify", files={"file": ("a.jpg", data)}, data=fields)
    assert response.status_code == status, response.text
    if status != 200:
        return response.json()["error"]["message"]
    return {each["label"]: each["score"] for each in response.json()["results"][0]}


@pytest.mark.parametrize("name", ["viewer", "swin"])
def test_an_image_is_classified_as_by_transformers(client, encoders, name):
    image, (model, processor) = sample_images()[0], encoders.reference(name)
    shares = model(**processor(image, return_tensors="pt")).logits.softmax(1)[0].tolist()
    expected = dict(zip(model.config.id2label.values(), shares, strict=True))
    assert see(client, saved(image, "PNG"), model=name) == pytest.approx(expected, abs=1e-5)
    assert list(see(client, saved(image, "PNG"), model=name, top_k=1)) == [
        max(expected, key=expected.get)
    ]


def test_an_image_is_read_as_a_viewer_shows_it(client):
    image = sample_images()[0]
    grey, clear, exif = image.convert("L"), image.convert("RGBA"), Image.Exif()
    clear.paste((0, 0, 0, 0), (0, 0, 160, 240))
    (whitened := image.copy()).paste("white", (0, 0, 160, 240))
    exif[0x0112] = 6
    for data, shown, within in (
        (saved(image, "WEBP", lossless=True), image, 1e-6),
        (saved(image.convert("CMYK"), "JPEG", quality=100), image, 0.01),
        (saved(image.rotate(90, expand=True), "JPEG", quality=100, exif=exif), image, 0.01),
        (saved(grey, "PNG"), grey.convert("RGB"), 1e-6),
        (saved(Image.fromarray(np.asarray(grey).astype("<u2") * 257), "PNG"), grey, 1e-6),
        (saved(clear, "PNG"), whitened, 1e-6),
    ):
        assert see(client, data) == pytest.approx(see(client, saved(shown, "PNG")), abs=within)
    turned = see(client, saved(image.rotate(90, expand=True), "PNG"))
    assert turned != pytest.approx(see(client, saved(image, "PNG")), abs=0.01)


def test_a_bad_image_is_refused_with_its_cause(client):
    image = sample_images()[0]
    assert "not a JPEG, PNG or WebP" in see(client, saved(image, "TIFF"), 400)
    assert "damaged" in see(client, saved(image, "JPEG")[:2000], 400)
    assert "400 by 300" in see(client, saved(Image.new("1", (400, 300)), "PNG"), 413)
    assert "a side" in see(client, saved(Image.new("1", (1, 70_000)), "PNG"), 413)
    assert "file is required" in post(client, "images/classify", 400, top_k=1)["message"]
