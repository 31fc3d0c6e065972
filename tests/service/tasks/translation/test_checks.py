"""What the real t5-small invents, copies, changes or drops unless its work is checked."""

import json
import re

import polib
import pytest

COMPLAINTS = {
    "The staff was rude.": "unhöflich|unfreundlich|grob",
    "The room was clean.": "Zimmer war sauber",
    "The bed was dirty.": "Bett war schmutzig",
    "The service was slow.": "langsam",
    "I was charged $20.": r"^(Ich|Mir).*(\$ ?20|20\s(\$|Dollar))",
    "The food was cold.": "Essen war kalt",
    "The price was too high.": "Preis war zu hoch",
}
PRAISE = re.compile(r"(?i)\bfreundlich|Frühstück|zentral|friendly|helpful")


def translate(t5, text, target="de", **fields):
    response = t5.post("/v1/translate", json={"text": text, "target": target, **fields})
    assert response.status_code == 200, response.text
    return response.json()["translations"]


@pytest.mark.parametrize("fields", [{}, {"beam_size": 1}, {"split_sentences": False}])
def test_a_complaint_does_not_become_praise(t5, fields):
    results = translate(t5, list(COMPLAINTS), **fields)
    for wanted, result in zip(COMPLAINTS.values(), results, strict=True):
        assert re.search(wanted, result["text"]), result
        assert not PRAISE.search(result["text"])
        assert result["warnings"] == []


@pytest.mark.parametrize("beam_size", [1, 4])
@pytest.mark.parametrize(
    ("target", "text", "wanted"),
    [
        ("fr", "The hotel was noisy.", "bruyant"),
        ("fr", "The wifi didn't work.", "wifi"),
        (
            "de",
            "The hotel is far from the centre, the walls are thin, the beds are hard and the air "
            "conditioning was broken for our whole stay.",
            "weit vom Zentrum.* Klimaanlage",
        ),
        (
            "fr",
            "We stayed for three nights and the breakfast was cold every morning, the coffee was "
            "undrinkable and nobody cleaned the tables.",
            "trois nuits.* froid",
        ),
    ],
)
def test_a_long_invention_or_an_invented_clause_is_found_too(t5, target, text, wanted, beam_size):
    (result,) = translate(t5, text, target, beam_size=beam_size)
    assert re.search(wanted, result["text"]), result


def test_no_alternative_and_no_stream_has_praise(t5):
    results = translate(t5, list(COMPLAINTS)[:4], alternatives=3)
    others = [text for result in results for text in result["alternatives"]]
    assert others
    assert not any(map(PRAISE.search, others)), others
    body = {"text": "The staff was rude. The bed was dirty.", "target": "de", "stream": True}
    *events, _, _ = t5.post("/v1/translate", json=body).text.strip().split("\n\n")
    streamed = "".join(json.loads(event.removeprefix("data: "))["delta"] for event in events)
    assert streamed == f"{results[0]['text']} {results[2]['text']}"


def test_other_services_routes_are_checked_too(t5):
    text = "The bed was dirty."
    deepl = t5.post("/v2/translate", json={"text": [text], "target_lang": "DE"}).json()
    libre = t5.post("/translate", json={"q": text, "target": "de"}).json()
    assert deepl["translations"][0]["text"] == libre["translatedText"] == "Das Bett war schmutzig."


def test_true_praise_is_translated(t5):
    (result,) = translate(t5, "The staff was very friendly.")
    assert re.search("Personal war sehr freundlich", result["text"])


@pytest.mark.parametrize(
    ("target", "text", "wanted"),
    [
        ("de", "Good morning, and welcome to the show.", "Morgen.* willkommen"),
        ("de", "I was charged $49.99 twice.", r"^(Ich|Mir).*49,99"),
        ("fr", "The parcel weighs 1,250 kg and costs $3,499.95.", r"1\s250 kg.* 3\s499,95\s\$"),
        ("fr", "We charged you £19.99.", r"^Nous[^$]*19,99\s£\.$"),
        ("fr", "A late fee of ¥5,000 applies after 30 days.", r"^[^$¥]*¥5\s000[^$¥]*30 jours"),
        ("fr", "Your balance is -$5.", r"solde.* -5\s\$"),
        ("fr", "The temperature is -5 degrees.", "température.* -5 degré"),
        ("fr", "It starts at 4:15 a.m.", r"à 0?4\s?[:h]\s?15\.$"),
        ("de", "The room has 48 ㎡.", r"Zimmer hat 48 (㎡|m²)\.$"),
        ("de", "The shop is open from 9 to 5 pm.", r"von 9\b.* bis 17"),
        ("de", '"The staff was rude."', r'^["„“]Das Personal war un\w+(\.["“”]|["“”]\.)$'),
        ("fr", '"The service was slow."', r"^«.*lent.*»\.?$"),
        ("de", "The driver was impolite.", "unhöflich|unfreundlich|nicht höflich"),
        ("de", "It will without doubt be a long path.", "^Es wird (zweifellos|ohne Zweifel) ein"),
        ("de", "Checkout", "^(?!Checkout)"),
        ("de", "It is 6 feet tall.", "6 Fuß"),
        ("fr", "Delivery takes 3-5 days.", r"livraison.* 3\D+5 jours"),
        ("de", "The value ''{0}'' is not valid.", r"''\{0\}'' ist (nicht |un)gültig"),
        ("de", "Could not open %s: %s", "%s nicht öffnen: %s"),
    ],
)
def test_what_the_source_says_survives(t5, target, text, wanted):
    (result,) = translate(t5, text, target)
    assert re.search(wanted, result["text"]), result
    assert result["warnings"] == []


@pytest.mark.parametrize("target", ["de", "fr"])
def test_a_word_that_only_seems_to_negate_is_no_fault(t5, target):
    words = ["distance", "display", "discussion", "district", "income", "importance", "impact"]
    for result in translate(t5, [f"The {word} is small." for word in words], target, source="en"):
        assert result["warnings"] == [], result


def test_a_retry_of_a_long_sentence_has_to_bring_its_negation_back(t5, newstest):
    (text,) = [line for line in newstest[0] if "NSA.gov was not accessible" in line]
    (result,) = translate(t5, text, beam_size=1)
    assert re.search("nicht|unzugänglich", result["text"]), result


@pytest.mark.parametrize(
    ("kind", "row"),
    [("html", "<tr><td>{}</td><td>{}</td></tr>"), ("markdown", "| {} | {} |\n| - | - |\n")],
)
def test_a_table_cell_with_only_a_number_reads_rightly(t5, kind, row):
    (result,) = translate(t5, row.format("The house", "1,250"), format=kind)
    assert result["text"] == row.format("Das Haus", "1.250")


def test_a_count_goes_where_the_target_has_it(t5):
    template = 'msgid "%d minutes ago"\nmsgstr ""\n\nmsgid "%d minute ago"\n'
    template += 'msgid_plural "%d minutes ago"\nmsgstr[0] ""\nmsgstr[1] ""\n'
    response = t5.post(
        "/v1/translate/file", data={"target": "fr"}, files={"file": ("a.pot", template)}
    )
    alone, plural = polib.pofile(response.text)
    forms = [form.lower() for form in (alone.msgstr, *plural.msgstr_plural.values())]
    assert forms[:3] == ["il y a %d minutes", "il y a %d minute", "il y a %d minutes"]


def test_another_language_than_the_named_one_is_not_passed_off_as_translated(t5):
    text = "Le train a encore une heure de retard ce matin."
    (result,) = translate(t5, text, source="en")
    (warning,) = result["warnings"]
    assert (result["text"], warning["code"]) == (text, "not_translated")
    assert "French" in warning["message"]


@pytest.mark.parametrize("target", ["de", "fr"])
def test_no_retry_makes_a_word_of_a_name(t5, target):
    names = ["Tom", "Peter", "Mary", "Jack", "Rose", "Bill Gates"]
    assert [each["text"] for each in translate(t5, names, target, source="en")] == names


def test_a_name_or_a_symbol_is_its_own_translation(t5):
    texts = ["Berlin", "John Smith", "PDF", "5 kg"]
    results = translate(t5, texts, source="en")
    assert [(each["text"], each["warnings"]) for each in results] == [(t, []) for t in texts]
