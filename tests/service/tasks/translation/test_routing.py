"""Which language a text is taken to be in, and which of a model's tags a code chooses."""

from types import SimpleNamespace

import pytest
from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES

from attendant.core.errors import InvalidRequestError, StartupError
from attendant.core.languages import Pair, parse_pair, tag_of
from attendant.export.language_tags import opus_languages, token_languages
from attendant.service.config.schema import ModelConfig
from attendant.service.tasks.translation.prompts import prompts_for
from attendant.service.tasks.translation.router import Router, ServedPair
from tests import tiny_barts
from tests.service.tasks.translation.test_families import exported, serving

OPUS_TAGS = ["por", "pob", "deu", "srp_Cyrl", "srp_Latn", "cmn", "cmn_Hans", "cmn_Hant", "fr_CA"]
NLLB = token_languages({tag: token for token, tag in enumerate(FAIRSEQ_LANGUAGE_CODES)}, [])
OPUS = opus_languages("en", "mul", {f">>{tag}<<": at for at, tag in enumerate(OPUS_TAGS)})
INTERFACE = """Hello|Home|Yes|No|OK|Save|Cancel|Error|Settings|Sign in|Log out|Delete file|Menu
|Invalid argument|No data available|Add to cart|Order total|Page not found|Forgot password?"""
NAMES = """José María Fernández García|Johann Wolfgang von Goethe|Maria da Conceição dos Santos
|Università degli Studi di Milano|Call Alejandro Gutiérrez|Welcome to São José dos Campos
|Café au lait|Piña colada"""


def routes_for(pairs):
    return Router([ServedPair(None, pair) for pair in pairs])


def pairs_of(languages, wanted=None):
    manifest = SimpleNamespace(kind="encoder-decoder", prompts={}, languages=languages)
    return list(prompts_for("it", ModelConfig(source="it", languages=wanted), manifest))


def routes_of(*pairs):
    return routes_for(list(map(parse_pair, pairs)))


@pytest.fixture(scope="module")
def nllb():
    return routes_for(pairs_of(NLLB))


def sources(routes, texts, target):
    return [route.source for route in routes.detect(texts, target)]


def listed(texts):
    return [text.strip() for text in texts.split("|")]


@pytest.mark.parametrize(
    ("text", "name", "pair"),
    [
        ("Hola, necesito ayuda", "Spanish", "es-de"),
        ("Où est la gare ?", "French", "fr-de"),
        ("Ho bisogno di aiuto", "Italian", "it-de"),
        ("我的訂單還沒有送到，請幫我查詢。", "Chinese (Traditional)", "zh-Hant-de"),
    ],
)
def test_a_short_foreign_text_is_refused_by_name_with_the_command(text, name, pair):
    with pytest.raises(InvalidRequestError) as refusal:
        routes_of("en-de").detect([text], "de")
    assert str(refusal.value).startswith(f"the text is in {name}, and")
    assert str(refusal.value).endswith(f"`attendant serve --languages {pair}`")


def test_every_dialect_and_a_file_refuse_it(t5):
    text = "Hola, necesito ayuda"
    for response in (
        t5.post("/v1/translate", json={"text": text, "target": "de"}),
        t5.post("/v1/translate", json={"text": f"<p>{text}</p>", "target": "de", "format": "html"}),
        t5.post("/v1/translate/file", files={"file": ("a.txt", text)}, data={"target": "de"}),
        t5.post("/v2/translate", json={"text": [text], "target_lang": "DE"}),
        t5.post("/translate", json={"q": text, "source": "auto", "target": "de"}),
    ):
        assert response.status_code == 400
        assert "is in Spanish" in response.text
        assert "attendant serve --languages es-de" in response.text


def test_interface_strings_and_names_are_not_refused():
    routes = routes_of("en-de")
    texts = listed(INTERFACE) + listed(NAMES)
    assert [text for text in texts if sources(routes, [text], "de") != ["en"]] == []


def test_no_english_sentence_of_tatoeba_is_taken_for_another_language(data, nllb):
    lines = (data / "tatoeba" / "test.en").read_text(encoding="utf-8").splitlines()
    for routes in (routes_of("en-de"), nllb):
        assert [line for line in lines if sources(routes, [line], "de") != ["en"]] == []


@pytest.mark.parametrize("target", ["de", "en"])
@pytest.mark.parametrize("text", ["Hello", "Home", "Yes"])
def test_among_many_languages_a_word_is_in_the_likeliest(nllb, text, target):
    assert sources(nllb, [text], target) == ["en"]


def test_the_target_is_a_candidate(nllb):
    for routes in (nllb, routes_of("en-de")):
        (route,) = routes.detect(["Ich liebe dich."], "de")
        assert (route.source, route.steps) == ("de", ())


@pytest.mark.parametrize("text", ["Haus", "Danke", "Ja", "12:30"])
def test_an_unclear_text_is_not_taken_to_be_translated_already(text):
    assert sources(routes_of("de-en"), [text], "en") == ["de"]


def test_short_texts_take_the_language_of_the_rest(nllb):
    german = "Der Zug hat heute leider wieder eine Stunde Verspätung."
    assert sources(nllb, ["Name"], "fr") == ["en"]
    assert sources(nllb, ["Name", german, "Ja", "12:30"], "fr") == ["de"] * 4
    assert sources(nllb, ["Name", "Ja", "Nein", "Speichern", "Abbrechen"], "fr") == ["de"] * 5
    assert sources(nllb, [german, "Ho bisogno di aiuto"], "fr") == ["de", "it"]


def test_a_detected_text_has_its_script(nllb):
    simplified, traditional = "我的订单还没有送到", "我的訂單還沒有送到"
    assert sources(nllb, [simplified, traditional], "de") == ["zh", "zh-Hant"]
    assert [len(r.steps) for r in nllb.detect([simplified, traditional], "zh")] == [0, 1]


@pytest.mark.parametrize(
    ("languages", "tags", "expected"),
    [
        (OPUS, OPUS_TAGS, {"pt-BR": "pob", "pob": "pob", "pt": "por", "PT_pt": "por"}),
        (OPUS, OPUS_TAGS, {"sr": "srp_Cyrl", "sr-latn-RS": "srp_Latn", "sr-ME": "srp_Latn"}),
        (OPUS, OPUS_TAGS, {"zh": "cmn_Hans", "zh-TW": "cmn_Hant", "de-AT": "deu", "fr": "fr_CA"}),
        (NLLB, FAIRSEQ_LANGUAGE_CODES, {"ps": "pbt_Arab", "pbt": "pbt_Arab", "qu": "quy_Latn"}),
        (NLLB, FAIRSEQ_LANGUAGE_CODES, {"zh-Hant": "zho_Hant", "zh-SG": "zho_Hans"}),
        (NLLB, FAIRSEQ_LANGUAGE_CODES, {"fa": "pes_Arab", "fa-AF": "prs_Arab", "prs": "prs_Arab"}),
        (NLLB, FAIRSEQ_LANGUAGE_CODES, {"pt-BR": "por_Latn", "nb-NO": "nob_Latn"}),
        (NLLB, FAIRSEQ_LANGUAGE_CODES, {"crh": "crh_Latn", "ko-KR": "kor_Hang", "apc": "apc_Arab"}),
    ],
)
def test_a_code_chooses_the_models_own_tag(languages, tags, expected):
    routes = routes_for([Pair("en", code) for code in languages.targets])
    targets = {code: routes.find("en", tag_of(code)).steps[0].pair.target for code in expected}
    assert {code: tags[languages.targets[target]] for code, target in targets.items()} == expected


@pytest.mark.parametrize("code", ["sr-Latn", "sr-ME", "sh", "uz-Cyrl", "crh-Cyrl", "ja-Latn"])
def test_a_script_that_no_model_writes_is_refused(nllb, code):
    with pytest.raises(InvalidRequestError, match=f"translates from en into {code};"):
        nllb.find("en", code)
    with pytest.raises(StartupError, match="does not write"):
        pairs_of(NLLB, [f"en-{code}"])


def test_a_source_is_read_in_any_script_but_is_not_its_own_translation():
    routes = routes_of("zh-en", "en-zh", "pt-en", "en-pt-BR")
    assert routes.find("zh-TW", "en").source == "zh"
    assert routes.find("pt", "pt-BR").steps == ()
    with pytest.raises(InvalidRequestError, match="from zh-Hant into zh"):
        routes.find("zh-Hant", "zh")


def test_a_configured_target_comes_with_its_regions():
    assert list(map(str, pairs_of(OPUS, ["en-pt", "en-zh"]))) == ["en-pt", "en-zh", "en-pt-BR"]


def test_the_codes_of_many_language_models_are_bcp_47():
    codes = [*NLLB.targets, *OPUS.targets]
    assert [code for code in codes if tag_of(code) != code] == []


@pytest.mark.parametrize("group", ["mul", "ROMANCE", "roa", "zlw", "gmq", "ces_slk", "itc", "sla"])
def test_the_name_of_a_group_is_no_language(group):
    assert opus_languages(group, "en", {}).sources == {}


@pytest.mark.parametrize(
    ("text", "pair"),
    [
        ("EN_de", ("en", "de")),
        ("en-pt-br", ("en", "pt-BR")),
        ("pt-br-en", ("pt-BR", "en")),
        ("fr-CA-de", ("fr-CA", "de")),
        ("fr-ca-DE", ("fr", "ca-DE")),
        ("zh-hant-es-419", ("zh-Hant", "es-419")),
    ],
)
def test_a_pair_may_have_scripts_and_regions(text, pair):
    assert parse_pair(text) == pair


def test_every_route_gives_the_model_its_regional_tag(tmp_path):
    folder = tiny_barts.save_marian(
        tmp_path / "opus", "en", "mul", ["por", "pob", "deu", "cmn_Hans"]
    )
    text = "We bought the house"
    model = {"source": exported(folder), "quality_checks": False}
    with serving({"opus": model}) as client:

        def own(target):
            answer = client.post("/v1/translate", json={"text": text, "target": target}).json()
            return answer["translations"][0]["text"]

        def libre(target):
            return client.post("/translate", json={"q": text, "source": "en", "target": target})

        def deepl(target):
            return client.post("/v2/translate", json={"text": [text], "target_lang": target})

        def file(target):
            fields = {"target": target, "output": "json"}
            return client.post("/v1/translate/file", files={"file": ("a.txt", text)}, data=fields)

        for code, tag in (("pt-BR", ">>pob<<"), ("pt-PT", ">>por<<")):
            for fields in ({"pair": f"en-{code}"}, {"target": code}):
                maps = client.post("/v1/attention", json={"input": text, **fields}).json()
                assert maps["encoder"]["key_tokens"][0] == tag
        assert own("pt-BR") != own("pt") == own("pt-PT")
        assert libre("pb").json()["translatedText"] == own("pt-BR")
        assert deepl("PT-BR").json()["translations"][0]["text"] == own("pt-BR")
        names = [file(code).json()["filename"] for code in ("pt_br", "pt-PT", "de-AT")]
        assert names == ["a.pt-BR.txt", "a.pt.txt", "a.de.txt"]
        for refused in (libre("zt"), deepl("ZH-HANT"), file("zh-TW"), file("de-Cyrl")):
            assert refused.status_code == 400
        targets = client.get("/v2/languages", params={"type": "target"}).json()
        assert [each["language"] for each in targets] == ["DE", "PT-BR", "PT-PT", "ZH", "ZH-HANS"]
        assert client.post("/detect", json={"q": "Yes"}).json()[0]["language"] == "en"
