"""The words of subtitles, with their tags. Each speaker's words are translated on their own.

A speaker is shown by a dash, `>>`, a name, a colour, or WebVTT's voice tag.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise

import regex

from attendant.service.tasks.documents.document import Item
from attendant.service.tasks.documents.entities import ESCAPES, add_text
from attendant.service.tasks.documents.passage import Passage
from attendant.service.tasks.translation.tags import Kind
from attendant.service.tasks.translation.transcripts import SPEAKER, can_be_name, speakers

MARKUP = re.compile(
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
"""Inside a line: a second speaker's dash, or the words after `[door slams]` or `[Ann]`."""
_SOUND = re.compile(r"[\[(♪]")
_VOICE = re.compile(r"<v[ .]|<c\.|<font\b[^<>]*?\bcolor\b|\{.*\\1?c&H", re.I)

Line = re.Match[str]


def speaker_names(cues: Iterable[Sequence[str]]) -> set[str]:
    """Beside those that `speakers` finds: full names, and the labels of a cue with several."""
    labels: list[str] = []
    certain: list[str] = []
    for lines in cues:
        found = [label["speaker"] for line in lines if (label := _label(line))]
        labels += found
        certain += (label for label in found if len(found) > 1 or " " in label)
    return speakers(labels) | set(filter(can_be_name, certain))


def read_lines(lines: Sequence[Line], names: Collection[str], *, is_vtt: bool) -> Item:
    """The lines of a cue, or of the few cues that a sentence runs over."""
    reader, text = _Reader(names, is_vtt=is_vtt), lines[0].string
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
    return reader.item()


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


class _Reader:
    """Collects words and tags, and puts a wall wherever the speaker changes."""

    def __init__(self, names: Collection[str], *, is_vtt: bool) -> None:
        self._names, self._is_vtt = names, is_vtt
        self._passage = Passage(ESCAPES if is_vtt else None)
        self._voice = ""
        """The tag that gives the present colour or voice."""
        self._spoken: str | None = None
        """That of the last words."""
        self._begins_line = True

    def add(self, line: str) -> None:
        done = 0
        for found in MARKUP.finditer(line):
            self._words(line[done : found.start()])
            self._tag(found)
            done = found.end()
        self._words(line[done:])

    def break_line(self, source: str, *, is_new_speaker: bool) -> None:
        self._passage.mark(Kind.WALL if is_new_speaker else Kind.SOFT, source)
        self._begins_line = True

    def item(self) -> Item:
        return self._passage.item()

    def _tag(self, found: re.Match[str]) -> None:
        name = (found["name"] or "").lower()
        if _VOICE.match(found[0]):
            self._voice = found[0].lower().replace('"', "").replace("'", "")
        elif found["end"] and self._voice.startswith(f"<{name}"):
            self._voice = ""
        if not name:
            self._passage.mark(Kind.VOID, found[0])
        elif found["end"]:
            self._passage.close(name, found[0])
        else:
            self._passage.open(name, found[0])

    def _words(self, text: str) -> None:
        if not text.strip():
            self._plain(text)
            return
        if self._is_new_voice(text):
            self._passage.mark(Kind.WALL, "")
        self._spoken = self._voice
        done = self._speaker(text, 0) if self._begins_line else 0
        self._begins_line = not text[done:].strip()
        for turn in _TURN.finditer(text, done):
            if turn.start() >= done:
                self._plain(text[done : turn.start()])
                self._passage.mark(Kind.WALL, turn[0])
                done = self._speaker(text, turn.end())
        self._plain(text[done:])

    def _is_new_voice(self, text: str) -> bool:
        """A colour on some words of a line, among plain ones, is only emphasis."""
        if self._spoken is None or self._spoken == self._voice:
            return False
        first = text.lstrip()[0]
        if self._spoken and self._voice:
            return self._begins_line or first.isupper() or self._voice.startswith("<v")
        return self._begins_line and not first.islower()

    def _speaker(self, text: str, start: int) -> int:
        """Keep the dash and the name at `start`, and say where they end."""
        stop = dash.end() if (dash := _MARGIN.match(text, start)) else start
        if (label := SPEAKER.match(text, stop)) and label["speaker"] in self._names:
            stop = label.end()
        if not text[start:stop].strip():
            return start
        self._passage.mark(Kind.WALL, text[start:stop])
        return stop

    def _plain(self, text: str) -> None:
        if self._is_vtt:
            add_text(self._passage, text)
        else:
            self._passage.words(text)
