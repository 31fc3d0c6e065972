"""The layout of plain text: bullets, times, and the line ends that only wrap a paragraph."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby, pairwise

from attendant.service.tasks.translation import transcripts
from attendant.service.tasks.translation.marks import Found, Mark
from attendant.service.tasks.translation.tags import Kind

WIDTHS = range(30, 133)
"""Of a paragraph's longest line, if the paragraph can be a wrapped one."""
FULL = 0.85
"""A line is full if the next line's first word would take it past this share of the longest."""

_LINE = re.compile(
    r"(?P<margin>[ \t>]*+)(?P<bullet>(?:[-*+•‣◦·–]|#{1,6}|\d{1,3}[.)]|[a-z]\))[ \t]++)?"
    r"(?P<words>[^\r\n]*+)(?:\r\n|\r|\n|\Z)"
)
_LINE_ENDS = ("\n", "\r\n", "\r")
_WORDS = re.compile(rf"[^\r\n{Kind.WALL}]*+")
_ENDED = re.compile(r"[.!?:…。！？][\"'”’)\]]*\s*\Z")
_CUE_TIMES = re.compile(r"\[?[\d:.,s\s]++--?>[\d:.,s\s]++\]?\s*")
"""Whisper's, which cut a sentence wherever a stretch of speech ends."""


def layout(text: str) -> Iterator[Found]:
    """In order, and without overlaps."""
    prefixes = dict(transcripts.prefixes(text))
    found = [*_timed_lines(text, prefixes), *_margins(text, prefixes)]
    found += (
        (span, [Mark(Kind.VOID, text[slice(*span)], " ")]) for span in transcripts.inner_times(text)
    )
    done = 0
    for (start, stop), marks in sorted(found, key=lambda each: (each[0][0], -each[0][1])):
        if start >= done:
            yield (start, stop), marks
            done = stop


def _timed_lines(text: str, prefixes: dict[int, int]) -> Iterator[Found]:
    """A sentence that runs over a few of Whisper's lines is translated whole."""
    above, above_stop, count = "", 0, 0
    for start, stop in prefixes.items():
        line = _WORDS.match(text, stop) if _CUE_TIMES.fullmatch(text, start, stop) else None
        words = line[0].rstrip() if line else ""
        is_next = above and words and text[above_stop:start].strip(" \t") in _LINE_ENDS
        if is_next and count < transcripts.MOST_LINES and transcripts.runs_on(above, words):
            yield (above_stop, stop), [Mark(Kind.SOFT, text[above_stop:stop])]
            count += 1
        else:
            yield (start, stop), [Mark(Kind.WALL, text[start:stop])]
            count = 1
        above, above_stop = words, stop + len(words)


def _margins(text: str, timed: Collection[int]) -> Iterator[Found]:
    lines = _LINE.finditer(text)
    for (_, has_words), group in groupby(lines, _paragraph_key):
        paragraph = list(group)
        wraps = _wraps(paragraph, timed) if has_words else [False] * (len(paragraph) - 1)
        for index, line in enumerate(paragraph):
            start, stop = line.start(), line.start("words")
            if index and wraps[index - 1]:
                above = paragraph[index - 1]
                start = above.start("words") + len(above["words"].rstrip())
                yield (start, stop), [Mark(Kind.SOFT, text[start:stop])]
            elif text[start:stop].strip():
                yield (start, stop), [Mark(Kind.WALL, text[start:stop])]


def _paragraph_key(line: re.Match[str]) -> tuple[int, bool]:
    return line["margin"].count(">"), any(map(str.isalpha, line["words"]))


def _wraps(lines: Sequence[re.Match[str]], timed: Collection[int]) -> list[bool]:
    """For each line but the last, whether the next goes on with it."""
    turns = transcripts.turns(lines[0].string, (line.start("words") for line in lines))

    def is_new(line: re.Match[str]) -> bool:
        return bool(line["bullet"]) or line.start("words") in timed or line.start("words") in turns

    width = max(len(line[0].rstrip()) for line in lines)
    full = [
        len(line[0].rstrip()) + 1 + len(below["words"].split()[0]) > FULL * width
        and not is_new(below)
        and "\t" not in line["words"]
        for line, below in pairwise(lines)
    ]
    unended = [
        index
        for index, (line, below) in enumerate(pairwise(lines))
        if not _ENDED.search(line["words"][-20:]) and not is_new(below)
    ]
    is_prose = _ENDED.search(lines[-1]["words"][-20:]) or any(
        lines[index + 1]["words"][0].islower() for index in unended
    )
    # In a list of headlines or of addresses, most lines end early.
    is_filled = unended and 3 * sum(full[index] for index in unended) >= 2 * len(unended)
    return full if width in WIDTHS and is_prose and is_filled else [False] * len(full)
