import pytest
import srt
import webvtt

from attendant.core.errors import InvalidRequestError
from tests.shouting import read, translated, unit_texts

SRT = """1
00:00:01,000 --> 00:00:02,000
When we came,

2
00:00:02,000 --> 00:00:03,500
it was
dark.

3
00:00:04,000 --> 00:00:05,000 X1:10
{\\an8}- <i>Who?</i>
- Me & you.
"""
VTT = """WEBVTT - a title
Kind: captions

NOTE not this
nor this

STYLE
::cue { color: red }

intro
00:01.000 --> 00:02.000 align:start
<v Ann>one &amp; <c.loud>two</c>
"""


def test_a_sentence_over_several_cues_is_one_unit():
    assert unit_texts(SRT, "srt") == ["When we came,~it was~dark.", "°|<Who?>||Me & you."]


@pytest.mark.parametrize(
    "vary",
    [
        str,
        str.rstrip,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n\n", "\n \n\n"),
        lambda text: text.replace("\n\n", "\n"),
        lambda text: text.replace(",000", ".000"),
        lambda text: f"\n\n{text}\n\n4\n00:00:06,000 --> 00:00:07,000\n",
    ],
)
def test_srt_keeps_its_times(vary):
    before, after = (list(srt.parse(text)) for text in (vary(SRT), translated(vary(SRT), "srt")))
    assert [(c.index, c.start, c.end) for c in after] == [(c.index, c.start, c.end) for c in before]
    assert after[1].content.split() == ["IT", "WAS", "DARK."]
    assert after[2].content.strip() == "{\\an8}- <i>WHO?</i>\n- ME & YOU."


def test_vtt_keeps_all_but_the_words():
    result = translated(VTT, "vtt")
    assert result == VTT.replace("one", "ONE").replace("two", "TWO")
    (caption,) = webvtt.from_string(result)
    assert (caption.identifier, caption.voice) == ("intro", "Ann")


@pytest.mark.parametrize(
    ("text", "kind", "line"),
    [
        (SRT.replace("02,000 --> 00:00:03,500", "02,000 -> 00:00:03,500"), "srt", 6),
        (SRT.replace("00:00:02,000 --> 00:00:03,500\n", ""), "srt", 5),
        (SRT.replace("00:00:05,000", "00:00"[:3]), "srt", 11),
        ("Just some words.", "srt", 1),
        (SRT, "vtt", 1),
        (VTT + "\nstray words\n", "vtt", 14),
    ],
)
def test_damage_is_refused_with_its_line(text, kind, line):
    with pytest.raises(InvalidRequestError, match=f"line {line}: "):
        read(text, kind)


def test_a_pause_ends_a_sentence_and_an_arrow_is_text():
    text = "WEBVTT\n\n00:01.000 --> 00:02.000\n \nwe saw\n\n10:01.000 --> 10:02.000\nfrom 1 --> 2\n"
    assert unit_texts(text, "vtt") == ["we saw", "from 1 --> 2"]


@pytest.mark.parametrize(
    ("cue", "expected"),
    [
        (
            '<font color="red">We go</font>\n<font color="white">he stays</font>',
            "<We go>~<|he stays>",
        ),
        (
            '<font color="red">We go</font> <font color="cyan">He stays</font>',
            "<We go> <|He stays>",
        ),
        ("<c.yellow>We go</c>\nHe stays", "<We go>~|He stays"),
        ("<v Ann>We go</v> <v Bob>he stays</v>", "<We go> <|he stays>"),
        ("{\\c&H00FFFF&}We go\n{\\c&HFFFFFF&}He stays", "°We go~°|He stays"),
        ("- We go. - He stays.", "|We go. |He stays."),
        (">> We go >> He stays", "|We go |He stays"),
        ("<i>- We go</i>\n<i>- He stays</i>", "<|We go>|<|He stays>"),
        ("Bill: We go\nRose: He stays", "|We go||He stays"),
        ("Will Hunter: We go", "|We go"),
        ("- MAN 2: We go", "|We go"),
        ("[door slams] Who is it?", "[door slams]|Who is it?"),
        ("WARNING: it is hot", "WARNING: it is hot"),
        ("Listen: it is hot", "Listen: it is hot"),
        ('See <font color="red">Paris</font> now', "See <Paris> now"),
        ('<font color="red">We must</font>\n<font color="red">go now</font>', "<We must~go now>"),
        ("<i>We must</i>\n<i>go now</i>", "<We must~go now>"),
    ],
)
def test_no_sentence_runs_from_one_speaker_to_the_next(cue, expected):
    text = f"1\n00:00:01,000 --> 00:00:02,000\n{cue}\n"
    assert unit_texts(text, "srt") == [expected]
    assert translated(text, "srt").lower() == text.lower()


def test_only_the_language_in_the_header_becomes_the_target():
    text = "WEBVTT\r\nLanguage: en-GB\r\n\r\n00:01.000 --> 00:02.000\r\nLanguage: en\r\n"
    assert translated(text, "vtt", str, target="fr") == text.replace("en-GB", "fr")


def test_a_title_before_the_first_cue_is_reported():
    (warning,) = read(f"The long night\n\n{SRT}", "srt").warnings
    assert (warning.code, "The long night" in warning.message) == ("not_translated", True)
    assert not read(SRT, "srt").warnings


def through_library(text, kind):
    if kind == "vtt":
        return webvtt.from_string(text).content
    return srt.compose(srt.parse(text), reindex=False, strict=False)


@pytest.mark.parametrize(
    ("text", "kind", "kept"),
    [
        (SRT.replace("\n", "\r\n"), "srt", "\r\n"),
        (SRT.replace(",000", ".000"), "srt", "00:00:01.000 -->"),
        (SRT.replace("00:00:0", "00:0"), "srt", "\n00:01,000 -->"),
        (VTT, "vtt", "\n00:01.000 -->"),
    ],
    ids=["line endings", "decimal points", "no hours", "no hours in vtt"],
)
def test_a_file_keeps_the_bytes_that_a_library_changes(text, kind, kept):
    result = translated(text, kind)
    assert result != text
    assert result.lower() == text.lower()
    assert kept in result
    assert kept not in through_library(result, kind)


def test_a_damaged_cue_is_refused_where_a_library_loses_it():
    no_times = SRT.replace("00:00:02,000 --> 00:00:03,500\n", "")
    bad_arrow = f"{VTT}\n00:03.000 -> 00:04.000\nthree\n"
    assert [cue.index for cue in srt.parse(no_times)] == [1, 3]
    assert "three" not in through_library(bad_arrow, "vtt")
    for text, kind, line in ((no_times, "srt", 5), (bad_arrow, "vtt", 14)):
        with pytest.raises(InvalidRequestError, match=f"line {line}: "):
            read(text, kind)
