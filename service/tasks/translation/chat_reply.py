"""Find the translation in a chat model's reply, which may have a preamble, quotes and notes."""

import re

from attendant.service.tasks.translation.sentences import Span, sentences, trimmed

_MARK = '["“”„«»「」]'
_QUOTE = re.compile(_MARK)
_QUOTED = re.compile(f"{_MARK}.+{_MARK}")
_LINE_WITH_COLON = re.compile(r"[:：]\s*$", re.M)
_PREAMBLE = re.compile(r"\s*[^\n]*[:：][* ]*\n\s*(?=\S)")
_LINE = re.compile(r"\S[^\n]*")
_AFTER_CLOSING = re.compile(r"([.!?。]?)(?:\s|\Z)")
_NOTE = re.compile(r"(?<=[.!?。])\s+[(（\[][^\n]*\Z")
_BRACKET = re.compile(r"[(（\[]")
_BOLD = re.compile(r"\*\*.+\*\*")


def has_quotes(text: str) -> bool:
    return bool(_QUOTE.search(text))


def find_translation(
    reply: str, source: str, language: str, label: str, *, is_open: bool
) -> tuple[str, int]:
    """The translation, and the offset in the reply at which the model was done with it.

    `language` is the source's, and `label` the target's name. With `is_open`, the prompt has
    already opened a quotation. Only what the source has no counterpart for is taken off.
    """
    start = 0 if is_open else _end_of_preamble(reply, source, label)
    start, stop = trimmed(reply, (start, _end_of_lines(reply, start, source, language)))
    opens = not (is_open or has_quotes(source)) and _QUOTE.match(reply, start)
    first = start + bool(opens)
    if (is_open or opens) and (closing := _closing_quote(reply, (first, stop))):
        text = reply[first : closing.start() - 1].strip()
        has_end = not text[-1:].isalnum() or source[-1].isalnum()
        return text + ("" if has_end else closing[1]), closing.end(1)
    if not _BRACKET.search(source) and (note := _NOTE.search(reply, start, stop)):
        stop = note.start()
    return _unwrapped(reply[start:stop], source), stop


def _end_of_preamble(reply: str, source: str, label: str) -> int:
    """Skip a line that ends in a colon, or a label such as `German:`, unless the source has one."""
    if not _LINE_WITH_COLON.search(source) and (line := _PREAMBLE.match(reply)):
        return line.end()
    labelled = re.match(rf"\s*(?:{re.escape(label)}(?: translation)?|translation) ?:", reply, re.I)
    return labelled.end() if labelled and ":" not in source else 0


def _unwrapped(text: str, source: str) -> str:
    """Take off bold type, or quotation marks around the source's own, if the model added them."""
    if "*" not in source and _BOLD.fullmatch(text):
        return text[2:-2]
    is_added = len(_QUOTE.findall(text)) >= len(_QUOTE.findall(source)) + 2
    return text[1:-1] if is_added and _QUOTED.fullmatch(text) else text


def _end_of_lines(reply: str, start: int, source: str, language: str) -> int:
    """Where the lines end that have as many sentences as the source. Any after them are notes."""
    missing, stop = len(list(sentences(source, language))), start
    for line in _LINE.finditer(reply, start):
        missing, stop = missing - len(list(sentences(line[0], language))), line.end()
        if missing <= 0:
            break
    return stop


def _closing_quote(reply: str, span: Span) -> re.Match[str] | None:
    """What follows the mark that closes an open quotation. Pairs of marks inside it are skipped."""
    start, stop = span
    marks = list(_QUOTE.finditer(reply, start, stop))
    for mark in marks[::2]:
        is_opening = mark[0] in "„«「" and mark.end() < stop
        if not is_opening and (after := _AFTER_CLOSING.match(reply, mark.end(), stop)):
            return after
    # A mark inside a word, as in a Hebrew acronym, has no partner.
    is_last = marks and marks[-1].end() == stop and marks[-1][0] == '"'
    return _AFTER_CLOSING.match(reply, stop, stop) if is_last else None
