"""Numbers, signs, currencies, units and times, in translations that a test writes."""

from decimal import Decimal

import pytest
from babel.numbers import format_decimal, parse_decimal
from hypothesis import given
from hypothesis import strategies as st

from attendant.service.tasks.translation.facts import compare, localized, protect_all
from attendant.service.tasks.translation.quantities import conventions_of


def compared(source, translated, pair):
    return compare(source, translated, *map(conventions_of, pair.split("-")))


def edited(text, edits):
    for (start, stop), written in sorted(edits, reverse=True):
        text = text[:start] + written + text[stop:]
    return text


@pytest.mark.parametrize(
    ("pair", "source", "translated"),
    [
        ("en-fr", "It costs $3,499.95.", "Il coûte 3 499,95 $."),
        ("en-fr", "The total is $1,299.00.", "Le total est de 1 299 dollars."),
        ("en-fr", "It costs £15.", "Il coûte 15 livres sterling."),
        ("en-de", "They lost $2.5bn.", "Sie verloren 2,5 Milliarden Dollar."),
        ("en-de", "About £5m.", "Etwa 5 Mio. Pfund."),
        ("en-de", "Between 5 and 10 million.", "Zwischen 5 Millionen und 10 Millionen."),
        ("en-de", "It is -5 degrees.", "Es sind −5 Grad."),
        ("en-de", "It takes 3-5 days.", "Es dauert 3 bis 5 Tage."),
        ("en-fr", "The last 10 days.", "Les 10 derniers jours."),
        ("en-de", "On Oct. 3, 2024.", "Am 3. Oktober 2024."),
        ("en-de", "A 33-year-old got two years.", "Ein 33-Jähriger bekam nun zwei Jahre."),
        ("en-de", "At 7 in the evening.", "Um 19 Uhr."),
        ("en-de", "It weighs .5 kg.", "Es wiegt 0,5 kg."),
        ("en-de", "It is HK$500.", "Es sind 500 HKD."),
        ("en-de", "A 30-year-old man.", "Ein 30-jähriger Mann."),
        ("en-de", "We close at 9 pm.", "Wir schließen um 21.00 Uhr."),
        ("en-de", "From 2 to 4 pm.", "Von 14 bis 16 Uhr."),
        ("en-fr", "At 4:15 a.m.", "À 4 h 15."),
        ("en-fr", "At 7 p.m. sharp.", "À 7 heures du soir."),
        ("de-en", "Um 17:45.", "At 5:45 p.m."),
        ("de-en", "Es wiegt 1.250,5 kg.", "It weighs 1,250.5 kg."),
        ("de-en", "Es kamen 5 am Montag.", "5 came on Monday."),
        ("en-fr", "In the 19th century.", "Au XIXe siècle."),
        ("en-de", "On the 3rd day.", "Am dritten Tag."),
        ("en-de", "In the 1990s.", "In den 90er Jahren."),
        ("en-de", "I waited forty-five minutes.", "Ich wartete 45 Minuten."),
        ("en-de", "Up 3 percent.", "Plus 3 %."),
        ("en-de", "On 31/10/2013.", "Am 31.10.2013."),
        ("en-fr", "It has 10 GB.", "Il a 10 Go."),
        ("it-en", "Sei bella.", "You are beautiful."),
        ("en-ar", "Room 12.", "الغرفة ١٢."),
        ("en-ja", "In March 2020.", "2020年3月に。"),
        ("en-qaa", "It is 12 km.", "Xa 12 km."),
    ],
)
def test_the_same_value_in_other_words_is_no_change(pair, source, translated):
    found = compared(source, translated, pair)
    assert (found.is_changed, found.edits) == (False, [])


@pytest.mark.parametrize(
    ("pair", "source", "translated", "protected"),
    [
        ("en-fr", "It costs $3,499.95.", "Il coûte 3 495,95 $.", {"3,499.95": "3\u202f499,95"}),
        ("en-de", "It costs £19.99.", "Es kostet 19,99 Euro.", {"£19.99": "19,99\xa0£"}),
        ("en-fr", "You have -$5.", "Vous avez 5 $.", {"-$5": "-5\xa0$"}),
        ("en-fr", "It is -5 degrees.", "Il fait 5 degrés.", {"-5": "-5"}),
        ("en-fr", "It is 5 degrees.", "Il fait -5 degrés.", {"5": "5"}),
        ("en-fr", "At 4:15 a.m. sharp.", "À 16 h 15.", {"4:15 a.m.": "04:15"}),
        ("en-de", "At 9 pm.", "Um 9 Uhr.", {"9 pm": "21:00"}),
        ("en-de", "It is 6 feet tall.", "Es ist 6 Meter hoch.", {"feet": "Fuß"}),
        ("en-de", "Wait 3 hours.", "Warte 3 Tage.", {"hours": "Stunden"}),
        ("en-fr", "37 minutes ago", "37 il y a quelques minutes", {"minutes": "minutes"}),
        ("en-de", "It is 30°C.", "Es sind 30°F.", {"30°C": "30°C"}),
        ("en-de", "Some 2 billion.", "Etwa 2 Billionen.", {"2 billion": "2 Milliarden"}),
        ("en-ja", "Some 3 million.", "約3万。", {"3 million": "3,000,000"}),
        ("en-de", "Pay 45 CAD.", "Zahle 45 USD.", {"CAD": "CAD"}),
        ("en-fr", "It takes 3-5 days.", "Il faut 5 à 5 jours.", {"3-5": "3-5"}),
        ("en-de", "It takes 3-5 days.", "Es dauert 3,5 Tage.", {"3-5": "3-5"}),
        ("en-de", "On 12/03/2024.", "Am 12.03.2024.", {"12/03/2024": "12/03/2024"}),
        ("en-de", "Thirty-five men.", "Dreiunddreißig Männer.", {"Thirty-five": "35"}),
        ("en-de", "The A350 flies.", "Der A380 fliegt.", {"A350": "A350"}),
        ("en-fr", "It is 5,000.", "C'est 5 000 $.", {"5,000": "5\u202f000"}),
        ("en-de", "It is due on the 21st.", "Es ist am 21. Dezember fällig.", {}),
        ("en-fr", "On June 5.", "Le 5 juillet.", {}),
        ("en-de", "From 9 to 5 pm.", "Von 21 bis 17 Uhr.", {"9": "9"}),
        ("en-de", "At 5 pm.", "Um 17 p.m.", {"5 pm": "17:00"}),
        ("en-fr", "It is $.99 now.", "C'est 99 $.", {".99": "0,99"}),
        ("en-ro", "It is HK$500.", "Costă 500 de USD.", {"HK$500": "500\xa0HK$"}),
        (
            "en-de",
            "Use rgb(255,255,255).",
            "Nimm rgb(255.255.255).",
            {"255,255,255": "255,255,255"},
        ),
        ("en-de", "Version 2.10 is out.", "Version 2.1 ist da.", {"2.10": "2.10"}),
        ("en-fr", "It is 1e-5.", "C'est 1e à 5.", {"1e-5": "1e-5"}),
        ("en-de", "It is ±5.", "Es sind 5.", {"±5": "±5"}),
        ("en-de", "Wait 500 ms.", "Warte 500 Minuten.", {"ms": "ms"}),
        ("en-de", f"It is {'1' * 40} feet.", f"{'1' * 40} Meter.", {"feet": "Fuß"}),
        ("en-de", "It is 5 dollars.", "Es sind 5 Dollar und 5 Dollar.", {}),
        ("en-de", "It is late.", "Es ist 22 Uhr.", {}),
    ],
)
def test_a_changed_fact_is_protected_as_the_target_writes_it(pair, source, translated, protected):
    found = compared(source, translated, pair)
    assert found.is_changed
    assert {
        source[slice(*span)]: protected.written for span, protected in found.protections
    } == protected


@pytest.mark.parametrize(
    ("source", "translated", "expected"),
    [
        ("It is $3,499.95.", "Es sind $3,499.95.", "Es sind $3.499,95."),
        ("Some 1,250 came.", "Es kamen 1,250.", "Es kamen 1.250."),
        ("It is 1.250 m.", "Es sind 1.250 m.", "Es sind 1,250 m."),
        ("See section 3.5.", "Siehe Abschnitt 3.5.", "Siehe Abschnitt 3.5."),
        ("It is £19.99.", "Es sind 19,99 $.", "Es sind 19,99 £."),
    ],
)
def test_separators_and_a_currencys_sign_are_put_right_in_place(source, translated, expected):
    found = compared(source, translated, "en-de")
    assert (found.is_changed, edited(translated, found.edits)) == (False, expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,250", "1.250"),
        ("$9.50\t1,000,000\n12.5%", "$9,50\t1.000.000\n12,5%"),
        *(
            (same, same)
            for same in (
                "12:30",
                "3.5",
                "192.168.100.200",
                "51.507, -0.127",
                "1,2,3",
                "255,255,255",
                "#1.234",
            )
        ),
    ],
)
def test_a_number_without_words_changes_only_where_it_would_be_misread(text, expected):
    assert localized(text, conventions_of("en"), conventions_of("de")) == expected


_values = st.decimals(Decimal("0.01"), 10**10, places=2)
_languages = st.sampled_from(["en", "de", "fr", "ro", "es", "ru", "ja"])


@given(_values, _values, _languages, _languages)
def test_a_price_passes_only_with_its_own_value(value, other, source, target):
    written = f"{format_decimal(value, locale=source)} €"
    for each in (value, other):
        found = compared(written, f"{format_decimal(each, locale=target)} €", f"{source}-{target}")
        assert found.is_changed == (each != value)
    (_, protected), *_ = protect_all(written, conventions_of(source), conventions_of(target))
    assert parse_decimal(protected.written.removesuffix(" €"), target) == value


_PARTS = [*"0159.,:-/ $£%°h", "000", "th", "pm", " km", " million", "s", "A", "٣", "twelve ", "²"]


@given(*[st.lists(st.sampled_from(_PARTS), max_size=12).map("".join)] * 2)
def test_any_text_keeps_its_own_facts(text, other):
    english = conventions_of("en")
    assert not compare(text, text, english, english).is_changed
    for (start, stop), _ in compared(text, other, "en-fr").protections:
        assert 0 <= start < stop <= len(text)
