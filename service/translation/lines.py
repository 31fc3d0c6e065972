"""The layout of plain text: bullets, and the line ends that only wrap a paragraph."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from attendant.service.translation.marks import Found, Mark
from attendant.service.translation.tags import Kind

WIDTHS = range(30, 133)
"""Of a paragraph's longest line, if the paragraph can be a wrapped one."""
FULL = 0.85
"""A line is full if the next line's first word would take it past this share of the longest."""

_LINE = re.compile(
    r"(?P<margin>[ \t>]*+)(?P<bullet>(?:[-*+•‣◦·–]|#{1,6}|\d{1,3}[.)]|[a-z]\))[ \t]++)?"
    r"(?P<words>[^\r\n]*+)(?:\r\n|\r|\n|\Z)"
)
_ENDED = re.compile(r"[.!?:…。！？][\"'”’)\]]*\s*\Z")


def layout(text: str) -> Iterator[Found]:
    lines = _LINE.finditer(text)
    for (_, has_words), group in groupby(lines, _paragraph_key):
        paragraph = list(group)
        wraps = _wraps(paragraph) if has_words else [False] * (len(paragraph) - 1)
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


def _wraps(lines: Sequence[re.Match[str]]) -> list[bool]:
    """For each line but the last, whether the next goes on with it."""
    width = max(len(line[0].rstrip()) for line in lines)
    full = [
        len(line[0].rstrip()) + 1 + len(below["words"].split()[0]) > FULL * width
        and not below["bullet"]
        and "\t" not in line["words"]
        for line, below in pairwise(lines)
    ]
    unended = [
        index
        for index, (line, below) in enumerate(pairwise(lines))
        if not _ENDED.search(line["words"][-20:]) and not below["bullet"]
    ]
    is_prose = _ENDED.search(lines[-1]["words"][-20:]) or any(
        lines[index + 1]["words"][0].islower() for index in unended
    )
    # In a list of headlines or of addresses, most lines end early.
    is_filled = unended and 3 * sum(full[index] for index in unended) >= 2 * len(unended)
    return full if width in WIDTHS and is_prose and is_filled else [False] * len(full)
