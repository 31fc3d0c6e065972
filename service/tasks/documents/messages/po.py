"""gettext's po files: fill the empty entries, mark them fuzzy, and set the target's plural forms.

The file is parsed here and edited in place. polib and Babel rewrap entries, drop comments, misread
octal escapes and accept an unclosed quote, as test_po.py shows.
"""

import gettext
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from babel import UnknownLocaleError
from babel.messages.plurals import get_plural
from babel.messages.pofile import normalize

from attendant.core.errors import InvalidRequestError, quote
from attendant.core.languages import are_one_variety, language_of
from attendant.core.text import encoding_of
from attendant.service.tasks.documents.document import (
    Document,
    Item,
    MalformedDocumentError,
    concat,
    entry,
    postprocess,
)
from attendant.service.tasks.documents.messages.plurals import SAMPLE_COUNTS, counting_placeholder
from attendant.service.tasks.documents.messages.reader import read_message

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
_CONTROLS = str.maketrans({_LETTERS[letter]: f"\\{letter}" for letter in "abfv"})
"""The escapes that Babel does not write."""

ENGLISH_RULE = "nplurals=2; plural=(n != 1);"

_RULE = re.compile(r"\s*nplurals\s*=\s*([1-9])\s*;\s*plural\s*=([^;]{1,500});?\s*")


def read_po(text: str, target: str) -> Document:
    newline = "\r\n" if "\r\n" in text else "\n"
    found = list(_parse(text))
    header = next((e for e in found if not e["msgid"] and "msgctxt" not in e.strings), None)
    fields = _header_fields(header["msgstr"] if header else "")
    has_translations = any(each.is_filled for each in found if each is not header)
    plurals = _retarget(fields, target, has_translations=has_translations)
    new_header = _format_field("msgstr", "".join(f"{k}:{v}\n" for k, v in fields.items()), newline)

    items: list[Item] = []
    if header is None:
        block = f'msgid ""{newline}{new_header}'
        items += entry([""], block, "", None), newline * 2
    done = 0
    for each in found:
        assert each.msgstr is not None
        (start, stop), key = each.msgstr, [*each.strings.get("msgctxt", ()), each["msgid"]]
        first = stop - len(block := text[done:stop].lstrip())
        item: Item = block
        if each is header and fields != _header_fields(header["msgstr"]):
            item = block = text[first:start] + new_header
        elif each["msgid"] not in ("", "translator-credits") and not each.is_filled:
            filled = _translated_fields(each, target, plurals, newline)
            item = concat([_with_fuzzy_flag(text, first, each, newline), filled])
        written = block if each.is_filled else None
        items += text[done:first], entry(key, item, each["msgid_plural"], written)
        done = stop
    return Document([*items, text[done:]])


@dataclass
class _Block:
    """One entry of a po file: its strings by keyword, and its offsets in the text."""

    start: int
    """The offset at which a line of flags would be inserted."""
    flags_end: int | None
    strings: dict[str, list[str]] = field(default_factory=dict)
    msgstr: tuple[int, int] | None = None
    """The span of its `msgstr` lines."""

    def __getitem__(self, keyword: str) -> str:
        return "".join(self.strings.get(keyword, ()))

    @property
    def is_filled(self) -> bool:
        return any(self[keyword] for keyword in self.strings if keyword.startswith("msgstr"))


def _parse(text: str) -> Iterator[_Block]:
    block: _Block | None = None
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
        named, string = _parse_line(line)
        if named in ("msgctxt", "msgid") and (block is None or block.msgstr):
            if block:
                yield block
            block = _Block(line.start() if start is None else start, flags_end)
            start = flags_end = None
        if block is None or named in block.strings:
            fault = (
                "follows a msgid with no msgstr" if named == "msgid" else "has no msgid before it"
            )
            raise MalformedDocumentError.at(text, line.start(), f"{quote(stripped)} {fault}")
        keyword = named or keyword
        block.strings.setdefault(keyword, []).append(string)
        if keyword.startswith("msgstr"):
            block.msgstr = ((block.msgstr or line.span())[0], line.end())
    if block and not block.msgstr:
        raise MalformedDocumentError.at(text, block.start, "the last entry has no msgstr")
    if block:
        yield block


def _parse_line(line: re.Match[str]) -> tuple[str | None, str]:
    found = _FIELD.fullmatch(line[0])
    if not found or not _STRING.fullmatch(found["string"]):
        fault = f"{quote(line[0].strip())} should be a comment, or a keyword and a quoted string"
        raise MalformedDocumentError.at(line.string, line.start(), fault)
    return found["keyword"], _ESCAPE.sub(_unescaped, found["string"])


def _unescaped(found: re.Match[str]) -> str:
    if found[2]:
        return _LETTERS.get(found[2], found[2])
    codes = found[1].split("\\")[1:]
    data = bytes(int(code[1:], 16) if code[0] == "x" else int(code, 8) for code in codes)
    return data.decode(encoding_of(data), "replace")


def _format_field(keyword: str, text: str, newline: str) -> str:
    return f"{keyword} {normalize(text, width=0)}".translate(_CONTROLS).replace("\n", newline)


@dataclass(frozen=True)
class _PluralRule:
    """A `Plural-Forms` header, and what the model needs to know of its forms."""

    rule: str
    counts: Sequence[int]
    """For each form, a sample number that selects it."""
    singular: int | None
    """The index of the form for 1, or None if the language has no separate one."""
    is_only_one: bool
    """Whether that form is for 1 alone. In Russian, 21 and 101 take it too."""


def _header_fields(header: str) -> dict[str, str]:
    return dict(line.partition(":")[::2] for line in header.split("\n") if line)


def _retarget(fields: dict[str, str], target: str, *, has_translations: bool) -> _PluralRule:
    """Set the header's language, charset and plural rule. A valid rule in use is kept."""
    own, language = fields.get("Language", "").strip(), language_of(target)
    code = own.replace("@latin", "-Latn").partition("@")[0].partition(".")[0]
    is_target = bool(code) and are_one_variety(code, target)
    if re.match("[a-z]{2,3}(?![a-z])", own) and has_translations and not is_target:
        raise InvalidRequestError(
            f"the file has translations into {own}, not {target}; send its template", param="target"
        )
    plurals = _parse_rule(fields.get("Plural-Forms", "")) if is_target or has_translations else None
    if plurals is None:
        plurals = _parse_rule(_default_rule(language))
        assert plurals is not None
        fields["Plural-Forms"] = f" {plurals.rule}"
    if not is_target:
        fields["Language"] = f" {target.replace('-', '_')}"
    if "utf-8" not in fields.get("Content-Type", "").lower():
        fields["Content-Type"] = " text/plain; charset=UTF-8"
    return plurals


def _default_rule(language: str) -> str:
    with suppress(UnknownLocaleError, ValueError):
        return get_plural(language).plural_forms
    return ENGLISH_RULE


def _parse_rule(rule: str) -> _PluralRule | None:
    if not (found := _RULE.fullmatch(rule)):
        return None
    try:
        form = gettext.c2py(found[2].strip())
        forms = {count: form(count) for count in (*SAMPLE_COUNTS, 21)}
    except (ValueError, ArithmeticError):
        fault = "Plural-Forms is not a rule that gettext reads"
        raise MalformedDocumentError("the header", fault) from None
    firsts = {each: count for count, each in reversed(forms.items())}
    counts = [firsts.get(each, SAMPLE_COUNTS[0]) for each in range(int(found[1]))]
    singular = None if forms[1] == forms[SAMPLE_COUNTS[0]] else forms[1]
    return _PluralRule(rule.strip(), counts, singular, singular not in (forms[21], forms[101]))


def _with_fuzzy_flag(text: str, done: int, block: _Block, newline: str) -> str:
    """Return the text from `done` up to the entry's `msgstr`, with the fuzzy flag added."""
    assert block.msgstr is not None
    if block.flags_end is None or block.flags_end < done:
        at, flag = block.start, f"#, fuzzy{newline}"
    else:
        at = text.rindex("#,", done, block.flags_end) + 2
        flag = "" if re.search(r"\bfuzzy\b", text[at : block.flags_end]) else " fuzzy,"
    return text[done:at] + flag + text[at : block.msgstr[0]]


def _translated_fields(block: _Block, target: str, plurals: _PluralRule, newline: str) -> Item:
    """Make the `msgstr` lines of an empty entry, one for each plural form."""
    one, many = block["msgid"], block["msgid_plural"]
    counter = counting_placeholder(one, many)

    def line(keyword: str, text: str, count: int | None = None) -> Item:
        write = partial(_format_field, keyword, newline=newline)
        return postprocess(read_message(text, target, count, counter), write, write(text))

    if not many:
        return line("msgstr", one)
    # "One file" will not do for a form that 21 takes too.
    has_count = all(sign in one for sign in "%{" if sign in many)
    items: list[Item] = []
    for form, count in enumerate(plurals.counts):
        if form == plurals.singular and (has_count or plurals.is_only_one):
            items += newline, line(f"msgstr[{form}]", one, 1)
        else:
            items += newline, line(f"msgstr[{form}]", many, count)
    return concat(items[1:])
