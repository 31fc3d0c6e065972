"""Each family of translation models beside transformers, and several of them served together."""

import json
import shutil
from contextlib import contextmanager
from functools import cache, partial

import pytest
import torch
import transformers
from fastapi.testclient import TestClient

from attendant.core.errors import CheckpointError
from attendant.export.pipeline import export_bundle
from attendant.runtime.bundle.files import MANIFEST, TARGET_TOKENIZER
from attendant.runtime.tokenizer import Tokenizer
from attendant.service.api.app import make_api
from attendant.service.api.state import make_services
from attendant.service.config.sources import validate_config
from attendant.service.serve.bundles import ensure_bundles
from attendant.service.tasks.translation.prompts import PairModel
from tests import tiny_barts
from tests.graph_samples import ThreadWorkers

SAVERS = {
    "opus": tiny_barts.save_marian,
    "romance": partial(tiny_barts.save_marian, source="eng", target="roa", targets=["fra", "spa"]),
    "m2m": tiny_barts.save_m2m100,
    "nllb": tiny_barts.save_nllb,
    "bart": tiny_barts.save_bart,
    "own-head": partial(tiny_barts.save_marian, source="cs", target="sk", own_head=True),
    "two-sided": tiny_barts.save_marian_with_two_vocabularies,
    "mbart": tiny_barts.save_mbart,
    "madlad": tiny_barts.save_madlad,
}
LINES = tiny_barts.corpus(6, seed=1)


def exported(folder):
    """A bundle's folder. Serving the checkpoint would export it in a new process, which is slow."""
    bundle = export_bundle(str(folder), folder.with_suffix(".fp32"), precision="fp32").bundle
    return str(bundle.folder)


@contextmanager
def serving(models):
    config = validate_config({"models": models})
    services = make_services(config, ensure_bundles(config), ThreadWorkers())
    with TestClient(make_api(services), "http://localhost") as client:
        yield client
    services.registry.close()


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
    models = {
        name: {"source": str(bundle.folder), "quality_checks": False}
        for name, bundle in bundles.items()
    }
    models["m2m"]["languages"] = ["ru-ja"]
    models["nllb"]["languages"] = ["ko-zh", "ko-zh-Hant"]
    models["bart"]["languages"] = ["nl-sv"]
    models["mbart"]["languages"] = ["tr-hi"]
    models["madlad"]["languages"] = ["da-is"]
    with serving(models) as client:
        yield client


def translate(client, text, **fields):
    return client.post("/v1/translate", json={"text": text, "split_sentences": False, **fields})


@cache
def reference(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return tokenizer, transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)


def generated(folder, line, beam_size, room, lead="", source=None, forced=None):
    tokenizer, model = reference(folder)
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
        ("own-head", "cs", "sk", {}),
        ("two-sided", "fi", "et", {}),
        ("mbart", "tr", "hi", {"source": "tr_TR", "forced": "hi_IN"}),
        ("madlad", "da", "is", {"lead": "<2is> "}),
    ],
)
def test_the_tokens_are_those_of_transformers(
    client, folders, bundles, name, source, target, cues, beam_size
):
    tokenizer = Tokenizer(bundles[name])
    prefix = bundles[name].manifest.languages.target_prompts.get(target, "")
    model = PairModel(tokenizer, bundles[name].manifest, source, prefix, target)
    answer = translate(client, LINES, source=source, target=target, beam_size=beam_size).json()
    assert answer["model"] == name
    for line, ours in zip(LINES, answer["translations"], strict=True):
        prompt = model.encode(line)
        room = prompt.max_tokens + len(prompt.start) - 1
        read, written = generated(folders[name], line, beam_size, room, **cues)
        assert (list(prompt.source), list(prompt.start)) == (read, written[: len(prompt.start)])
        expected = tokenizer.decode(written[len(prompt.start) :])
        assert ours["text"].split() == expected.split() or not expected  # That is retried.
    assert len({each["text"] for each in answer["translations"]}) > 1


@pytest.mark.parametrize("name", ["opus", "nllb", "two-sided", "mbart", "madlad"])
def test_int8_passes_the_exports_own_check(folders, tmp_path, name):
    assert export_bundle(str(folders[name]), tmp_path, precision="int8").bundle.manifest.languages


def test_a_models_languages_come_from_its_tokeniser(bundles):
    romance, m2m, nllb = (bundles[name].manifest.languages for name in ("romance", "m2m", "nllb"))
    assert (list(romance.sources), list(romance.targets)) == (["en"], ["es", "fr"])
    assert (len(m2m.targets), len(nllb.targets)) == (100, 202)
    assert {"de", "ar", "zh", "zh-Hant", "fa", "no"} <= nllb.targets.keys()


def test_mbart_and_madlad_name_their_languages(bundles):
    mbart, madlad = (bundles[name].manifest.languages for name in ("mbart", "madlad"))
    assert (len(mbart.targets), {"ar", "zh", "en", "fil"} - mbart.targets.keys()) == (52, set())
    assert list(madlad.sources) == ["da", "fr", "is", "zh", "zh-Hant"]
    assert list(madlad.targets) == ["da", "fr", "fr-CA", "is", "zh", "zh-Hant"]
    assert madlad.target_prompts["zh-Hant"] == "<2zh_Hant> "


def test_madlad_reads_an_unknown_character_as_unknown_and_not_as_the_end(bundles):
    tokenized = Tokenizer(bundles["madlad"]).encode("the ж cat")
    assert (tokenized.unknown, tokenized.ids.count(0), tokenized.ids.count(2)) == ("ж", 1, 1)


def test_an_mbart_that_forces_one_language_writes_only_that(tmp_path):
    folder = tiny_barts.save_mbart(tmp_path / "many-to-one", only_target="en_XX")
    bundle = export_bundle(str(folder), tmp_path / "out", precision="fp32").bundle
    assert list(bundle.manifest.languages.targets) == ["en"]


def test_the_first_mbart_is_refused(tmp_path):
    folder = tiny_barts.save_mbart(tmp_path / "cc25", transformers.MBartTokenizer)
    with pytest.raises(CheckpointError, match="only mBART-50"):
        export_bundle(str(folder), tmp_path / "out")


@pytest.mark.filterwarnings("ignore:.*sacremoses")
def test_every_route_spells_each_side_in_its_own_vocabulary(client, folders):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folders["two-sided"])
    line, model = LINES[0], {"model": "two-sided"}
    read, written = generated(folders["two-sided"], line, 1, 12)
    expected = tokenizer.decode(written, skip_special_tokens=True)
    assert expected == expected.upper() != ""
    assert (
        translate(client, line, source="fi", target="et", beam_size=1)
        .json()["translations"][0]["text"]
        .startswith(expected)
    )

    asked = {**model, "prompt": read[:-1], "temperature": 0, "max_tokens": 1, "echo": True}
    assert client.post("/v1/completions", json=asked).json()["choices"][0]["text"].startswith(line)
    asked = {**model, "prompt": line, "temperature": 0, "max_tokens": 12}
    assert client.post("/v1/completions", json=asked).json()["choices"][0]["text"] == expected
    beyond = {**model, "prompt": [tokenizer.vocab_size]}
    assert client.post("/v1/completions", json=beyond).status_code == 400
    biased = {**asked, "logit_bias": {tokenizer.vocab_size: 1}}
    assert client.post("/v1/completions", json=biased).status_code == 200

    maps = client.post("/v1/attention", json={**model, "input": line, "target": "THE CAT"}).json()
    assert maps["cross"]["key_tokens"] == [*tokenizer.tokenize(line), "</s>"]
    assert maps["cross"]["query_tokens"][1:] == tokenizer.spm_target.encode("THE CAT", out_type=str)


def test_a_bundle_of_format_4_serves_as_it_did(bundles, client, tmp_path):
    """It has one tokeniser, and the model's own names for its languages."""
    old = shutil.copytree(bundles["romance"].folder, tmp_path / "old")
    manifest = json.loads((old / MANIFEST).read_text()) | {"format_version": 4}
    (old / TARGET_TOKENIZER).unlink()
    del manifest["target_tokenizer"], manifest["sha256"][TARGET_TOKENIZER]
    del manifest["shape"]["source_vocabulary"], manifest["languages"]["target_prompts"]
    manifest["languages"]["targets"]["pob"] = manifest["languages"]["targets"].pop("es")
    (old / MANIFEST).write_text(json.dumps(manifest))
    expected = translate(client, LINES, source="en", target="es").json()["translations"]
    with serving({"old": {"source": str(old), "quality_checks": False}}) as served:
        for target in ("pob", "pt-BR"):
            answer = translate(served, LINES, source="en", target=target).json()
            assert answer["translations"] == expected
        assert served.post("/v1/attention", json={"input": "a", "target": "a cat"}).is_success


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


def test_a_placeholder_a_tag_and_a_term_survive_both_models_of_a_pivot(client):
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
    error = translate(client, texts[1], target="fr").json()["error"]
    assert error["message"].startswith("the text is in Italian, and no served model translates")
    short, long = translate(client, texts, target="fr").json()["translations"]
    assert (short["text"] != texts[0], long["text"]) == (True, texts[1])
    assert error["message"] in long["warnings"][0]["message"]


def test_a_region_chooses_the_script(client):
    simple, taiwan, named = (
        translate(client, LINES, source="ko", target=tag).json()
        for tag in ("zh-CN", "zh_tw", "zh-Hant")
    )
    assert simple != taiwan == named
