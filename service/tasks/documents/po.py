"""gettext: fill the empty entries, mark them fuzzy, and give each the target's plural forms."""

import gettext
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from babel import UnknownLocaleError
from babel.messages.plurals import get_plural

from attendant.core.errors import InvalidRequestError
from attendant.core.language_pairs import among, language_of
from attendant.service.tasks.documents.document import (
    Document,
    Item,
    MalformedDocumentError,
    finished,
    joined,
)
from attendant.service.tasks.documents.messages import message
from attendant.service.tasks.documents.plurals import COUNTS, counting_placeholder
from attendant.service.tasks.documents.po_syntax import Entry, entries, field_lines

ENGLISH = "nplurals=2; plural=(n != 1);"

_RULE = re.compile(r"\s*nplurals\s*=\s*([1-9])\s*;\s*plural\s*=([^;]{1,500});?\s*")


@dataclass(frozen=True)
class _Plurals:
    rule: str
    counts: Sequence[int]
    """For each form, a number that takes it."""
    singular: int | None
    """The form for 1, if that is not also the form for most."""
    is_only_one: bool
    """Whether no larger number takes it."""


def read_po(text: str, target: str) -> Document:
    newline = "\r\n" if "\r\n" in text else "\n"
    found = list(entries(text))
    header = next((e for e in found if not e["msgid"] and "msgctxt" not in e.strings), None)
    fields = _fields(header["msgstr"] if header else "")
    is_begun = any(entry.is_filled for entry in found if entry is not header)
    plurals = _retarget(fields, target, is_begun=is_begun)
    new_header = field_lines("msgstr", "".join(f"{k}:{v}\n" for k, v in fields.items()), newline)

    items: list[Item] = [] if header else [f'msgid ""{newline}{new_header}{newline * 2}']
    done = 0
    for entry in found:
        assert entry.msgstr is not None
        if entry is header and fields != _fields(header["msgstr"]):
            items += text[done : entry.msgstr[0]], new_header
        elif entry["msgid"] not in ("", "translator-credits") and not entry.is_filled:
            filled = _filled(entry, target, plurals, newline)
            items += _fuzzy(text, done, entry, newline), filled
        else:
            continue
        done = entry.msgstr[1]
    return Document([*items, text[done:]])


def _fields(header: str) -> dict[str, str]:
    return dict(line.partition(":")[::2] for line in header.split("\n") if line)


def _retarget(fields: dict[str, str], target: str, *, is_begun: bool) -> _Plurals:
    """Changes the header. A file that is for the target already keeps its own rule."""
    own, language = fields.get("Language", "").strip(), language_of(target)
    is_target = among(re.split("[-_@]", own.lower())[0], [among(language, [language])]) == language
    if re.match("[a-z]{2,3}(?![a-z])", own) and is_begun and not is_target:
        raise InvalidRequestError(
            f"the file has translations into {own}, not {target}; send its template", param="target"
        )
    plurals = _plurals(fields.get("Plural-Forms", "")) if is_target or is_begun else None
    if plurals is None:
        plurals = _plurals(_rule_of(language))
        assert plurals is not None
        fields["Plural-Forms"] = f" {plurals.rule}"
    if not is_target:
        fields["Language"] = f" {target.replace('-', '_')}"
    if "utf-8" not in fields.get("Content-Type", "").lower():
        fields["Content-Type"] = " text/plain; charset=UTF-8"
    return plurals


def _rule_of(language: str) -> str:
    with suppress(UnknownLocaleError, ValueError):
        return get_plural(language).plural_forms
    return ENGLISH


def _plurals(rule: str) -> _Plurals | None:
    if not (found := _RULE.fullmatch(rule)):
        return None
    try:
        form = gettext.c2py(found[2].strip())
        forms = {count: form(count) for count in (*COUNTS, 21)}
    except (ValueError, ArithmeticError):
        raise MalformedDocumentError(
            "the header", "Plural-Forms is not a rule that gettext reads"
        ) from None
    firsts = {each: count for count, each in reversed(forms.items())}
    counts = [firsts.get(each, COUNTS[0]) for each in range(int(found[1]))]
    singular = None if forms[1] == forms[COUNTS[0]] else forms[1]
    return _Plurals(rule.strip(), counts, singular, singular not in (forms[21], forms[101]))


def _fuzzy(text: str, done: int, entry: Entry, newline: str) -> str:
    """All from `done` up to the entry's translations, with the flag."""
    assert entry.msgstr is not None
    if entry.flags_end is None or entry.flags_end < done:
        at, flag = entry.start, f"#, fuzzy{newline}"
    else:
        at = text.rindex("#,", done, entry.flags_end) + 2
        flag = "" if re.search(r"\bfuzzy\b", text[at : entry.flags_end]) else " fuzzy,"
    return text[done:at] + flag + text[at : entry.msgstr[0]]


def _filled(entry: Entry, target: str, plurals: _Plurals, newline: str) -> Item:
    one, many = entry["msgid"], entry["msgid_plural"]
    counter = counting_placeholder(one, many)

    def line(keyword: str, text: str, count: int | None = None) -> Item:
        write = partial(field_lines, keyword, newline=newline)
        return finished(message(text, target, count, counter), write, write(text))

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
    return joined(items[1:])
