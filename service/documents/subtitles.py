"""SubRip and WebVTT. A sentence that runs over a few cues is translated whole."""

import re
from collections.abc import Iterator, Sequence

from attendant.models.errors import quote
from attendant.service.documents.document import DamagedError, Document, Item, line_at
from attendant.service.documents.entities import ESCAPES, add_text
from attendant.service.documents.passage import Passage
from attendant.service.translation.tags import Kind

MOST_CUES = 3
"""In one sentence. Over more, the words would drift too far from their times."""

_LINE = re.compile(r"[^\r\n]++")
_TIME = r"(?:\d{1,4}:)?\d{1,2}:\d{1,2}(?:[,.:]\d{1,3})?"
_TIMING = re.compile(rf"\s*{_TIME}\s*-->\s*{_TIME}(?:\s.*)?")
_LIKE_TIMING = re.compile(rf"\s*\d+:\d+:\d+[,.]\d|.*\d\s?-->|\s*{_TIME}\s*-+>")
_BLANK_LINE = re.compile(r"(?:\r\n|\n|\r(?!\n))\s*?[\r\n]")
_NOTE = re.compile(r"(?:WEBVTT|NOTE|STYLE|REGION)(?:\s|\Z)")
_MARKUP = re.compile(
    r"<(?P<end>/?)(?P<name>[A-Za-z]++)[^<>]{0,200}>|<[\d:.]{5,14}>|\{\\[^{}]{0,200}\}"
)
_NEW_SPEAKER = re.compile(r"\s*(?:<[^<>]*>)*(?:[-–—\[(♪]|>>|&gt;|[A-Z]{2,}:)|<v[ .]")
_ENDED = re.compile(r"[.!?…。！？♪\])][\"'”’]*\s*\Z")

Line = re.Match[str]


def read_srt(text: str, target: str) -> Document:
    return _document(text, _cues(text, is_vtt=False), is_vtt=False)


def read_vtt(text: str, target: str) -> Document:
    if not text.lstrip().upper().startswith("WEBVTT"):
        raise DamagedError("line 1", "a WebVTT file begins with WEBVTT")
    return _document(text, _cues(text, is_vtt=True), is_vtt=True)


def _cues(text: str, *, is_vtt: bool) -> list[list[Line]]:
    """The lines of each one's text. What comes before the first is a title, and stays."""
    cues: list[list[Line]] = []
    for block in _blocks(text):
        is_note = is_vtt and bool(_NOTE.match(block[0][0].upper()))
        has_begun = False
        for index, line in enumerate(block):
            following = block[index + 1][0] if index + 1 < len(block) else ""
            is_number = line[0].strip().isdecimal()
            if _TIMING.fullmatch(line[0]):
                cues.append([])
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
                cues[-1].append(line)
    if text.strip() and not cues and not is_vtt:
        raise DamagedError("line 1", "there is no cue, with two times and --> between them")
    return list(filter(None, cues))


def _blocks(text: str) -> Iterator[list[Line]]:
    block: list[Line] = []
    for line in _LINE.finditer(text):
        if not line[0].strip():
            continue
        is_apart = block and _BLANK_LINE.search(text, block[-1].end(), line.start())
        if is_apart and not (block[-1][0].strip().isdecimal() and _TIMING.fullmatch(line[0])):
            yield block
            block = []
        block.append(line)
    if block:
        yield block


def _damaged(line: Line, fault: str) -> DamagedError:
    return DamagedError(line_at(line.string, line.start()), f"{quote(line[0].strip())} {fault}")


def _document(text: str, cues: Sequence[list[Line]], *, is_vtt: bool) -> Document:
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


def _sentences(cues: Sequence[list[Line]]) -> Iterator[list[Line]]:
    """A cue with markup stands alone, since a tag must not end up in another."""
    group: list[list[Line]] = []
    for cue in cues:
        goes_on = 0 < len(group) < MOST_CUES and not _ENDED.search(group[-1][-1][0][-20:])
        goes_on = goes_on and (cue[0][0].lstrip()[0].islower() or group[-1][-1][0].endswith(","))
        if group and (not goes_on or any(_MARKUP.search(line[0]) for line in group[-1] + cue)):
            yield [line for lines in group for line in lines]
            group = []
        group.append(cue)
    if group:
        yield [line for lines in group for line in lines]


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
