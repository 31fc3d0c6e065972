"""Real checkpoints through the API in fp32, against transformers."""

import json
from contextlib import contextmanager

import numpy as np
import pytest
import torch
import transformers
from fastapi.testclient import TestClient
from PIL import Image

from attendant.service.api.app import make_api
from attendant.service.api.state import make_services
from attendant.service.config.sources import validate_config
from attendant.service.serve.bundles import ensure_bundles
from attendant.service.tasks.registry import EXAMPLES
from tests.graph_samples import ThreadWorkers
from tests.tiny_encoders import load_reference

pytestmark = pytest.mark.thorough
TEXT = "👋🏽 Señora Núñez flew from São Paulo to Zürich 🇨🇭 to meet Angela Merkel."
WITHIN = 1e-3


@contextmanager
def serving(source, precision="fp32"):
    config = validate_config({"models": {"m": {"source": source, "precision": precision}}})
    services = make_services(config, ensure_bundles(config), ThreadWorkers())
    try:
        with TestClient(make_api(services), "http://localhost") as client:
            yield (
                lambda route, files=None, **body: (
                    client.post(f"/v1/{route}", json=body or None, files=files)
                    .raise_for_status()
                    .json()
                )
            )
    finally:
        services.registry.close()


def assert_near(found, expected):
    print(f"largest difference: {np.abs(np.asarray(found) - np.asarray(expected)).max():.1e}")
    np.testing.assert_allclose(found, expected, atol=WITHIN, rtol=0)


@pytest.mark.parametrize("name", ["all-MiniLM-L6-v2", "paraphrase-multilingual-MiniLM-L12-v2"])
def test_embeddings_and_attention(name):
    from sentence_transformers import SentenceTransformer

    source, texts = (
        f"sentence-transformers/{name}",
        [TEXT, "", "A title[SEP]Its</s>abstract", "far too long " * 200],
    )
    model, tokenizer = load_reference(source, "embedding")
    with serving(source) as post, torch.no_grad():
        found = [
            each["embedding"] for each in post("embeddings", input=texts, truncate=True)["data"]
        ]
        assert_near(found, SentenceTransformer(source).encode(texts))
        theirs = model(**tokenizer(TEXT, return_tensors="pt"), output_attentions=True).attentions
        assert_near(post("attention", input=TEXT)["encoder"]["weights"], torch.cat(theirs))


def test_a_long_document_is_found_by_its_end_as_by_its_start(data):
    articles = json.loads((data / "squad/dev-v1.1-300.json").read_bytes())["data"]
    paragraphs = [each for article in articles for each in article["paragraphs"]]
    documents = [paragraphs[first : first + 3] for first in range(0, len(paragraphs), 3)]
    texts = ["\n\n".join(each["context"] for each in document) for document in documents]
    with serving(EXAMPLES["embedding"], "int8") as post:

        def embed(given, **options):
            answer = post("embeddings", input=given, **options)
            return np.array([each["embedding"] for each in answer["data"]])

        asked = [embed([d[place]["qas"][0]["question"] for d in documents]) for place in range(3)]
        whole, cut = (
            ((np.array(asked) @ vectors.T).argmax(-1) == np.arange(len(texts))).mean(1)
            for vectors in (embed(texts), embed(texts, truncate=True))
        )
    print(f"found by each paragraph: {whole.round(2)} in windows, {cut.round(2)} cut")
    assert whole.min() > 0.55 > cut[-1]


def test_classification():
    source = EXAMPLES["classification"]
    expected = transformers.pipeline("text-classification", source, top_k=None)([TEXT, "So so."])
    with serving(source) as post:
        found = post("classify", input=[TEXT, "So so."])["results"]
    assert [each[0]["label"] for each in found] == [each[0]["label"] for each in expected]
    assert_near(*([each[0]["score"] for each in results] for results in (found, expected)))


def test_reranking():
    query, documents = "Who flew to Switzerland?", ["Otters live by rivers.", TEXT]
    model, tokenizer = load_reference(EXAMPLES["rerank"], "classification")
    inputs = tokenizer([query] * 2, documents, padding=True, return_tensors="pt")
    with serving(EXAMPLES["rerank"]) as post, torch.no_grad():
        found = post("rerank", query=query, documents=documents, raw_scores=True)["results"]
        assert [each["index"] for each in found] == [1, 0]
        assert_near(
            [each["relevance_score"] for each in found], model(**inputs).logits.flip(0)[:, 0]
        )


@pytest.mark.parametrize(
    "source", [EXAMPLES["fill-mask"], "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"]
)
def test_filling_masks(source):
    fill, text = transformers.pipeline("fill-mask", source), "The capital of France is {}."
    expected = fill(text.format(fill.tokenizer.mask_token))
    with serving(source) as post:
        (found,) = post("fill-mask", input=text.format("[MASK]"))["results"]
    assert [each["token"] for each in found] == [each["token_str"].strip() for each in expected]
    assert_near(*([each["score"] for each in results] for results in (found, expected)))


def test_entities():
    source = EXAMPLES["entities"]
    expected = transformers.pipeline("ner", source, aggregation_strategy="first")(TEXT)
    with serving(source) as post:
        (found,) = post("entities", input=TEXT)["results"]
        (many,) = post("entities", input=f"The weather was mild. {TEXT} " * 60)["results"]
    assert [each["text"] for each in many].count("Angela Merkel") == 60
    assert [(each["label"], each["start"], each["end"]) for each in found] == [
        (each["entity_group"], each["start"], each["end"]) for each in expected
    ]
    assert {"São Paulo", "Angela Merkel"} <= {each["text"] for each in found}
    assert_near(*([each["score"] for each in results] for results in (found, expected)))


def test_answers():
    question, (model, tokenizer) = (
        "Where did she fly from?",
        load_reference(EXAMPLES["answer"], "answer"),
    )
    inputs = tokenizer(question, TEXT, return_tensors="pt")
    shown = [place for place, side in enumerate(inputs.sequence_ids()) if side == 1 or not place]
    with serving(EXAMPLES["answer"]) as post, torch.no_grad():
        found, theirs = post("answer", question=question, context=TEXT), model(**inputs)
        filler = "The weather was mild, and the fields were green. " * 150
        far = post("answer", question=question, context=filler + TEXT + " " + filler)
    assert found["answer"] == TEXT[found["start"] : found["end"]] == far["answer"] == "São Paulo"
    assert far["start"] == len(filler) + found["start"]
    start, end = (logits[0, shown].softmax(0).max() for logits in theirs.values())
    assert_near(found["score"], start * end)


@pytest.mark.parametrize("source", [EXAMPLES["image-classification"], "microsoft/resnet-50"])
def test_images(source, data):
    model, processor = load_reference(source, "image-classification")
    with serving(source) as post, torch.no_grad():
        for file in sorted((data / "images").iterdir()):
            inputs = processor(Image.open(file).convert("RGB"), return_tensors="pt")
            scores, labels = model(**inputs).logits[0].softmax(0).topk(5)
            (found,) = post("images/classify", {"file": file.read_bytes()})["results"]
            assert found[0]["label"] == model.config.id2label[labels[0].item()]
            assert_near([each["score"] for each in found], scores)


@pytest.mark.parametrize("source", ["google-t5/t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_the_attention_of_models_that_write(source):
    model = transformers.AutoModel.from_pretrained(
        source, attn_implementation="eager", dtype="float32"
    )
    ids = transformers.AutoTokenizer.from_pretrained(source).convert_tokens_to_ids
    with serving(source) as post, torch.no_grad():
        found = post("attention", input="The house is wonderful.")
        sides = [side for side in ("encoder", "decoder", "cross") if found[side]]
        tokens = [torch.tensor([ids(found[side]["key_tokens"])]) for side in sides]
        more = {"decoder_input_ids": tokens[1]} if found["cross"] else {}
        theirs = model(tokens[0], **more, output_attentions=True)
    for side in sides:
        name = f"{side}_attentions" if more else "attentions"
        assert_near(found[side]["weights"], torch.cat(theirs[name]))
