"""SubRip and WebVTT subtitles. A sentence that runs over a few cues is translated whole.

The file is parsed here and edited in place. srt and webvtt-py rewrite times and line endings, and
lose a cue with a damaged time without an error, as test_subtitles.py shows.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

import regex

from attendant.core.errors import quote
from attendant.service.tasks.documents.document import (
    Document,
    Item,
    MalformedDocumentError,
    splice,
)
from attendant.service.tasks.documents.unit_builder import MARKUP_ESCAPES, UnitBuilder
from attendant.service.tasks.documents.untranslated import not_translated
from attendant.service.tasks.translation.layout import (
    MOST_LINES,
    SPEAKER,
    can_be_name,
    runs_on,
    speakers,
)
from attendant.service.tasks.translation.spans import SpanKind

_MARKUP = re.compile(
    r"<(?P<end>/?)(?P<name>[A-Za-z]++)[^<>]{0,200}>|<[\d:.]{5,14}>|\{\\[^{}]{0,200}\}"
)
_TAGS = r"(?:<[A-Za-z][^<>]{0,200}>|\{\\[^{}]{0,200}\})*+"
_DASH = r"(?:[-–—](?!-)|>>++|(?:&gt;){2,}+)\s*+"
_OPENING = re.compile(rf"\s*+(?P<tags>{_TAGS})\s*+(?P<dash>{_DASH})?{_TAGS}")
_MARGIN = re.compile(rf"\s*+(?:{_DASH})?")
_CLOSING = re.compile(r"(?:</[A-Za-z]{1,10}>){1,4}\s{0,8}\Z")
_TURN = re.compile(
    rf"(?:(?<=[.!?…]\s)|(?<=\s)(?=>>|&gt;&gt;)){_DASH}|(?<=[\])])\s++(?=[A-Z])|(?<=[\])]):\s*+"
)
"""A change of speaker inside a line: a dash, or the words after `[door slams]` or `[Ann]`."""
_SOUND = re.compile(r"[\[(♪]")
_VOICE = re.compile(r"<v[ .]|<c\.|<font\b[^<>]*?\bcolor\b|\{.*\\1?c&H", re.I)

_Line = re.Match[str]

MAX_PAUSE_S = 3
"""A longer pause between two cues ends the sentence."""

_LINE = re.compile(r"[^\r\n]++")
_TIME = r"(?:\d{1,4}:)?\d{1,2}:\d{1,2}(?:[,.:]\d{1,3})?"
_TIMING = re.compile(rf"\s*({_TIME})\s*-->\s*({_TIME})(?:\s.*)?")
_LIKE_TIMING = re.compile(r"\s*\d+:\d+:\d+[,.]\d|\s*\w+:[\w:,.]+\s*-+>")
_EMPTY_LINE = re.compile(r"\n\r?\n|\r\r")
_BLANK_LINE = re.compile(r"(?:\r\n|\n|\r(?!\n))\s*?[\r\n]")
_NOTE = re.compile(r"(?:WEBVTT|NOTE|STYLE|REGION)(?:\s|\Z)")
_LANGUAGE = re.compile(r"(?<=[\r\n])(Language[ \t]*+:[ \t]*+)[\w-]++", re.I)


def read_srt(text: str, target: str) -> Document:
    items = _read_cues(text, is_vtt=False)
    title = " ".join(takewhile(lambda line: not _TIMING.fullmatch(line), _LINE.findall(text)))
    has_title = any(map(str.isalpha, title))
    return Document(
        items, [not_translated("the lines before the first cue", title)] if has_title else []
    )


def read_vtt(text: str, target: str) -> Document:
    if not text.lstrip().upper().startswith("WEBVTT"):
        raise MalformedDocumentError("line 1", "a WebVTT file begins with WEBVTT")
    header = takewhile(lambda line: not _TIMING.fullmatch(line[0]), next(_blocks(text)))
    stop = max(line.end() for line in header)
    text = _LANGUAGE.sub(lambda found: found[1] + target, text[:stop]) + text[stop:]
    return Document(_read_cues(text, is_vtt=True))


def _speaker_names(cues: Iterable[Sequence[str]]) -> set[str]:
    """Find the speakers' names: as in a transcript, plus full names and those that share a cue."""
    labels: list[str] = []
    certain: list[str] = []
    for lines in cues:
        found = [label["speaker"] for line in lines if (label := _label(line))]
        labels += found
        certain += (label for label in found if len(found) > 1 or " " in label)
    return speakers(labels) | set(filter(can_be_name, certain))


def _read_lines(lines: Sequence[_Line], names: Collection[str], *, is_vtt: bool) -> Item:
    """Make one unit of the lines of a cue, or of the few cues that a sentence runs over."""
    reader, text = _CueReader(names, is_vtt=is_vtt), lines[0].string
    start = lines[0].start()
    for line, below in pairwise(lines):
        closing, opening = _CLOSING.search(text, start, line.end()), _opening(below[0])
        is_new = bool(opening["dash"] or _label(below[0]) or _SOUND.match(below[0], opening.end()))
        stop, following = line.end(), below.start()
        if not is_new and closing and _is_same_style(line[0], closing[0], opening["tags"]):
            # A sentence with `</i>` and `<i>` at a line's end is in one style throughout.
            stop, following = closing.start(), following + opening.end("tags")
        reader.add(text[start:stop])
        reader.break_line(text[stop:following], is_new_speaker=is_new)
        start = following
    reader.add(text[start : lines[-1].end()])
    return reader.builder.build()


def _opening(line: str) -> re.Match[str]:
    found = _OPENING.match(line)
    assert found is not None
    return found


def _label(line: str) -> regex.Match[str] | None:
    return SPEAKER.match(line, _opening(line).end())


def _is_same_style(line: str, closing: str, tags_below: str) -> bool:
    """Whether these tags enclose the whole line, and begin the next one too."""
    is_enclosed = line.count("<") == 2 * closing.count("<") == 2 * tags_below.count("<")
    return is_enclosed and _opening(line)["tags"] == tags_below


class _CueReader:
    """Builds the unit for some lines, with a sentence break wherever the speaker changes.

    A new speaker is shown by a dash, `>>`, a name, a colour, or WebVTT's voice tag.
    """

    def __init__(self, names: Collection[str], *, is_vtt: bool) -> None:
        self._names, self._is_vtt = names, is_vtt
        self.builder = UnitBuilder(MARKUP_ESCAPES if is_vtt else None)
        self._voice = ""
        """The tag that sets the current colour or voice."""
        self._last_voice: str | None = None
        """What `_voice` was at the last words, or None before the first."""
        self._begins_line = True

    def add(self, line: str) -> None:
        done = 0
        for found in _MARKUP.finditer(line):
            self._words(line[done : found.start()])
            self._tag(found)
            done = found.end()
        self._words(line[done:])

    def break_line(self, source: str, *, is_new_speaker: bool) -> None:
        self.builder.add_tag(SpanKind.BOUNDARY if is_new_speaker else SpanKind.LINE_BREAK, source)
        self._begins_line = True

    def _tag(self, found: re.Match[str]) -> None:
        name = (found["name"] or "").lower()
        if _VOICE.match(found[0]):
            self._voice = found[0].lower().replace('"', "").replace("'", "")
        elif found["end"] and self._voice.startswith(f"<{name}"):
            self._voice = ""
        if not name:
            self.builder.add_tag(SpanKind.VOID, found[0])
        elif found["end"]:
            self.builder.close_tag(name, found[0])
        else:
            self.builder.open_tag(name, found[0])

    def _words(self, text: str) -> None:
        if not text.strip():
            self._plain(text)
            return
        if self._is_new_voice(text):
            self.builder.add_tag(SpanKind.BOUNDARY, "")
        self._last_voice = self._voice
        done = self._speaker(text, 0) if self._begins_line else 0
        self._begins_line = not text[done:].strip()
        for turn in _TURN.finditer(text, done):
            if turn.start() >= done:
                self._plain(text[done : turn.start()])
                self.builder.add_tag(SpanKind.BOUNDARY, turn[0])
                done = self._speaker(text, turn.end())
        self._plain(text[done:])

    def _is_new_voice(self, text: str) -> bool:
        """Whether another speaker begins here. A colour on a few words is only emphasis."""
        if self._last_voice is None or self._last_voice == self._voice:
            return False
        first = text.lstrip()[0]
        if self._last_voice and self._voice:
            return self._begins_line or first.isupper() or self._voice.startswith("<v")
        return self._begins_line and not first.islower()

    def _speaker(self, text: str, start: int) -> int:
        """Add the dash and the name at `start` as a sentence break, and return where they end."""
        stop = dash.end() if (dash := _MARGIN.match(text, start)) else start
        if (label := SPEAKER.match(text, stop)) and label["speaker"] in self._names:
            stop = label.end()
        if not text[start:stop].strip():
            return start
        self.builder.add_tag(SpanKind.BOUNDARY, text[start:stop])
        return stop

    def _plain(self, text: str) -> None:
        if self._is_vtt:
            self.builder.add_escaped_text(text)
        else:
            self.builder.add_text(text)


class _Cue(NamedTuple):
    start_s: int
    stop_s: int
    lines: list[_Line]


def _parse_cues(text: str, *, is_vtt: bool) -> list[_Cue]:
    """Find the cues that have text. Lines before the first cue are a title, and are skipped."""
    cues: list[_Cue] = []
    for block in _blocks(text):
        is_note = is_vtt and bool(_NOTE.match(block[0][0].upper()))
        has_begun = False
        for index, line in enumerate(block):
            following = block[index + 1][0] if index + 1 < len(block) else ""
            is_number = line[0].strip().isdecimal()
            if times := _TIMING.fullmatch(line[0]):
                cues.append(_Cue(_seconds(times[1]), _seconds(times[2]), []))
                has_begun = True
            elif is_note and not has_begun:
                continue
            elif _LIKE_TIMING.match(line[0]):
                raise _malformed(line, "should be two times with --> between them")
            elif (is_number or not has_begun) and _LIKE_TIMING.match(following):
                continue
            elif not has_begun and (is_vtt or is_number):
                raise _malformed(line, "should be followed by two times with --> between them")
            elif cues:
                cues[-1].lines.append(line)
    if text.strip() and not cues and not is_vtt:
        fault = "there is no cue, with two times and --> between them"
        raise MalformedDocumentError("line 1", fault)
    return [cue for cue in cues if cue.lines]


def _seconds(time: str) -> int:
    parts = re.split("[,.]", time)[0].split(":")[:3]
    return sum(int(part) * 60**place for place, part in enumerate(reversed(parts)))


def _blocks(text: str) -> Iterator[list[_Line]]:
    """Group the lines that are not blank into blocks: cues, notes and the header."""
    block: list[_Line] = []
    for line in _LINE.finditer(text):
        if not line[0].strip():
            continue
        if block and _are_apart(block[-1], line):
            yield block
            block = []
        block.append(line)
    if block:
        yield block


def _are_apart(above: _Line, line: _Line) -> bool:
    """Whether a blank line divides two lines. A line of one space, as YouTube writes, may not."""
    if above[0].strip().isdecimal() and _TIMING.fullmatch(line[0]):
        return False
    gap = _EMPTY_LINE if _TIMING.fullmatch(above[0]) else _BLANK_LINE
    return bool(gap.search(line.string, above.end(), line.start()))


def _malformed(line: _Line, fault: str) -> MalformedDocumentError:
    return MalformedDocumentError.at(line.string, line.start(), f"{quote(line[0].strip())} {fault}")


def _read_cues(text: str, *, is_vtt: bool) -> list[Item]:
    cues = _parse_cues(text, is_vtt=is_vtt)
    names = _speaker_names([line[0] for line in cue.lines] for cue in cues)
    units = (
        (lines[0].start(), lines[-1].end(), _read_lines(lines, names, is_vtt=is_vtt))
        for lines in _sentences(cues)
    )
    return splice(text, units)


def _sentences(cues: Sequence[_Cue]) -> Iterator[list[_Line]]:
    """Group the cues by sentence, and yield the lines of each group."""
    groups: list[list[_Cue]] = []
    for cue in cues:
        if not groups or len(groups[-1]) == MOST_LINES or not _continues(groups[-1][-1], cue):
            groups.append([])
        groups[-1].append(cue)
    return ([line for cue in group for line in cue.lines] for group in groups)


def _continues(earlier: _Cue, cue: _Cue) -> bool:
    """Whether a cue continues a sentence. One with markup never does, lest a tag change cues."""
    if abs(cue.start_s - earlier.stop_s) > MAX_PAUSE_S:
        return False
    has_markup = any(_MARKUP.search(line[0]) for line in earlier.lines + cue.lines)
    return not has_markup and runs_on(earlier.lines[-1][0], cue.lines[0][0])
