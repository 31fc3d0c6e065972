"""Writes segments as SubRip or WebVTT subtitles, and translates them as subtitles."""

import html
import math
import re
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing
from dataclasses import replace
from itertools import groupby, pairwise

import regex

from attendant.core.errors import InvalidRequestError
from attendant.core.languages import are_written_alike, name_of, shortest
from attendant.core.warnings import Warnings
from attendant.service.tasks.documents.subtitles import read_vtt
from attendant.service.tasks.documents.translation import translate_marked_up
from attendant.service.tasks.speech.request import Segment, Transcript
from attendant.service.tasks.translation.layout import MOST_LINES, runs_on
from attendant.service.tasks.translation.results import collect
from attendant.service.tasks.translation.routing import TranslationOptions
from attendant.service.tasks.translation.sentences import UNSPACED

STRAY_LETTERS = 300
"""So much text may come in a language without a translator, as for music, before the real one."""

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
    held, translator = list[Segment](), _Translator(options)
    async with aclosing(transcripts):
        async for transcript in transcripts:
            held += transcript.segments
            cut = _last_sentence(held)
            done, held = await translator.translate(held[:cut]), held[cut:]
            translator.check(more_than=STRAY_LETTERS)
            yield Transcript(done.segments, [*transcript.warnings, *done.warnings])
    done = await translator.translate(held)
    translator.check(more_than=0)
    yield done


def _last_sentence(segments: Sequence[Segment]) -> int:
    """The segment with which the last sentence starts."""
    ends = (at for at, pair in enumerate(pairwise(segments), 1) if not runs_on(*map(_line, pair)))
    return max(*ends, len(segments) - MOST_LINES, 0)


class _Translator:
    """Leaves a language that no model translates as it is, unless the file has no other."""

    def __init__(self, options: TranslationOptions) -> None:
        self._options = replace(options, deadline=math.inf)
        self._refusal, self._left, self._has_others = "", 0, False

    async def translate(self, segments: Sequence[Segment]) -> Transcript:
        done, warnings, options = list[Segment](), Warnings(), self._options
        for language, group in groupby(segments, lambda each: options.source or each.language):
            spoken, source = list(group), shortest(language)
            if refusal := no_route(options, source):
                self._refusal = refusal
                self._left += sum(len(each.text) for each in spoken)
                kept = f"what was heard as {name_of(source)} is left as it is: {refusal}"
                warnings.add("unsupported_language", kept)
            else:
                self._has_others = True
                if not are_written_alike(source, options.target):
                    spoken = await _translate(spoken, replace(options, source=source), warnings)
            done += spoken
        return Transcript(done, warnings)

    def check(self, more_than: int) -> None:
        """Refuse the file if more than so many letters were left, and nothing else has come."""
        if self._left > more_than and not self._has_others:
            fault = f"{self._refusal}; if another language is spoken, set language"
            raise InvalidRequestError(fault, param="target", code="unsupported_language")


def no_route(options: TranslationOptions, source: str) -> str | None:
    """Why a language cannot be put into the target, if it cannot."""
    try:
        if not are_written_alike(source, options.target):
            options.router.find(source, options.target)
    except InvalidRequestError as error:
        return str(error)
    return None


async def _translate(
    spoken: Sequence[Segment], options: TranslationOptions, warnings: Warnings
) -> list[Segment]:
    translation = await translate_marked_up(options, [to_vtt(spoken)], read_vtt)
    (text,) = (await collect(translation.chunks)).texts
    warnings.extend(text.warnings())
    done = []
    for segment, cue in zip(spoken, _TIMING.split(text.versions()[0])[1:], strict=True):
        if line := html.unescape(cue.strip()):
            space = "" if regex.match(f"[{UNSPACED}]", line) else " "
            done.append(replace(segment, text=space + line, tokens=(), words=()))
    return done
