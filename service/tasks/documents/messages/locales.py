"""Locale files in JSON, with or without comments: i18next, ARB, Chrome's and FormatJS's."""

import json
import re
from collections.abc import Iterator
from functools import partial

from attendant.service.tasks.documents.document import (
    Document,
    MalformedDocumentError,
    Replacement,
    postprocess,
    splice,
)
from attendant.service.tasks.documents.messages.reader import read_message

# The json module validates the file, and decodes and encodes its strings. It reports no offsets
# and refuses comments, so the strings are found with these patterns and replaced in place.
_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
_COMMENT = re.compile(rf"{_STRING}|(//[^\r\n]*+|/\*.*?(?:\*/|\Z))", re.S)
_TRAILING_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*+[\]}}])")
_TOKEN = re.compile(rf"(?P<string>{_STRING})(?P<key>\s*+:)?|[\[\]{{}}]")
_SINGULAR = re.compile(r"(?:\A|[_.])one\Z")
_LANGUAGE_KEY = re.compile(r"(?:lang|language|locale)(?:_?code)?", re.I)
_MESSAGE_KEYS = ("message", "defaultMessage")
"""In Chrome's and FormatJS's files, the other keys of an entry are notes for translators."""


def read_json(text: str, target: str) -> Document:
    plain = _TRAILING_COMMA.sub(_blanked, _COMMENT.sub(_blanked, text))
    has_descriptions = _has_descriptions(_parse(plain))
    write = partial(json.dumps, ensure_ascii=text.isascii() and "\\u" in text)
    replacements: list[Replacement] = []
    for path, found in _strings(plain):
        value = json.loads(found[0])
        if re.search("[\ud800-\udfff]", value):
            fault = "a string holds half of a character"
            raise MalformedDocumentError.at(text, found.start(), fault)
        if path == ["@@locale"]:
            replacements.append((*found.span(), write(target.replace("-", "_"))))
        elif _is_message(path, has_descriptions) and not _is_setting(path, value):
            count = 1 if path and _SINGULAR.search(path[-1]) else None
            item = read_message(value, target, count, keys="&")
            replacements.append((*found.span(), postprocess(item, write, found[0])))
    return Document(splice(text, replacements))


def _blanked(found: re.Match[str]) -> str:
    return re.sub(r"[^\r\n]", " ", found[0]) if found[1] else found[0]


def _parse(plain: str) -> object:
    try:
        return json.loads(plain, parse_int=str)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise MalformedDocumentError(place, error.msg) from None
    except RecursionError:
        raise MalformedDocumentError("the whole", "it is nested too deeply") from None


def _has_descriptions(parsed: object) -> bool:
    if not isinstance(parsed, dict):
        return False
    notes = {"description", "placeholders", *_MESSAGE_KEYS}
    return all(
        isinstance(entry, dict) and entry.keys() <= notes and entry.keys() & set(_MESSAGE_KEYS)
        for entry in parsed.values()
    )


def _strings(plain: str) -> Iterator[tuple[list[str], re.Match[str]]]:
    """Yield each string value, with the keys that lead to it."""
    path: list[str] = []
    for found in _TOKEN.finditer(plain):
        if found["key"]:
            path[-1] = json.loads(found["string"])
        elif found["string"]:
            yield path, found
        elif found[0] in "[{":
            path.append("")
        else:
            path.pop()


def _is_message(path: list[str], has_descriptions: bool) -> bool:
    """Whether the string at `path` is for users. In Flutter's files, notes begin with `@`."""
    if has_descriptions:
        return len(path) == 2 and path[1] in _MESSAGE_KEYS
    return not path or not (path[0].startswith("@") or path[0] == "$schema")


def _is_setting(path: list[str], value: str) -> bool:
    """Whether a value is a writing direction, or a language code under a key such as `locale`."""
    is_code = path and _LANGUAGE_KEY.fullmatch(path[-1]) and re.fullmatch("[a-z]{2,3}", value)
    return bool(is_code) or value in ("ltr", "rtl")
