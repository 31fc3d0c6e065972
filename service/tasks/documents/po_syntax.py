"""The syntax of gettext's po files, with the place of each thing, so that the rest can stay."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from attendant.core.errors import quote
from attendant.core.text import encoding_of, line_at
from attendant.service.tasks.documents.document import MalformedDocumentError

_LINE = re.compile(r"[^\r\n]++")
_FIELD = re.compile(
    r'\s*+(?P<keyword>msgctxt|msgid_plural|msgid|msgstr(?:\[\d{1,2}\])?)?\s*+"(?P<string>.*)"\s*+'
)
_STRING = re.compile(r'(?:[^"\\]++|\\[ntrabfv"\\?\'0-7]|\\x[0-9a-fA-F])*+')
_ESCAPE = re.compile(
    r"((?:\\[23][0-7]{2}|\\x[89a-fA-F][0-9a-fA-F])++"  # Bytes that may be one character.
    r"|\\[01]?[0-7]{1,2}|\\x[0-9a-fA-F]{1,2})|\\(.)"
)
_LETTERS = dict(zip("ntrabfv", "\n\t\r\a\b\f\v", strict=True))
_ESCAPES = str.maketrans({v: f"\\{k}" for k, v in (_LETTERS | {'"': '"', "\\": "\\"}).items()})


@dataclass
class Entry:
    start: int
    """Where a line of flags would go."""
    flags_end: int | None
    strings: dict[str, list[str]] = field(default_factory=dict)
    msgstr: tuple[int, int] | None = None
    """Where its translations lie."""

    def __getitem__(self, keyword: str) -> str:
        return "".join(self.strings.get(keyword, ()))

    @property
    def is_filled(self) -> bool:
        return any(self[keyword] for keyword in self.strings if keyword.startswith("msgstr"))


def entries(text: str) -> Iterator[Entry]:
    entry: Entry | None = None
    start, flags_end, keyword = None, None, ""
    for line in _LINE.finditer(text):
        if not (stripped := line[0].strip()):
            continue
        if stripped.startswith("#~"):
            start = flags_end = None
        elif stripped.startswith("#,"):
            flags_end = line.start() + len(line[0].rstrip())
        elif stripped.startswith("#|") and start is None:
            start = line.start()
        if stripped.startswith("#"):
            continue
        named, string = _field(line)
        if named in ("msgctxt", "msgid") and (entry is None or entry.msgstr):
            if entry:
                yield entry
            entry = Entry(line.start() if start is None else start, flags_end)
            start = flags_end = None
        if entry is None or named in entry.strings:
            fault = (
                "has no msgid before it" if named != "msgid" else "follows a msgid with no msgstr"
            )
            raise MalformedDocumentError(line_at(text, line.start()), f"{quote(stripped)} {fault}")
        keyword = named or keyword
        entry.strings.setdefault(keyword, []).append(string)
        if keyword.startswith("msgstr"):
            entry.msgstr = ((entry.msgstr or line.span())[0], line.end())
    if entry and not entry.msgstr:
        raise MalformedDocumentError(line_at(text, entry.start), "the last entry has no msgstr")
    if entry:
        yield entry


def _field(line: re.Match[str]) -> tuple[str | None, str]:
    found = _FIELD.fullmatch(line[0])
    if not found or not _STRING.fullmatch(found["string"]):
        raise MalformedDocumentError(
            line_at(line.string, line.start()),
            f"{quote(line[0].strip())} should be a comment, or a keyword and a quoted string",
        )
    return found["keyword"], _ESCAPE.sub(_unescaped, found["string"])


def _unescaped(found: re.Match[str]) -> str:
    if found[2]:
        return _LETTERS.get(found[2], found[2])
    codes = found[1].split("\\")[1:]
    data = bytes(int(code[1:], 16) if code[0] == "x" else int(code, 8) for code in codes)
    return data.decode(encoding_of(data), "replace")


def field_lines(keyword: str, text: str, newline: str) -> str:
    lines = re.findall(r"[^\n]*\n|[^\n]+", text)
    quoted = (
        f'"{line.translate(_ESCAPES)}"' for line in (lines if len(lines) == 1 else ["", *lines])
    )
    return f"{keyword} {newline.join(quoted)}"
