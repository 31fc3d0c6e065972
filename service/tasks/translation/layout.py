"""The layout of plain text: bullets, wrapped lines, and the prefixes of transcripts and logs."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby, pairwise

import regex

from attendant.service.tasks.translation.sentences import Span
from attendant.service.tasks.translation.spans import RESERVED, ProtectedSpan, Replacement, SpanKind

WIDTHS = range(30, 133)
"""How long a paragraph's longest line can be, if the paragraph was wrapped by a program."""
FULL = 0.85
"""A line is full if the next line's first word would take it past this share of the longest."""

_LINE = re.compile(
    r"(?P<margin>[ \t>]*+)(?P<bullet>(?:[-*+•‣◦·–]|#{1,6}|\d{1,3}[.)]|[a-z]\))[ \t]++)?"
    r"(?P<words>[^\r\n]*+)(?:\r\n|\r|\n|\Z)"
)
_LINE_ENDS = ("\n", "\r\n", "\r")
_WORDS = re.compile(rf"[^\r\n{SpanKind.BOUNDARY}]*+")
_SENTENCE_END = re.compile(r"[.!?:…。！？][\"'”’)\]]*\s*\Z")
_CUE_TIMES = re.compile(r"\[?[\d:.,s\s]++--?>[\d:.,s\s]++\]?\s*")
"""Whisper's time ranges, which cut a sentence wherever a stretch of speech ends."""

MOST_LINES = 3
"""The most timed lines in one sentence. Over more, words would drift too far from their times."""

_GAP = r"[ \t\xa0\u202f]"
_CLOCK = (
    r"\d{1,3}:\d\d(?::\d\d)?+(?:[.,:;]\d{1,9})?+"
    rf"(?:{_GAP}?(?:[AaPp][Mm]\b|[ap]\.m\.))?+"
    r"(?:Z\b| ?[+-]\d{4}\b|\+\d\d:\d\d| (?:UTC|GMT|CES?T|[ECMP][SD]?T)\b)?+"
)
_DATE = (
    r"(?:\d{1,4}[-/.](?:\d{1,2}|[A-Z][a-z]{2})[-/.]\d{1,4}"
    r"|(?:[A-Z][a-z]{2} )?(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec) {1,2}\d{1,2})"
)
_TIME = rf"(?:(?P<date>{_DATE})(?:[T:]|,? ))?{_CLOCK}"
_SECONDS = r"\d{1,6}\.\d{1,6}s?"
_TO = rf"{_GAP}{{0,2}}(?:--?>|[-\u2013→]){_GAP}{{0,2}}"
_TIMES = rf"{_TIME}(?:{_TO}{_TIME})?+"
_BRACKETED = rf"(?:\[ {{0,8}}(?:{_TIMES}|{_SECONDS}(?:{_TO}{_SECONDS})?) ?\]|\({_TIMES}\))"
_NAME = r"\p{Lu}[\w.'’-]{0,30}+(?: (?:(?:van|von|de|der) ){0,2}[\p{Lu}\d#][\w.'’-]{0,30}+){0,3}+"
_SPEAKER = rf"(?P<speaker>{_NAME})(?: \([\w .'/-]{{1,30}}\))?:(?=\s|\Z|[{RESERVED}])"
_LEVEL = r"(?:TRACE|DEBUG|INFO|NOTICE|WARN|WARNING|ERROR|SEVERE|CRITICAL|FATAL)\b"
_LOG_FIELD = (
    rf"{_LEVEL}:?|\[ ?[\w.:/@#-]{{1,80}} {{0,4}}\]:?|<[@+]?[\w-]{{1,30}}>"
    rf"|[\w.-]{{1,80}}(?= [-|] {_LEVEL})"
    r"|(?:[\w.-]{1,63} )?[\w./-]{1,63}\[\d{1,9}\]:"
    r"|\w{1,40}(?:[.:]\w{1,40}){1,12}(?::| [-|])(?= )|[a-z][\w-]{0,40}:(?= )"
)
_COLOUR = r"(?:\x1b\[[\d;]{0,20}m)"
_SEPARATOR = rf"[-\u2013\u2014|:]++(?=\s)|{_COLOUR}"

_PREFIX = regex.compile(
    rf"(?<=\A|[\r\n{SpanKind.BOUNDARY}])[ \t>\ufeff]*+(?:[-*•][ \t]++)?"
    rf"(?P<prefix>{_COLOUR}{{0,3}}+"
    rf"(?:(?P<certain>{_BRACKETED}++|{_NAME} ?{_BRACKETED}:"
    rf"|{_NAME} {{2,8}}{_TIMES}(?=[ \t]*+(?:[\r\n]|\Z))"
    rf"|{_NAME} {_BRACKETED}(?=[ \t]*+(?:[\r\n]|\Z))|\[{_LEVEL}\]"
    rf"|{_LEVEL}:[\w.]{{1,80}}:|[IWEF]\d{{4}} {_CLOCK} ++\d++ [\w.-]++:\d++\]"
    r"|\[(?:ar|al|ti|au|by|re|ve|la|id|tool|length|offset):"
    rf"[^\]\r\n{RESERVED}]{{0,200}}\])"
    rf"|(?:{_LEVEL}{_GAP}++)?{_TIMES}(?=[\s:\x1b]))"
    rf"(?:{_GAP}*+(?:{_SEPARATOR}|(?P<field>{_LOG_FIELD}))){{0,20}}+{_GAP}*+)"
    rf"(?P<label>{_SPEAKER}{_GAP}*+)?"
)
"""A line's prefix: a time or a log level, then a log's fields, then a speaker's `label`.

The group `certain` matches what begins no sentence, such as a time in brackets or an LRC tag.
"""
_EXACT = regex.compile(r"\A0|:\d\d[:.,]\d")
_INSIDE = regex.compile(rf"\[{_CLOCK}(?:{_TO}{_CLOCK})?\]|<{_CLOCK}>")
_ENDED = regex.compile(r"[.!?…。！？♪\])][\"'”’]*\s*\Z")
_HEADINGS = regex.compile(
    r"(?i)(?:note|warning|caution|danger|attention|important|error|tip|hint|example|question"
    r"|answer|summary|introduction|conclusion|update|remember|step|part|chapter|day)\b"
)
"""Words that stand before a colon as a speaker's name does, but that are to be translated."""

SPEAKER = regex.compile(rf"{_SPEAKER}{_GAP}*+")
"""A label such as `Ann Lee: ` or `MAN 2: `."""


def find_layout(text: str) -> Iterator[Replacement]:
    """Protect each line's prefix, and each line break that falls inside a sentence."""
    timed = dict(prefixes(text))
    found = [*_timed_lines(text, timed), *_margins(text, timed)]
    found += (
        (span, [ProtectedSpan(SpanKind.VOID, text[slice(*span)], " ")])
        for span in _inner_times(text)
    )
    done = 0
    for (start, stop), spans in sorted(found, key=lambda each: (each[0][0], -each[0][1])):
        if start >= done:
            yield (start, stop), spans
            done = stop


def _timed_lines(text: str, timed: dict[int, int]) -> Iterator[Replacement]:
    """Protect the timed prefixes. A sentence may run over a few of Whisper's lines."""
    above, above_stop, count = "", 0, 0
    for start, stop in timed.items():
        line = _WORDS.match(text, stop) if _CUE_TIMES.fullmatch(text, start, stop) else None
        words = line[0].rstrip() if line else ""
        is_next = above and words and text[above_stop:start].strip(" \t") in _LINE_ENDS
        if is_next and count < MOST_LINES and runs_on(above, words):
            yield (above_stop, stop), [ProtectedSpan(SpanKind.LINE_BREAK, text[above_stop:stop])]
            count += 1
        else:
            yield (start, stop), [ProtectedSpan(SpanKind.BOUNDARY, text[start:stop])]
            count = 1
        above, above_stop = words, stop + len(words)


def _margins(text: str, timed: Collection[int]) -> Iterator[Replacement]:
    """Protect bullets and quote signs, and the line breaks that only wrap a paragraph."""
    lines = _LINE.finditer(text)
    for (_, has_words), group in groupby(lines, _paragraph_key):
        paragraph = list(group)
        wraps = _wraps(paragraph, timed) if has_words else [False] * (len(paragraph) - 1)
        for index, line in enumerate(paragraph):
            start, stop = line.start(), line.start("words")
            if index and wraps[index - 1]:
                above = paragraph[index - 1]
                start = above.start("words") + len(above["words"].rstrip())
                yield (start, stop), [ProtectedSpan(SpanKind.LINE_BREAK, text[start:stop])]
            elif text[start:stop].strip():
                yield (start, stop), [ProtectedSpan(SpanKind.BOUNDARY, text[start:stop])]


def _paragraph_key(line: re.Match[str]) -> tuple[int, bool]:
    return line["margin"].count(">"), any(map(str.isalpha, line["words"]))


def _wraps(lines: Sequence[re.Match[str]], timed: Collection[int]) -> list[bool]:
    """For each line but the last, whether the next line continues it."""
    labelled = turns(lines[0].string, (line.start("words") for line in lines))

    def is_new(line: re.Match[str]) -> bool:
        start = line.start("words")
        return bool(line["bullet"]) or start in timed or start in labelled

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
        if not _SENTENCE_END.search(line["words"][-20:]) and not is_new(below)
    ]
    is_prose = _SENTENCE_END.search(lines[-1]["words"][-20:]) or any(
        lines[index + 1]["words"][0].islower() for index in unended
    )
    # In a list of headlines or of addresses, most lines end early.
    is_filled = unended and 3 * sum(full[index] for index in unended) >= 2 * len(unended)
    return full if width in WIDTHS and is_prose and is_filled else [False] * len(full)


def prefixes(text: str) -> Iterator[Span]:
    """What stands before the words of each timed line: its time, speaker, log level and so on.

    A bare `10:30` may as well be a sentence's subject. It counts if other lines begin so too.
    """
    if not any(sign in text for sign in ":["):
        return
    found = list(_PREFIX.finditer(text))
    is_series = len(found) > 1 and 3 * len(found) > text.count("\n")
    known = speakers(each["speaker"] for each in found if each["speaker"])
    for each in found:
        name, stop = each["speaker"], each.end("prefix")
        is_exact = each["date"] or _EXACT.search(each["prefix"])
        is_likely = is_exact and not text[stop : stop + 1].islower()
        if not (is_series or each["certain"] or each["field"] or is_likely or name in known):
            continue
        # In an agenda, `9:00 Breakfast: coffee` names no speaker.
        is_recorded = each["certain"] or each["date"] or each["prefix"].count(":") > 1
        is_speaker = name and (name in known or (is_recorded and can_be_name(name)))
        yield each.start("prefix"), each.end("label") if is_speaker else stop


def turns(text: str, line_starts: Iterable[int]) -> set[int]:
    """Which of a paragraph's lines begin with a label, if several do, as in a dialogue."""
    starts = {start for start in line_starts if SPEAKER.match(text, start)}
    return starts if len(starts) > 1 else set()


def speakers(labels: Iterable[str]) -> set[str]:
    """Which of the labels before a colon are names: those in capitals, and those that recur."""
    return {
        label
        for label, count in Counter(labels).items()
        if (count > 1 or label.isupper()) and can_be_name(label)
    }


def can_be_name(label: str) -> bool:
    return not _HEADINGS.match(label)


def _inner_times(text: str) -> Iterator[Span]:
    """Times in brackets among the words, such as those of each word in a karaoke file."""
    return (found.span() for found in _INSIDE.finditer(text)) if ":" in text else iter(())


def runs_on(above: str, below: str) -> bool:
    """Whether a sentence goes on from the words of one timed line to those of the next."""
    is_ended = bool(_ENDED.search(above[-20:]))
    return not is_ended and (below.lstrip()[:1].islower() or above.rstrip().endswith(","))
