"""Marian, M2M100, NLLB and BART beside transformers, and several of them served together."""

from functools import partial

import pytest
import torch
import transformers
from fastapi.testclient import TestClient

from attendant.export.pipeline import export_bundle
from attendant.export.runtime.tokenizer import Tokenizer
from attendant.service.bundles import ensure_bundles
from attendant.service.config_sources import validate_config
from attendant.service.http.api import make_api
from attendant.service.http.state import make_services
from attendant.service.translation.plan import Planner
from tests import tiny_barts
from tests.graphs import ThreadWorkers

SAVERS = {
    "opus": tiny_barts.save_marian,
    "romance": partial(tiny_barts.save_marian, source="eng", target="roa", targets=["fra", "spa"]),
    "m2m": tiny_barts.save_m2m100,
    "nllb": tiny_barts.save_nllb,
    "bart": tiny_barts.save_bart,
}
LINES = tiny_barts.corpus(6, seed=1)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {name: save(tmp_path_factory.mktemp("tiny") / name) for name, save in SAVERS.items()}


@pytest.fixture(scope="module")
def bundles(folders):
    return {
        name: export_bundle(str(folder), folder.parent / "fp32", precision="fp32").bundle
        for name, folder in folders.items()
    }


@pytest.fixture(scope="module")
def client(bundles):
    models = {name: {"source": str(bundle.folder)} for name, bundle in bundles.items()}
    models["m2m"]["languages"] = ["ru-ja"]
    models["nllb"]["languages"] = ["ko-zh", "ko-zh-Hant"]
    models["bart"]["languages"] = ["nl-sv"]
    config = validate_config({"models": models})
    services = make_services(config, ensure_bundles(config), ThreadWorkers())
    with TestClient(make_api(services)) as client:
        yield client
    services.catalog.close()


def translate(client, text, **fields):
    return client.post("/v1/translate", json={"text": text, "split_sentences": False, **fields})


def generated(folder, line, beam_size, room, lead="", source=None, forced=None):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    options = {"num_beams": beam_size, "forced_eos_token_id": None, "max_new_tokens": room}
    if beam_size > 1:
        options["early_stopping"] = True
    if source:
        tokenizer.src_lang = source
        options["forced_bos_token_id"] = tokenizer.convert_tokens_to_ids(forced)
    if model.config.model_type == "marian":
        options["bad_words_ids"] = [[tokenizer.pad_token_id]]
    inputs = tokenizer(lead + line, return_tensors="pt")
    with torch.no_grad():
        tokens = model.generate(**inputs, **options)[0].tolist()
    return inputs.input_ids[0].tolist(), tokens


@pytest.mark.filterwarnings("ignore:.*sacremoses")
@pytest.mark.parametrize("beam_size", [1, 3])
@pytest.mark.parametrize(
    ("name", "source", "target", "cues"),
    [
        ("opus", "de", "en", {}),
        ("romance", "en", "es", {"lead": ">>spa<< "}),
        ("m2m", "ru", "ja", {"source": "ru", "forced": "__ja__"}),
        ("nllb", "ko", "zh-Hant", {"source": "kor_Hang", "forced": "zho_Hant"}),
        ("bart", "nl", "sv", {}),
    ],
)
def test_the_tokens_are_those_of_transformers(
    client, folders, bundles, name, source, target, cues, beam_size
):
    tokenizer = Tokenizer(bundles[name])
    planner = Planner(tokenizer, bundles[name].manifest, source, "", target)
    answer = translate(client, LINES, source=source, target=target, beam_size=beam_size).json()
    assert answer["model"] == name
    for line, ours in zip(LINES, answer["translations"], strict=True):
        prompt = planner.exactly(line).prompt
        room = prompt.max_tokens + len(prompt.start) - 1
        read, written = generated(folders[name], line, beam_size, room, **cues)
        assert (list(prompt.source), list(prompt.start)) == (read, written[: len(prompt.start)])
        expected = tokenizer.decode(written[len(prompt.start) :])
        assert ours["text"].split() == (expected.split() or line.split())
    assert len({each["text"] for each in answer["translations"]}) > 1


@pytest.mark.parametrize("name", ["opus", "nllb"])
def test_int8_passes_the_exports_own_check(folders, tmp_path, name):
    assert export_bundle(str(folders[name]), tmp_path, precision="int8").bundle.manifest.languages


def test_a_models_languages_come_from_its_tokeniser(bundles):
    romance, m2m, nllb = (bundles[name].manifest.languages for name in ("romance", "m2m", "nllb"))
    assert (list(romance.sources), list(romance.targets)) == (["en"], ["es", "fr"])
    assert (len(m2m.targets), len(nllb.targets)) == (100, 202)
    assert {"de", "ar", "zh", "zh-Hant", "fa", "no"} <= nllb.targets.keys()


def test_without_a_direct_pair_a_text_goes_through_english(client):
    first = translate(client, LINES, source="de", target="en").json()
    english = [each["text"] for each in first["translations"]]
    second = translate(client, english, source="en", target="fr").json()
    through = translate(client, LINES, source="deu", target="FR").json()
    assert through["model"] == "opus+romance"
    assert [t["text"] for t in through["translations"]] == [
        t["text"] for t in second["translations"]
    ]
    assert through["usage"] == {k: n + second["usage"][k] for k, n in first["usage"].items()}


def test_a_placeholder_a_tag_and_a_term_survive_both_legs(client):
    options = {"source": "de", "target": "fr", "format": "html", "glossary": {"cat": "chat noir"}}
    (result,) = translate(client, "the <b>cat</b> is {x} late", **options).json()["translations"]
    assert [result["text"].count(part) for part in ("<b>", "</b>", "{x}", "chat noir")] == [1] * 4


def test_each_text_is_detected_and_takes_its_own_route(client):
    texts = [
        "Der Zug hat heute leider wieder eine Stunde Verspätung.",
        "The train is running an hour late again this morning.",
        "Le train a encore une heure de retard ce matin.",
        "12:30",
    ]
    results = translate(client, texts, target="fr", split_sentences=True).json()["translations"]
    assert [each["source"] for each in results] == ["de", "en", "fr", "en"]
    assert (results[2]["text"], results[2]["warnings"][0]["code"]) == (texts[2], "same_language")


def test_a_text_that_is_clearly_in_an_unserved_language_is_refused_by_name(client):
    texts = ["Ciao!", "Il treno ha di nuovo un'ora di ritardo questa mattina."]
    error = translate(client, texts, target="fr").json()["error"]
    assert error["message"].startswith("text[1] is in Italian, and no served model translates")
    assert translate(client, texts[0], target="fr").status_code == 200


def test_a_region_chooses_the_script(client):
    simple, taiwan, named = (
        translate(client, LINES, source="ko", target=tag).json()
        for tag in ("zh-CN", "zh_tw", "zh-Hant")
    )
    assert simple != taiwan == named
