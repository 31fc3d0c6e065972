"""SubRip and WebVTT. A sentence that runs over a few cues is translated whole."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from attendant.models.errors import quote
from attendant.service.documents.document import DamagedError, Document, Item, line_at
from attendant.service.documents.entities import ESCAPES, add_text
from attendant.service.documents.passage import Passage
from attendant.service.translation.tags import Kind

MOST_CUES = 3
"""In one sentence. Over more, the words would drift too far from their times."""
LONGEST_PAUSE_S = 3
"""Between two cues of one sentence."""

_LINE = re.compile(r"[^\r\n]++")
_TIME = r"(?:\d{1,4}:)?\d{1,2}:\d{1,2}(?:[,.:]\d{1,3})?"
_TIMING = re.compile(rf"\s*({_TIME})\s*-->\s*({_TIME})(?:\s.*)?")
_LIKE_TIMING = re.compile(r"\s*\d+:\d+:\d+[,.]\d|\s*\w+:[\w:,.]+\s*-+>")
_EMPTY_LINE = re.compile(r"\n\r?\n|\r\r")
_BLANK_LINE = re.compile(r"(?:\r\n|\n|\r(?!\n))\s*?[\r\n]")
_NOTE = re.compile(r"(?:WEBVTT|NOTE|STYLE|REGION)(?:\s|\Z)")
_MARKUP = re.compile(
    r"<(?P<end>/?)(?P<name>[A-Za-z]++)[^<>]{0,200}>|<[\d:.]{5,14}>|\{\\[^{}]{0,200}\}"
)
_NEW_SPEAKER = re.compile(r"\s*(?:<[^<>]*>)*(?:[-–—\[(♪]|>>|&gt;|[A-Z]{2,}:)|<v[ .]")
_ENDED = re.compile(r"[.!?…。！？♪\])][\"'”’]*\s*\Z")

Line = re.Match[str]


class _Cue(NamedTuple):
    start_s: int
    stop_s: int
    lines: list[Line]


def read_srt(text: str, target: str) -> Document:
    return _document(text, _cues(text, is_vtt=False), is_vtt=False)


def read_vtt(text: str, target: str) -> Document:
    if not text.lstrip().upper().startswith("WEBVTT"):
        raise DamagedError("line 1", "a WebVTT file begins with WEBVTT")
    return _document(text, _cues(text, is_vtt=True), is_vtt=True)


def _cues(text: str, *, is_vtt: bool) -> list[_Cue]:
    """What comes before the first is a title, and stays."""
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
                raise _damaged(line, "should be two times with --> between them")
            elif (is_number or not has_begun) and _LIKE_TIMING.match(following):
                continue
            elif not has_begun and (is_vtt or is_number):
                raise _damaged(line, "should be followed by two times with --> between them")
            elif cues:
                cues[-1].lines.append(line)
    if text.strip() and not cues and not is_vtt:
        raise DamagedError("line 1", "there is no cue, with two times and --> between them")
    return [cue for cue in cues if cue.lines]


def _seconds(time: str) -> int:
    parts = re.split("[,.]", time)[0].split(":")[:3]
    return sum(int(part) * 60**place for place, part in enumerate(reversed(parts)))


def _blocks(text: str) -> Iterator[list[Line]]:
    block: list[Line] = []
    for line in _LINE.finditer(text):
        if not line[0].strip():
            continue
        if block and _are_apart(block[-1], line):
            yield block
            block = []
        block.append(line)
    if block:
        yield block


def _are_apart(above: Line, line: Line) -> bool:
    """YouTube's cues begin with a line of one space."""
    if above[0].strip().isdecimal() and _TIMING.fullmatch(line[0]):
        return False
    gap = _EMPTY_LINE if _TIMING.fullmatch(above[0]) else _BLANK_LINE
    return bool(gap.search(line.string, above.end(), line.start()))


def _damaged(line: Line, fault: str) -> DamagedError:
    return DamagedError(line_at(line.string, line.start()), f"{quote(line[0].strip())} {fault}")


def _document(text: str, cues: Sequence[_Cue], *, is_vtt: bool) -> Document:
    items: list[Item] = []
    done = 0
    for lines in _sentences(cues):
        passage = Passage(ESCAPES if is_vtt else None)
        items.append(text[done : lines[0].start()])
        for index, line in enumerate(lines):
            if index:
                kind = Kind.WALL if _NEW_SPEAKER.match(line[0]) else Kind.SOFT
                passage.mark(kind, text[done : line.start()])
            _add(passage, line[0], is_vtt=is_vtt)
            done = line.end()
        items.append(passage.item())
    return Document([*items, text[done:]])


def _sentences(cues: Sequence[_Cue]) -> Iterator[list[Line]]:
    group: list[_Cue] = []
    for cue in cues:
        if group and (len(group) == MOST_CUES or not _goes_on(group[-1], cue)):
            yield [line for each in group for line in each.lines]
            group = []
        group.append(cue)
    if group:
        yield [line for each in group for line in each.lines]


def _goes_on(earlier: _Cue, cue: _Cue) -> bool:
    """A cue with markup stands alone, since a tag must not end up in another."""
    last, first = earlier.lines[-1][0], cue.lines[0][0].lstrip()
    if _ENDED.search(last[-20:]) or abs(cue.start_s - earlier.stop_s) > LONGEST_PAUSE_S:
        return False
    has_markup = any(_MARKUP.search(line[0]) for line in earlier.lines + cue.lines)
    return not has_markup and (first[0].islower() or last.endswith(","))


def _add(passage: Passage, line: str, *, is_vtt: bool) -> None:
    def words(text: str) -> None:
        return add_text(passage, text) if is_vtt else passage.words(text)

    done = 0
    if dash := re.match(r"\s*(?:[-–—]|>>|&gt;&gt;)\s*", line):
        passage.mark(Kind.WALL, dash[0])
        done = dash.end()
    for found in _MARKUP.finditer(line, done):
        words(line[done : found.start()])
        done = found.end()
        if not found["name"]:
            passage.mark(Kind.VOID, found[0])
        elif found["end"]:
            passage.close(found["name"].lower(), found[0])
        else:
            passage.open(found["name"].lower(), found[0])
    words(line[done:])
