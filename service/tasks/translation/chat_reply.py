"""Find the translation in a chat model's reply, which may have a preamble, quotes and notes."""

import re

from attendant.service.tasks.translation.sentences import Span, sentences, trimmed

_MARK = '["“”„«»「」]'
_QUOTE = re.compile(_MARK)
_QUOTED = re.compile(f"{_MARK}.+{_MARK}")
_LINE_WITH_COLON = re.compile(r"[:：]\s*$", re.M)
_PREAMBLE = re.compile(r"\s*[^\n]*[:：][* ]*\n\s*(?=\S)")
_LINE = re.compile(r"\S[^\n]*")
_CLOSING = re.compile(
    rf"(?<=[.!?。]){_MARK}(?=\s(?!{_MARK}))|{_MARK}([.!?。]?)(?= *(?:\n|\Z)| +[(\[])"
)
"""A mark at the end of a sentence or a line, or before a note. It captures a stop after it."""
_CLOSES_FIRST = re.compile(r'[^"]*[^\s"]"[\s,][^"]*\Z')
"""The model took the opening mark for its own, as in `Jaws" is a film.`"""
_STRAY = re.compile(r'(?<=\S)"')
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
        text = reply[first : closing.start()].strip()
        if _CLOSES_FIRST.match(text):
            text = f'"{text}'
        has_end = not text[-1:].isalnum() or source[-1].isalnum()
        return text + ("" if has_end else closing[1] or ""), closing.end()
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
    """Where the reply has as many lines and sentences as the source. Any more lines are notes."""
    lines, missing, stop = len(_LINE.findall(source)), len(list(sentences(source, language))), start
    for count, line in enumerate(_LINE.finditer(reply, start), 1):
        missing, stop = missing - len(list(sentences(line[0], language))), line.end()
        if missing <= 0 and count >= lines:
            break
    return stop


def _closing_quote(reply: str, span: Span) -> re.Match[str] | None:
    """The mark that closes an open quotation. Pairs of marks inside it are skipped."""
    start, stop = span
    marks = list(_QUOTE.finditer(reply, start, stop))
    # A first mark that opens nothing, as in a Hebrew acronym, has no partner.
    is_stray = marks and marks[0].start() > start and _STRAY.match(reply, marks[0].start())
    closings = (_CLOSING.match(reply, m.start(), stop) for m in marks[:: 1 if is_stray else 2])
    return next(filter(None, closings), None)
