import pytest
import srt
import webvtt

from attendant.service.errors import InvalidRequestError
from tests.shouting import passages, read, translated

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


def test_a_sentence_over_several_cues_is_one_passage():
    assert passages(SRT, "srt") == ["When we came,~it was~dark.", "°- <Who?>||Me & you."]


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
    assert passages(text, "vtt") == ["we saw", "from 1 --> 2"]
