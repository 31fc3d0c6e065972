import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from attendant.service.cli.main import main
from attendant.service.client import Client
from attendant.service.evaluation.faults import FaultCounts, count_faults, judge
from attendant.service.evaluation.parallel_text import read_parallel_text

SUPPORT = Path(__file__).parents[3] / "loadtests/translation/support"
PRAISE = "Das Frühstück war sehr reichhaltig."


def faults_of(lines, target="de", source="en"):
    sources, outputs, references = zip(*lines, strict=True)
    found = judge(sources, outputs, references, [[]] * len(lines), target=target, source=source)
    return [(fault.line, fault.kind) for fault in found]


def kinds(source, output, reference, target="de"):
    return [kind for _, kind in faults_of([(source, output, reference)], target)]


@pytest.mark.parametrize(
    ("target", "source", "reference", "kept", "changed"),
    [
        ("de", "1,250", "1.250", ["1 250", "1250"], ["1,250", "1.205", "1.250 1"]),
        ("de", "1.250 kg", "1,250 kg", ["1,25 kg"], ["1.250 kg"]),
        ("de-CH", "1,250.5", "1’250.5", ["1'250.5"], ["1.250"]),
        ("fr", "$3,499.95", "3 499,95 $", ["3\u202f499,95 $", "$3,499.95"], ["3 495,95 $"]),
        ("fr", "£19.99", "19,99 £", ["19,99 livres", "19.99 GBP"], ["19,99 $", "£19,99 euros"]),
        ("fr", "-$5", "-5 $", ["−5 $", "- 5 $", "moins 5 $", "$-5"], ["5 $", "au moins 5 $"]),
        ("fr", "15 percent", "15 %", ["15 p. 100"], ["15 100"]),
        ("fr", "19th century", "19e siècle", ["XIXe siècle"], ["XXe siècle"]),
        ("fr", "$5.3tn", "5,3 billions $", ["5,3 tn $"], ["5,3 milliards $"]),
        ("fr", "5 V", "5 V", ["5V"], ["-5 V", "V", "6 V"]),
        ("de", "pp. 10-15", "S. 10-15", ["S. 10 bis 15", "S. 10 – 15", "10.-15."], ["S. 10"]),
        (
            "de",
            "7 pm",
            "19 Uhr",
            ["19.00 Uhr", "19:00", "7 Uhr abends", "7 PM"],
            ["7 Uhr", "17 Uhr"],
        ),
        ("fr", "4:15 a.m.", "4 h 15", ["04h15", "4 heures 15"], ["16 h 15", "4 h", "15 h 04"]),
        ("de", "12:10 am", "0:10 Uhr", ["00.10 Uhr"], ["12:10 Uhr"]),
        ("de", "1 to 3 pm", "13 bis 15 Uhr", ["13-15 Uhr"], ["13 bis 3 Uhr"]),
        ("de", "the 1990s", "die 1990er", ["die 90er"], ["die 80er"]),
        ("de", "1998-99", "1998/99", ["1998-1999"], ["1998-2099"]),
        ("de", "21:17", "21:17", ["21-17"], ["21:71"]),
        ("de", "2024-03-09", "9. März 2024", ["09.03.2024"], ["09.04.2024"]),
        ("de", "v2.10.1", "v2.10.1", ["Version 2.10.1"], ["v2.1.1"]),
        ("de", "PIN 0071", "PIN 0071", ["PIN: 0071"], ["PIN 71"]),
        ("de", "2bn", "2 Mrd.", ["zwei Milliarden", "2.000 Mio."], ["2 Billionen", "2"]),
        ("de", "3 cats", "3 Katzen", ["drei Katzen"], ["vier Katzen", "Katzen"]),
        ("de", "3 cats", "drei Katzen", ["3 Katzen"], ["4 Katzen", "Katzen"]),
        ("de", "ten cats", "zehn Katzen", ["10 Katzen"], ["11 Katzen"]),
        ("it", "3 cats", "tre gatti", ["tre gatte", "3 gatti"], ["4 gatti"]),
        ("de", "10 miles", "16 km", ["10 Meilen", "16 Kilometer"], ["Meilen", "12 km"]),
        ("de", "2 by 2", "2 mal 2", ["2 x 2"], ["2", "2 x 2 x 2"]),
        ("de", "9 square metres", "9 Quadratmeter", ["9 m²"], ["2 m²"]),
    ],
)
def test_a_number_may_change_its_form_but_not_its_value(target, source, reference, kept, changed):
    outputs = [reference, *kept, *changed]
    # With a word before them, no output is its source left whole.
    found = faults_of([(source, f"ca. {output}", reference) for output in outputs], target)
    assert [outputs[line - 1] for line, kind in found if kind == "changed_numbers"] == changed


def test_an_english_separator_is_a_fault_unless_the_whole_text_is_still_english():
    assert kinds("1,250", "1,250", "1.250") == ["changed_numbers"]
    assert kinds("We sold 1,250.", "We sold 1,250.", "Wir verkauften 1.250.") == ["copied"]


@pytest.mark.parametrize("source", ["de", "auto", "AUTO"])
def test_a_source_is_read_in_its_own_locale(source):
    german, english = "Das Paket wiegt 1,250 kg.", "The parcel weighs 1.25 kg."
    lines = [(german, f"The parcel weighs {kg} kg.", english) for kg in ("1.250", "1,250")]
    assert faults_of(lines, "en", source) == [(2, "changed_numbers")]


@pytest.mark.parametrize(
    ("source", "output", "reference", "is_copy"),
    [
        ("Status", "Status", "Status", False),
        ("Angela Merkel", "Angela Merkel", "Angela Merkel.", False),
        ("Hotel", "Hotel", "Das Hotel", False),
        ("Browse", "Browse", "Durchsuchen", True),
        ("Open the door.", "open the door", "Öffne die Tür.", True),
        ("We were there with them.", "We have been there with them.", "Wir waren dabei.", True),
        ("Open the browser.", "Öffnen Sie den Browser.", "Öffne das Programm.", False),
        (
            "He read The Lord of the Rings.",
            "Er las The Lord of the Rings.",
            "Er hat The Lord of the Rings gelesen.",
            False,
        ),
    ],
)
def test_a_copy_leaves_in_the_source_language_what_the_reference_translates(
    source, output, reference, is_copy
):
    assert kinds(source, output, reference) == ["copied"] * is_copy


@pytest.mark.parametrize(
    ("source", "output", "reference", "is_invented"),
    [
        ("The staff was rude.", PRAISE, "Das Personal war unhöflich.", True),
        ("The bed was dirty.", "The staff were very friendly and helpful.", "Bett dreckig.", True),
        ("Quit", "Verlassen", "Beenden", False),
        ("My wallet's gone.", "Meine Brieftasche ist weg.", "Mein Geld ist futsch.", False),
        ("Tom is moody.", "Tom ist in einer schlechten Stimmung.", "Tom hat miese Laune.", False),
        ("Postcode", "Postleitzahl des Empfängers", "Leitzahl vom Empfang", False),
    ],
)
def test_an_invention_shares_next_to_nothing_with_its_line(source, output, reference, is_invented):
    assert kinds(source, output, reference) == ["invented"] * is_invented


def test_a_script_without_spaces_is_compared_by_character():
    source, reference = "The printer is out of paper again.", "打印机又没有纸了。"
    assert kinds(source, "这台打印机的纸张再次用完了。", reference, "zh") == []
    assert kinds(source, "早餐非常丰盛，员工也很友好。", reference, "zh") == ["invented"]


def test_other_lines_vouch_for_a_literal_output_of_a_free_reference():
    literal = ("I have a nasty feeling.", "Ich habe ein scheußliches Gefühl.", "Mir schwant was.")
    others = [
        ("A feeling.", "Ein Gefühl.", "Ein Gefühl."),
        ("No feeling.", "Nichts.", "Kein Gefühl."),
    ]
    assert faults_of([literal]) == [(1, "invented")]
    assert faults_of([literal, *others]) == []


def test_a_short_word_in_common_counts_where_it_is_rare():
    free = (
        "Council eyes trains",
        "Rat setzt sich für Eisenbahnen ein",
        "Rat nimmt Züge ins Visier",
    )
    assert faults_of([free]) == [(1, "invented")]
    assert faults_of([free, *[("Yes.", "Ja.", "Ja.")] * 200]) == []


def test_a_stock_invention_is_found_where_it_shares_a_word_by_chance():
    lucky = ("Is breakfast included?", PRAISE, "Ist das Frühstück inbegriffen?")
    plain = [("The tap drips.", PRAISE, "Der Hahn tropft."), ("It rained.", PRAISE, "Es regnete.")]
    assert faults_of([lucky]) == []
    assert faults_of([lucky, *plain]) == [(1, "invented"), (2, "invented"), (3, "invented")]


def test_copies_are_counted_apart_by_their_warning():
    texts, references = ["Browse", "Quit", "Edit", "Status"], ["Suchen", "Ende", "Ändern", "Status"]
    warnings = [["not_translated"], ["truncated"], [], ["not_translated"]]
    assert count_faults(judge(texts, texts, references, warnings, target="de")) == FaultCounts(
        invented=0,
        copied=3,
        copied_with_warning=1,
        copied_without_warning=2,
        not_translated=2,
        changed_numbers=0,
    )


@pytest.mark.parametrize("target", ["de", "fr"])
def test_the_support_set_is_aligned(target):
    sources, references = read_parallel_text(SUPPORT / "test.en", SUPPORT / f"test.{target}")
    assert len(set(sources)) == 300
    # Held against its source alone, a reference keeps the numbers, but for the idiom "24/7".
    found = faults_of(list(zip(sources, references, sources, strict=True)), target)
    changed = [sources[line - 1] for line, kind in found if kind == "changed_numbers"]
    assert [text for text in changed if "24/7" not in text] == []


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    """Runs the command against a server that gives these answers."""
    lines = {
        "The staff was rude.": ("Das Personal war unhöflich.", PRAISE, []),
        "Open the door.": ("Öffne die Tür.", "Open the door.", [{"code": "not_translated"}]),
        "It is -5 degrees.": ("Es sind -5 Grad.", "Es sind 5 Grad.", []),
        "Thank you.": ("Danke.", "Danke.", []),
    }
    server = SimpleNamespace(asked=[])

    def post(_client, _route, body):
        server.asked += body["text"]
        answers = (lines[text] for text in body["text"])
        return {"translations": [{"text": text, "warnings": told} for _, text, told in answers]}

    def run(*options):
        return main(["eval", "translation", "en", "de", "--target", "de", *options])

    monkeypatch.setattr(Client, "post", post)
    monkeypatch.chdir(tmp_path)
    Path("en").write_text("\n".join(lines), encoding="utf-8")
    Path("de").write_text("\n".join(line[0] for line in lines.values()), encoding="utf-8")
    server.run = run
    return server


def test_the_command_counts_faults_and_saves_their_lines(evaluate, capsys):
    assert evaluate.run("--json", "--faults", "faults", "--output", "out") == 0
    report = json.loads(capsys.readouterr().out)
    assert report.items() >= {"sentences": 4, "invented": 1, "changed_numbers": 1}.items()
    assert (report["copied_with_warning"], report["copied_without_warning"]) == (1, 0)
    saved = list(map(json.loads, Path("faults").read_text(encoding="utf-8").splitlines()))
    assert [(each["line"], each["kind"]) for each in saved] == [
        (1, "invented"),
        (2, "copied"),
        (2, "not_translated"),
        (3, "changed_numbers"),
    ]
    assert saved[1] == {
        "line": 2,
        "kind": "copied",
        "source": "Open the door.",
        "output": "Open the door.",
        "reference": "Öffne die Tür.",
        "warnings": ["not_translated"],
    }
    assert Path("out").read_text(encoding="utf-8").splitlines()[0] == PRAISE


def test_the_command_prints_each_count_with_its_share(evaluate, capsys):
    assert evaluate.run("--limit", "2") == 0
    rows = [" ".join(row.split()) for row in capsys.readouterr().out.splitlines()]
    assert {"Invented 1 50.00%", "with a warning 1 50.00%", "Changed numbers 0 0.00%"} <= {*rows}


@pytest.mark.parametrize("file", ["en", "de", "out"])
def test_the_faults_overwrite_no_other_file_of_the_run(evaluate, capsys, file):
    assert evaluate.run("--output", "out", "--faults", file) == 1
    assert f"--faults would overwrite {file}" in capsys.readouterr().err
    assert not evaluate.asked
