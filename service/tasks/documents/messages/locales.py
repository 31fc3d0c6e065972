"""Locale files in JSON, with or without comments: i18next, ARB, Chrome's and FormatJS's."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from attendant.service.tasks.documents.document import (
    MAX_DEPTH,
    Document,
    MalformedDocumentError,
    Replacement,
    entry,
    indentation,
    kept_entry,
    postprocess,
    splice,
)
from attendant.service.tasks.documents.messages.plurals import CATEGORIES, TargetForm, target_forms
from attendant.service.tasks.documents.messages.reader import read_message

# The json module validates the file, and decodes and encodes its strings. It reports no offsets
# and refuses comments, so the strings are found with these patterns and replaced in place.
_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
_COMMENT = re.compile(rf"{_STRING}|(//[^\r\n]*+|/\*.*?(?:\*/|\Z))", re.S)
_TRAILING_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*+[\]}}])")
_TOKEN = re.compile(rf"(?P<string>{_STRING})(?P<key>\s*+:)?|[\[\]{{}}]")
_SINGULAR = re.compile(r"(?:\A|[_.])one\Z")
_PLURAL_KEY = re.compile(rf"(.*_)({'|'.join(CATEGORIES)})", re.S)
_LANGUAGE_KEY = re.compile(r"(?:lang|language|locale)(?:_?code)?", re.I)
_MESSAGE_KEYS = ("message", "defaultMessage")
"""In Chrome's and FormatJS's files, the other keys of an entry are notes for translators."""


@dataclass(frozen=True, slots=True)
class _String:
    """A string value, with the keys that lead to it."""

    path: Sequence[str]
    value: str
    found: re.Match[str]
    parent: int
    """The offset of the object or array that it is in."""
    key_start: int


def read_json(text: str, target: str) -> Document:
    plain = _TRAILING_COMMA.sub(_blanked, _COMMENT.sub(_blanked, text))
    has_descriptions = _has_descriptions(parse_json(plain))
    write = partial(json.dumps, ensure_ascii=text.isascii() and "\\u" in text)
    strings = list(_strings(plain))
    plurals = _plurals(strings)
    replacements: list[Replacement] = []

    def add(
        span: tuple[int, int], path: Sequence[str], source: _String, form: TargetForm | None
    ) -> None:
        count = form.count if form else 1 if path and _SINGULAR.search(path[-1]) else None
        message = read_message(source.value, target, count, form.counter if form else "", "&")
        item = postprocess(message, write, source.found[0])
        replacements.append((*span, entry(path, item, source.value, text[slice(*span)] or None)))

    for string in strings:
        path, span = string.path, string.found.span()
        if path == ["@@locale"]:
            replacements.append((*span, write(target.replace("-", "_"))))
        elif not _is_message(path, has_descriptions):
            continue
        elif _is_setting(path, string.value):
            replacements.append((*span, kept_entry(path, string.found[0])))
        elif (name := _plural_name(string)) and (given := plurals.get((string.parent, name[1]))):
            messages = {category: each.value for category, each in given.items()}
            forms = target_forms(messages, target, ordinal=name[1].endswith("_ordinal_"))
            at, colon = string.key_start, _colon_of(plain, string)
            for category in (each for each in forms if name[2] == "other" and each not in given):
                key, form = name[1] + category, forms[category]
                replacements.append((at, at, write(key) + colon))
                add((at, at), [*path[:-1], key], given[form.source], form)
                replacements.append((at, at, f",{indentation(text, at)}"))
            add(span, path, given[forms[name[2]].source], forms[name[2]])
        else:
            add(span, path, string, None)
    return Document(splice(text, replacements))


def _plural_name(string: _String) -> re.Match[str] | None:
    return _PLURAL_KEY.fullmatch(string.path[-1]) if string.path else None


def _plurals(strings: Sequence[_String]) -> dict[tuple[int, str], dict[str, _String]]:
    """i18next's plurals, by their object and the start of their keys. `topic_other` is none."""
    groups: dict[tuple[int, str], dict[str, _String]] = {}
    for string in strings:
        if name := _plural_name(string):
            groups.setdefault((string.parent, name[1]), {})[name[2]] = string
    return {
        key: forms
        for key, forms in groups.items()
        if "other" in forms and ("one" in forms or "{{count" in forms["other"].value)
    }


def _colon_of(plain: str, string: _String) -> str:
    member = plain[string.key_start : string.found.start()]
    return member[member.rindex('"') + 1 :]


def _blanked(found: re.Match[str]) -> str:
    return re.sub(r"[^\r\n]", " ", found[0]) if found[1] else found[0]


def parse_json(plain: str) -> object:
    try:
        return json.loads(plain)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise MalformedDocumentError(place, error.msg) from None
    except RecursionError:
        raise MalformedDocumentError("the whole", "it is nested too deeply") from None
    except ValueError:
        raise MalformedDocumentError("the whole", "a number has too many digits") from None


def _has_descriptions(parsed: object) -> bool:
    if not isinstance(parsed, dict):
        return False
    notes = {"description", "placeholders", *_MESSAGE_KEYS}
    return all(
        isinstance(entry, dict) and entry.keys() <= notes and entry.keys() & set(_MESSAGE_KEYS)
        for entry in parsed.values()
    )


def _strings(plain: str) -> Iterator[_String]:
    path: list[str] = []
    parents, key_start = [-1], 0
    for found in _TOKEN.finditer(plain):
        if found["string"]:
            if re.search("[\ud800-\udfff]", value := json.loads(found["string"])):
                fault = "a string holds half of a character"
                raise MalformedDocumentError.at(plain, found.start(), fault)
            if found["key"]:
                path[-1], key_start = value, found.start()
            else:
                yield _String(path.copy(), value, found, parents[-1], key_start)
        elif found[0] in "[{":
            if len(path) == MAX_DEPTH:
                raise MalformedDocumentError.at(plain, found.start(), "it is nested too deeply")
            path.append("")
            parents.append(found.start())
        else:
            path.pop()
            parents.pop()


def _is_message(path: Sequence[str], has_descriptions: bool) -> bool:
    """Whether the string at `path` is for users. In Flutter's files, notes begin with `@`."""
    if has_descriptions:
        return len(path) == 2 and path[1] in _MESSAGE_KEYS
    return not path or not (path[0].startswith("@") or path[0] == "$schema")


def _is_setting(path: Sequence[str], value: str) -> bool:
    """Whether a value is a writing direction, or a language code under a key such as `locale`."""
    is_code = path and _LANGUAGE_KEY.fullmatch(path[-1]) and re.fullmatch("[a-z]{2,3}", value)
    return bool(is_code) or value in ("ltr", "rtl")
