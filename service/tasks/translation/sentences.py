"""Sentence splitting. A split loses nothing: the parts join to the text again."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise

import regex
import sentencex

WINDOW = 2000
"""Characters shown to the splitter at once. Its time is quadratic, and it holds the GIL."""

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
"""Scripts without spaces between words, for a character class."""

_LINE = re.compile(r"[^\t-\r\x1c-\x1e\x85\u2028\u2029]+")
_QUOTES = '"“”„«»'
_HIDE_QUOTES = str.maketrans(dict.fromkeys(_QUOTES, " "))
_BREAKS = tuple(
    re.compile(pattern)
    for pattern in (r"[.!?][\"'”’)]*\s|[。！？]", r"[;:–—]\s", r",\s|[，、]", r"\s")
)
"""Where a sentence that is too long may be cut, best first."""
_ALSO_WORDS = {
    "en": "[Nn]o|NO|[Oo]k|OK|me|may|ill|miss|fed|art|arc|fig|rep|mass|wash|sat|sun|wed|man|pop|gen"
    "|(?:am|was|do|did|have|can|will|than) I",
    "de": "mich|mag|Art|Bart",
    "es": "[Nn]o",
    "fr": "vol|art",
    "it": "[Nn]o",
}
"""Words that end sentences, and that the splitter takes for abbreviations, as in `No. 5`."""
_MISSED_ENDS = {
    language: regex.compile(
        rf"(?:(?<![\w.-])(?:{_ALSO_WORDS.get(language, '(?!)')})\.|…) ++"
        r"(?=[¿¡]?\p{Lu}[\p{Ll}'’]|I\s)"
    )
    for language in (*_ALSO_WORDS, "")
}

Span = tuple[int, int]
"""A range of characters: its start and its stop."""


def sentences(text: str, language: str) -> Iterator[Span]:
    """Where the sentences are. None runs over a tab or the end of a line, or past `WINDOW`."""
    for line in _LINE.finditer(text):
        start, end = line.span()
        while start < end:
            stop = min(start + WINDOW, end)
            cuts = [start + cut for cut in _sentence_starts(text[start:stop], language)]
            if stop == end:
                cuts.append(end)
            elif not cuts:
                cuts.append(_best_break(text, start + WINDOW // 2, stop))
            yield from pairwise([start, *cuts])
            start = cuts[-1]


def _sentence_starts(line: str, language: str) -> Iterator[int]:
    """Where each sentence after the first begins.

    Quotation marks are hidden from the splitter, which would keep a whole quotation together.
    """
    shown = line.translate(_HIDE_QUOTES)
    starts = {each["start_index"] for each in sentencex.get_sentence_boundaries(language, shown)}
    missed = _MISSED_ENDS.get(language, _MISSED_ENDS[""]).finditer(shown)
    latest = 0
    for start in sorted(starts.union(found.end() for found in missed)):
        while start < len(line) and (line[start].isspace() or line[start] in _QUOTES):
            start += 1
        before = line[:start].rstrip(_QUOTES)
        opening = len(before) if before[-1:].isspace() else start
        # '"Why?" she asked.' is one sentence.
        goes_on = line[start : start + 1].islower() and before.rstrip()[-1:] in _QUOTES
        if before.strip() and latest < opening and start < len(line) and not goes_on:
            yield (latest := opening)


def _best_break(text: str, earliest: int, latest: int) -> int:
    found = (list(pattern.finditer(text, earliest, latest)) for pattern in _BREAKS)
    return next((matches[-1].end() for matches in found if matches), latest)


def halves(text: str) -> list[Span]:
    """Two parts, cut at the best break near the middle. Empty if there is no such break."""
    latest = 2 * len(text) // 3
    cut = _best_break(text, len(text) // 3, latest)
    return [] if cut == latest else [(0, cut), (cut, len(text))]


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
        stop = max(_best_break(sentence, earliest, latest), start + 1)
        yield start, stop
        start, first = stop, bisect_left(token_starts, stop)
    yield start, len(sentence)
