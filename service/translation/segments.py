"""Cut a text into sentences. A cut loses nothing: the parts join to the text again."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise

import sentencex

_LINE = re.compile(r"[^\n\r\v\f\x1c-\x1e\x85\u2028\u2029]+")
_BREAKS = tuple(
    re.compile(pattern)
    for pattern in (r"[.!?][\"'”’)]*\s|[。！？]", r"[;:–—]\s", r",\s|[，、]", r"\s")
)
"""Where a sentence that is too long may be cut, best first."""

Span = tuple[int, int]


def sentences(text: str, language: str) -> Iterator[Span]:
    """Where the sentences are. None runs over the end of a line."""
    for line in _LINE.finditer(text):
        found = sentencex.get_sentence_boundaries(language, line[0])
        cuts = sorted({0, *(boundary["start_index"] for boundary in found), len(line[0])})
        for start, stop in pairwise(cuts):
            yield line.start() + start, line.start() + stop


def trimmed(text: str, span: Span) -> Span:
    """The span without the white space, or the byte order mark, at its ends."""
    start, stop = span
    part = text[start:stop].rstrip()
    return start + len(part) - len(part.lstrip().lstrip("\ufeff")), start + len(part)


def cut_to_length(sentence: str, token_starts: Sequence[int], most: int) -> Iterator[Span]:
    """Parts of up to about `most` tokens, each ending at the best break in its second half."""
    start = first = 0
    while len(token_starts) - first > most:
        earliest, latest = token_starts[first + most // 2], token_starts[first + most]
        found = (list(pattern.finditer(sentence, earliest, latest)) for pattern in _BREAKS)
        stop = next((matches[-1].end() for matches in found if matches), max(latest, start + 1))
        yield start, stop
        start, first = stop, bisect_left(token_starts, stop)
    yield start, len(sentence)
