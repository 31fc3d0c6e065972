"""SubRip and WebVTT. A sentence that runs over a few cues is translated whole."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from attendant.core.errors import quote
from attendant.core.text import line_at
from attendant.service.tasks.documents.cue_text import MARKUP, Line, read_lines, speaker_names
from attendant.service.tasks.documents.document import Document, Item, MalformedDocumentError
from attendant.service.tasks.documents.untranslated import left
from attendant.service.tasks.translation.transcripts import MOST_LINES, runs_on

LONGEST_PAUSE_S = 3
"""Between two cues of one sentence."""

_LINE = re.compile(r"[^\r\n]++")
_TIME = r"(?:\d{1,4}:)?\d{1,2}:\d{1,2}(?:[,.:]\d{1,3})?"
_TIMING = re.compile(rf"\s*({_TIME})\s*-->\s*({_TIME})(?:\s.*)?")
_LIKE_TIMING = re.compile(r"\s*\d+:\d+:\d+[,.]\d|\s*\w+:[\w:,.]+\s*-+>")
_EMPTY_LINE = re.compile(r"\n\r?\n|\r\r")
_BLANK_LINE = re.compile(r"(?:\r\n|\n|\r(?!\n))\s*?[\r\n]")
_NOTE = re.compile(r"(?:WEBVTT|NOTE|STYLE|REGION)(?:\s|\Z)")
_LANGUAGE = re.compile(r"(?<=[\r\n])(Language[ \t]*+:[ \t]*+)[\w-]++", re.I)


class _Cue(NamedTuple):
    start_s: int
    stop_s: int
    lines: list[Line]


def read_srt(text: str, target: str) -> Document:
    items = _items(text, is_vtt=False)
    title = " ".join(takewhile(lambda line: not _TIMING.fullmatch(line), _LINE.findall(text)))
    has_title = any(map(str.isalpha, title))
    return Document(items, [left("the lines before the first cue", title)] if has_title else [])


def read_vtt(text: str, target: str) -> Document:
    if not text.lstrip().upper().startswith("WEBVTT"):
        raise MalformedDocumentError("line 1", "a WebVTT file begins with WEBVTT")
    header = takewhile(lambda line: not _TIMING.fullmatch(line[0]), next(_blocks(text)))
    stop = max(line.end() for line in header)
    text = _LANGUAGE.sub(lambda found: found[1] + target, text[:stop]) + text[stop:]
    return Document(_items(text, is_vtt=True))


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
        raise MalformedDocumentError(
            "line 1", "there is no cue, with two times and --> between them"
        )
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


def _damaged(line: Line, fault: str) -> MalformedDocumentError:
    return MalformedDocumentError(
        line_at(line.string, line.start()), f"{quote(line[0].strip())} {fault}"
    )


def _items(text: str, *, is_vtt: bool) -> list[Item]:
    cues = _cues(text, is_vtt=is_vtt)
    items: list[Item] = []
    done = 0
    names = speaker_names([line[0] for line in cue.lines] for cue in cues)
    for lines in _sentences(cues):
        items += text[done : lines[0].start()], read_lines(lines, names, is_vtt=is_vtt)
        done = lines[-1].end()
    return [*items, text[done:]]


def _sentences(cues: Sequence[_Cue]) -> Iterator[list[Line]]:
    group: list[_Cue] = []
    for cue in cues:
        if group and (len(group) == MOST_LINES or not _goes_on(group[-1], cue)):
            yield [line for each in group for line in each.lines]
            group = []
        group.append(cue)
    if group:
        yield [line for each in group for line in each.lines]


def _goes_on(earlier: _Cue, cue: _Cue) -> bool:
    """A cue with markup stands alone, since a tag must not end up in another."""
    if abs(cue.start_s - earlier.stop_s) > LONGEST_PAUSE_S:
        return False
    has_markup = any(MARKUP.search(line[0]) for line in earlier.lines + cue.lines)
    return not has_markup and runs_on(earlier.lines[-1][0], cue.lines[0][0])
