import html

import srt
import webvtt

from attendant.service.tasks.speech.request import Segment
from attendant.service.tasks.speech.subtitles import to_srt, to_vtt

SCORES = dict.fromkeys(("temperature", "avg_logprob", "compression_ratio", "no_speech_prob"), 0)
SEGMENTS = [
    Segment(
        start=start, end=start + 1, text=text, language="en", tokens=(), words=(), seek=0, **SCORES
    )
    for start, text in ((59.9996, " Q&A"), (36_001.5, " <b>a\n\n2 --> b {c}"))
]


def test_subrip_is_read_back_and_has_no_tags():
    assert [(cue.start.total_seconds(), cue.content) for cue in srt.parse(to_srt(SEGMENTS))] == [
        (60, "Q&A"),
        (36_001.5, "‹b›a 2 --› b (c)"),
    ]


def test_webvtt_is_read_back_with_its_text_as_text():
    cues = webvtt.from_string(to_vtt(SEGMENTS))
    assert [(cue.end, html.unescape(cue.text)) for cue in cues] == [
        ("00:01:01.000", "Q&A"),
        ("10:00:02.500", "<b>a 2 --> b {c}"),
    ]
