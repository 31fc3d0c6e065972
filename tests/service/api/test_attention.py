import numpy as np
import pytest
import torch
import transformers

from tests.tiny import PROMPTS

TEXT, TARGET = "the train is late", "der Zug ist spät"


@pytest.fixture(scope="module")
def client(make_client, fp32, llama_fp32, encoders):
    folders = {"t5": fp32.folder, "llama": llama_fp32.folder}
    folders |= {name: encoders.bundle(name).folder for name in ("classifier", "viewer")}
    models = {name: {"source": str(folder)} for name, folder in folders.items()}
    models["t5"]["quality_checks"] = False
    return make_client({"models": models}, attention_weights=100_000)


def ask(client, status=200, **body):
    response = client.post("/v1/attention", json={"input": TEXT, **body})
    assert response.status_code == status, response.text
    return response.json() if status == 200 else response.json()["error"]["message"]


def assert_same(found, layers):
    np.testing.assert_allclose(found["weights"], torch.cat(layers).detach(), atol=1e-4)


def test_an_encoder_decoder_shows_all_three_kinds(client, checkpoint, reference):
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
    source, target = (
        tokenizer(PROMPTS["de"] + TEXT).input_ids,
        [0, *tokenizer(TARGET).input_ids[:-1]],
    )
    theirs = reference(
        torch.tensor([source]), decoder_input_ids=torch.tensor([target]), output_attentions=True
    )
    answer = ask(client, target=TARGET)
    assert answer["model"] == "t5"
    for side in ("encoder", "decoder", "cross"):
        assert_same(answer[side], theirs[f"{side}_attentions"])
    assert answer["cross"]["key_tokens"] == tokenizer.convert_ids_to_tokens(source)
    assert answer["cross"]["query_tokens"] == tokenizer.convert_ids_to_tokens(target)
    assert ask(client, input=PROMPTS["de"] + TEXT, target=TARGET) == answer
    assert "</s>" not in ask(client, target="a</s>b")["decoder"]["key_tokens"]

    chosen = ask(client, target=TARGET, layers=[-1, 0], heads=[-1])
    for side in ("encoder", "cross"):
        whole = np.array(answer[side]["weights"])
        np.testing.assert_array_equal(chosen[side]["weights"], whole[[-1, 0], -1:])


def test_without_a_target_the_model_translates(client):
    body = {"text": TEXT, "target": "fr", "beam_size": 1, "split_sentences": False, "model": "t5"}
    written = client.post("/v1/translate", json=body).json()["usage"]["completion_tokens"]
    answer = ask(client, pair="EN-fr", layers=[0])
    assert len(answer["decoder"]["query_tokens"]) == written
    assert "▁French" in answer["encoder"]["key_tokens"]
    assert ask(client, target="FR-ca", layers=[0]) == answer


def test_a_decoder_shows_its_own_with_grouped_heads_and_rotary(client, llama, llama_reference):
    ids = transformers.AutoTokenizer.from_pretrained(llama)(TEXT, return_tensors="pt").input_ids
    answer = ask(client, model="llama")
    assert (answer["encoder"], answer["cross"]) == (None, None)
    assert_same(answer["decoder"], llama_reference(ids, output_attentions=True).attentions)


def test_an_encoder_reads_a_target_as_its_second_text(client, encoders):
    model, tokenizer = encoders.reference("classifier")
    theirs = model(**tokenizer(TEXT, TARGET, return_tensors="pt"), output_attentions=True)
    answer = ask(client, model="classifier", target=TARGET)
    assert (answer["decoder"], answer["cross"]) == (None, None)
    assert_same(answer["encoder"], theirs.attentions)


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ({"layers": [3]}, 400, "layers are 0 to 2"),
        ({"heads": [-3]}, 400, "heads are 0 to 1"),
        ({"heads": []}, 400, "heads"),
        ({"pair": "en-de", "model": "classifier"}, 400, "does not translate"),
        ({"pair": "en-de", "model": "llama"}, 400, "does not translate"),
        ({"pair": "en-ja"}, 400, "en-de, en-fr"),
        ({"input": "a " * 200, "target": "b"}, 413, "name fewer layers"),
        ({"input": "a " * 600}, 400, "reads 512"),
        ({"input": "a " * 600, "model": "classifier"}, 400, "reads 64"),
        ({"model": "viewer"}, 400, "served for attention: t5, llama, classifier"),
        ({"model": "nobody"}, 404, "no model"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(client, body, status, words):
    assert words in ask(client, status, **body)
