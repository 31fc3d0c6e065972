"""`serve --languages`, against a mock of the hub that has OPUS-MT's names and layouts."""

import json
import shutil

import pytest
from fastapi.testclient import TestClient
from huggingface_hub import constants

from attendant.core.errors import StartupError
from attendant.core.languages import parse_pair
from attendant.service.api.app import make_api
from attendant.service.api.state import make_services
from attendant.service.cli.main import main
from attendant.service.config.sources import validate_config
from attendant.service.serve import launch
from attendant.service.serve.bundles import ensure_bundles, home_folder
from attendant.service.serve.language_pairs import parse_pairs, with_pairs
from attendant.service.serve.network import free_ports
from attendant.service.serve.opus_mt import find_model
from tests import mock_hub, tiny_barts
from tests.graph_samples import ThreadWorkers

TAGS = {
    "opus-mt-de-en": "",
    "opus-mt-en-fr": "",
    "opus-mt-tc-big-en-fr": "",
    "opus-mt-en-jap": "",
    "opus-tatoeba-en-ja": "",
    "opus-mt-en-tl": "",
    "opus-mt-swc-en": "",
    "opus-mt-en-uk": "",
    "opus-mt-tc-big-en-ko": "",
    "opus-mt-tc-big-en-pt": "pob por",
    "opus-mt-zh-en": "",
    "opus-mt-en-zh": "cmn cmn_Hans cmn_Hant yue_Hant",
    "opus-mt-ROMANCE-en": "",
    "opus-mt-en-zlw": "ces pol",
    "opus-mt-en-zls": "hrv slv srp_Cyrl srp_Latn",
    "opus-mt-en-inc": "hin",
    "opus-mt-en-mul": "ben tha zul",
    "opus-mt-mul-en": "",
}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with mock_hub.running() as hub:
        monkeypatch.setenv("ATTENDANT_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        for name, tags in TAGS.items():
            (folder := tmp_path / name).mkdir()
            names = ["</s>", *(f">>{tag}<<" for tag in tags.split())]
            (folder / "vocab.json").write_text(json.dumps({n: i for i, n in enumerate(names)}))
            (folder / "config.json").write_text("{}")
            hub.repositories[f"Helsinki-NLP/{name}"] = folder
        yield hub


@pytest.fixture
def config(fp32):
    """Its model has en-de and en-fr."""
    return validate_config({"models": {"tiny": {"source": str(fp32.folder)}}})


@pytest.mark.parametrize(
    ("pair", "model"),
    [
        ("deu-eng", "opus-mt-de-en"),
        ("en-fr-CA", "opus-mt-en-fr"),
        ("en-ja", "opus-tatoeba-en-ja"),
        ("en-fil", "opus-mt-en-tl"),
        ("sw-en", "opus-mt-swc-en"),
        ("en-pt-BR", "opus-mt-tc-big-en-pt"),
        ("en-zh-Hant", "opus-mt-en-zh"),
        ("zh-Hant-en", "opus-mt-zh-en"),
        ("pt-en", "opus-mt-ROMANCE-en"),
        ("en-pl", "opus-mt-en-zlw"),
        ("en-sr-Latn", "opus-mt-en-zls"),
        ("en-bn", "opus-mt-en-mul"),
        ("zu-en", "opus-mt-mul-en"),
        ("en-ko", None),
        ("en-uk-Latn", None),
        ("chr-en", None),
        ("de-pl", None),
    ],
)
def test_a_pair_finds_its_model_under_opus_names(hub, pair, model):
    assert find_model(parse_pair(pair)) == (model and f"Helsinki-NLP/{model}")


def test_the_flag_serves_through_english_and_starts_again_offline(
    hub, fp32, tmp_path, monkeypatch, capsys
):
    hub.repositories |= {
        "Helsinki-NLP/opus-mt-de-en": tiny_barts.save_marian(tmp_path / "de-en"),
        "Helsinki-NLP/opus-mt-en-zlw": tiny_barts.save_marian(
            tmp_path / "en-zlw", "eng", "zlw", ["ces", "pol"]
        ),
    }
    started = []
    monkeypatch.setattr(
        launch, "launch", lambda config, bundles, *_: started.append((config, bundles))
    )
    command = ["serve", f"--model=tiny={fp32.folder}", f"--port={free_ports(1)[0]}"]
    command += ["--languages=de-pl,en-fr", "--languages=en-cs", "--precision=fp32"]
    assert main(command) == 0
    assert "no model for de-pl, so it goes through English" in capsys.readouterr().err
    hub.asked, hub.refuses = [], True
    assert (main(command), hub.asked) == (0, [])
    assert started[0] == started[1]

    config, bundles = started[1]
    assert {bundle.manifest.precision for bundle in bundles.by_name.values()} == {"fp32"}
    services = make_services(config, bundles, ThreadWorkers())
    with TestClient(make_api(services), "http://localhost") as client:
        pairs = [tuple(each.values()) for each in client.get("/v1/languages").json()["data"]]
        answer = client.post("/v1/translate", json={"text": "a", "source": "de", "target": "pl"})
    services.registry.close()
    assert pairs == [
        ("en", "de", "tiny"),
        ("en", "fr", "tiny"),
        ("de", "en", "opus-mt-de-en"),
        ("en", "pl", "opus-mt-en-zlw"),
        ("en", "cs", "opus-mt-en-zlw"),
    ]
    assert answer.json()["model"] == "opus-mt-de-en+opus-mt-en-zlw"


def test_a_pair_that_is_served_asks_the_hub_nothing(hub, config):
    served, _ = with_pairs(config, parse_pairs(["en-de-AT, eng-fra"]), ensure_bundles)
    assert (served, hub.asked) == (config, [])


def test_a_hub_that_refuses_is_not_taken_to_lack_the_model(hub, config):
    hub.refuses = True
    with pytest.raises(StartupError, match=r"cannot look up Helsinki-NLP/opus-mt-de-en .*403"):
        with_pairs(config, parse_pairs(["de-en"]), ensure_bundles)
    assert hub.asked == ["Helsinki-NLP/opus-mt-de-en"]


def test_without_the_hub_what_is_at_hand_serves(hub, fp32):
    hub.refuses = True
    shutil.copytree(fp32.folder, home_folder("Helsinki-NLP/opus-mt-en-de", None, "int8"))
    into_english = {"source": str(fp32.folder), "languages": ["nl-en"], "prompt": ""}
    config = validate_config({"models": {"dutch": into_english}})
    served, bundles = with_pairs(config, parse_pairs(["en-de,nl-de"]), ensure_bundles)
    assert list(served.models) == list(bundles.by_name) == ["dutch", "opus-mt-en-de"]


def test_a_pair_without_a_model_names_the_missing_leg(hub, config):
    with pytest.raises(StartupError, match="de-ko: OPUS-MT has no model from English into Korean"):
        with_pairs(config, parse_pairs(["de-ko"]), ensure_bundles)


@pytest.mark.parametrize(
    ("flag", "said"),
    [
        ("de", "'de' is not one"),
        ("de-en,", "'' is not one"),
        ("german-english", "takes pairs such as de-en,en-es"),
        ("en-jp", "jp is not the code of a language"),
        ("de-deu", "names one language twice"),
    ],
)
def test_a_bad_flag_is_one_line_before_any_export(hub, capsys, flag, said):
    assert main(["serve", "--languages", flag]) == 1
    assert said in capsys.readouterr().err
    assert hub.asked == []
