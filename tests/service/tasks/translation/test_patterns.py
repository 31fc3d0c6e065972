"""Which spans are kept from the model, and which are prose."""

import time

import pytest

from attendant.service.tasks.translation.patterns import NUMBER, find_patterns, likeness_of
from attendant.service.tasks.translation.protection import find_inline_tags
from attendant.service.tasks.translation.spans import SpanKind

WORDS = r"""
    :name :Attribute :min-:max %count% @string/app_name @android:string/ok @:common.ok {'@'} \times
    settings.json archive.tar.gz report-2024_v2.final.PDF main.c .env *.txt com.example.app
    D:\Data\old~copy.log C:\\Data\\old.log \\server\share$\a.txt %APPDATA%\Foo\bar ..\lib\x.dll
    .\run.bat docs\notes.txt DOMAIN\user src/main.py src/utils ./run.sh ~/.bashrc $HOME/bin
    C:/Users/x /var/log/app.log.1 /help os.path.join()
    v2.1 1.2.3 3.0.0-rc1 2.0-beta.1 1.0.0+build.5 2.x 192.168.100.200 10.0.0.1:8080 fe80::1
    en-US zh-Hant-TW zh-hans es-419 en_US.UTF-8
    MM/DD/YYYY dd.MM.yyyy yyyy-MM-dd'T'HH:mm:ss YYYYMMDD MM/YY M/d/yy %Y-%m-%dT%H:%M:%S %dx%d
"""
PHRASES = [
    r"C:\Program Files (x86)\My App\run.exe",
    r"C:\Users\me\My Report.docx",
    "EEEE, MMMM d",
    "d MMM y",
    "dddd, MMMM Do YYYY, h:mm:ss a",
    "MMMM D, YYYY [at] h:mm A",
    "Y-m-d H:i:s",
    "F j, Y",
    "%B %d, %Y",
    "%-d %b",
]


def spans(text):
    return [text[slice(*span)] for span, _ in find_patterns(text)]


@pytest.mark.parametrize("kept", [*WORDS.split(), *PHRASES])
def test_what_a_program_reads_is_one_span(kept):
    assert spans(kept) == [kept]
    assert spans(f"It is ({kept}), or else {kept}.") == [kept, kept]


def test_a_decimal_is_a_version_only_after_a_name():
    assert spans("Python 3.11 is 1.25 times as fast as version 3.10.") == ["3.11", "3.10"]


@pytest.mark.parametrize(
    "text",
    [
        "Tea and/or coffee at 5:30, e.g. for him/her/them, 24/7 at 50 km/h.",
        "Note:this was theirs [sic], said the ex-US envoy, a Ph.D. from the U.S.A.",
        "It ended.Then it began...and cost 1.250.000 Euro, or 3.5% more.",
        "| Name | Age |",
        "Hmm, mm-hmm. Do it.",
        r"One\ntwo.\nThree\tfour can\'t caf\u00e9",
    ],
)
def test_prose_has_none(text):
    assert spans(text) == [*find_inline_tags(text)] == []


@pytest.mark.parametrize("name", ["wmt14/newstest2014.en-de.en", "tatoeba/test.en"])
def test_hardly_any_real_sentence_has_one(data, name):
    lines = (data / name).read_text(encoding="utf-8").splitlines()
    assert sum(bool(spans(line)) for line in lines) < len(lines) / 200


@pytest.mark.parametrize("count", ["%d", "%1$d", "%(n)lu", ":count", "%count%", "{fileCount}"])
def test_a_count_looks_like_a_number(count):
    assert likeness_of(count) == NUMBER


@pytest.mark.parametrize("other", ["%s", "{account}", "count.txt", "%Y-%m-%d", "%id%"])
def test_nothing_else_does(other):
    assert likeness_of(other) == ""


@pytest.mark.parametrize(
    ("text", "kinds"),
    [
        ("[b]a [color=red]b[/color][/B]", "OPEN OPEN CLOSE CLOSE"),
        ("[b]a [i]b[/b] c[/i]", "OPEN CLOSE VOID"),
        ("[list][*]a[*]b[/list]", "BOUNDARY BOUNDARY BOUNDARY BOUNDARY"),
        ("[code]a[0] [b][/code] [url]a.b[/url] [sic]", "PLACEHOLDER PLACEHOLDER"),
        ("48 m<sup>3</sup> H<sub>2</sub>O water<sup>1</sup>", "PLACEHOLDER PLACEHOLDER VOID"),
        ('<xliff:g id="a">Gmail</xliff:g>', "PLACEHOLDER"),
        ("<b>a</b> `<i>b</i>` between <u> and </u>", "OPEN CLOSE"),
        (f"[b]a {SpanKind.OPEN}b[/b]{SpanKind.CLOSE}", "VOID"),
    ],
)
def test_inline_tags_are_paired_where_they_nest(text, kinds):
    assert [protected.kind.name for _, (protected,) in find_inline_tags(text)] == kinds.split()


UNITS = r"""
    a a. a/ a\ a- 1. 1: :a % %d %Y- MM/ d C:\ ../ a_ a@ * [b] [code] <a <sup> é'
"""


@pytest.mark.parametrize("unit", [*UNITS.split(), "a "])
def test_the_search_is_linear(unit):
    def seconds(length):
        text = "[/" + unit * (length // len(unit)) + "("
        start = time.process_time()
        spans(text), list(find_inline_tags(text))
        return time.process_time() - start

    assert seconds(16_000) < 8 * seconds(4000) + 0.05
