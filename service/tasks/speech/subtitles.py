"""Writes segments as SubRip or WebVTT subtitles, and translates them as subtitles."""

import html
import math
import re
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing
from dataclasses import replace
from itertools import groupby, pairwise

import regex

from attendant.core.languages import shortest
from attendant.core.warnings import Warnings
from attendant.service.tasks.documents.subtitles import read_vtt
from attendant.service.tasks.documents.translation import translate_marked_up
from attendant.service.tasks.speech.request import Segment, Transcript
from attendant.service.tasks.translation.layout import MOST_LINES, runs_on
from attendant.service.tasks.translation.results import collect
from attendant.service.tasks.translation.routing import TranslationOptions
from attendant.service.tasks.translation.sentences import UNSPACED

_TIMING = re.compile(r"^.* --> .*$", re.MULTILINE)
_SRT_MARKUP = str.maketrans({"<": "‹", ">": "›", "{": "(", "}": ")"})
"""SubRip has no escapes, and players take what is in these brackets for tags."""


def to_srt(segments: Iterable[Segment]) -> str:
    return "".join(
        f"{number}\n{_timing(each, ',')}\n{_line(each).translate(_SRT_MARKUP)}\n\n"
        for number, each in enumerate(segments, 1)
    )


def to_vtt(segments: Iterable[Segment]) -> str:
    cues = (f"{_timing(each, '.')}\n{html.escape(_line(each), False)}\n\n" for each in segments)
    return "WEBVTT\n\n" + "".join(cues)


def _line(segment: Segment) -> str:
    return " ".join(segment.text.split())


def _timing(segment: Segment, point: str) -> str:
    def clock(seconds: float) -> str:
        minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
        whole, part = divmod(milliseconds, 1000)
        return f"{minutes // 60:02}:{minutes % 60:02}:{whole:02}{point}{part:03}"

    return f"{clock(segment.start)} --> {clock(segment.end)}"


async def translated(
    transcripts: AsyncGenerator[Transcript], options: TranslationOptions
) -> AsyncGenerator[Transcript]:
    """Translate transcripts as they come. A sentence that may go on waits for the next one.

    Unless the options name a source, it is each segment's language.
    """
    held: list[Segment] = []
    async with aclosing(transcripts):
        async for transcript in transcripts:
            held += transcript.segments
            ready, held = held[: (cut := _last_sentence(held))], held[cut:]
            done = await _translate(ready, options)
            yield Transcript(done.segments, [*transcript.warnings, *done.warnings])
    yield await _translate(held, options)


def _last_sentence(segments: Sequence[Segment]) -> int:
    """The segment with which the last sentence starts."""
    ends = (at for at, pair in enumerate(pairwise(segments), 1) if not runs_on(*map(_line, pair)))
    return max(*ends, len(segments) - MOST_LINES, 0)


async def _translate(segments: Sequence[Segment], options: TranslationOptions) -> Transcript:
    done, warnings = list[Segment](), Warnings()
    for language, group in groupby(segments, lambda each: options.source or each.language):
        spoken, own = list(group), replace(options, source=shortest(language), deadline=math.inf)
        translation = await translate_marked_up(own, [to_vtt(spoken)], read_vtt)
        (text,) = (await collect(translation.chunks)).texts
        warnings += text.warnings()
        for segment, cue in zip(spoken, _TIMING.split(text.versions()[0])[1:], strict=True):
            if line := html.unescape(cue.strip()):
                space = "" if regex.match(f"[{UNSPACED}]", line) else " "
                done.append(replace(segment, text=space + line, tokens=(), words=()))
    return Transcript(done, warnings)
