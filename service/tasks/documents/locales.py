"""A locale file in JSON. Its strings are replaced in place, so its layout and comments stay."""

import json
import re
from collections.abc import Iterator
from functools import partial

from attendant.core.text import line_at
from attendant.service.tasks.documents.document import (
    Document,
    Item,
    MalformedDocumentError,
    finished,
)
from attendant.service.tasks.documents.messages import message

_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
_COMMENT = re.compile(rf"{_STRING}|(//[^\r\n]*+|/\*.*?(?:\*/|\Z))", re.S)
_LAST_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*+[\]}}])")
_TOKEN = re.compile(rf"(?P<string>{_STRING})(?P<key>\s*+:)?|[\[\]{{}}]")
_SINGULAR = re.compile(r"(?:\A|[_.])one\Z")
_LANGUAGE_KEY = re.compile(r"(?:lang|language|locale)(?:_?code)?", re.I)
_MESSAGES = ("message", "defaultMessage")
"""In Chrome's and FormatJS's files, what stands beside these is for translators."""


def read_locale(text: str, target: str) -> Document:
    plain = _LAST_COMMA.sub(_blanked, _COMMENT.sub(_blanked, text))
    is_described = _is_described(_parsed(plain))
    write = partial(json.dumps, ensure_ascii=text.isascii() and "\\u" in text)
    items: list[Item] = []
    done = 0
    for path, found in _strings(plain):
        value = json.loads(found[0])
        if re.search("[\ud800-\udfff]", value):
            raise MalformedDocumentError(
                line_at(text, found.start()), "a string holds half of a character"
            )
        if path == ["@@locale"]:
            items += text[done : found.start()], write(target.replace("-", "_"))
        elif _is_message(path, is_described) and not _is_setting(path, value):
            count = 1 if path and _SINGULAR.search(path[-1]) else None
            item = message(value, target, count, keys="&")
            items += text[done : found.start()], finished(item, write, found[0])
        else:
            continue
        done = found.end()
    return Document([*items, text[done:]])


def _blanked(found: re.Match[str]) -> str:
    return re.sub(r"[^\r\n]", " ", found[0]) if found[1] else found[0]


def _parsed(plain: str) -> object:
    try:
        return json.loads(plain, parse_int=str)
    except json.JSONDecodeError as error:
        raise MalformedDocumentError(
            f"line {error.lineno}, column {error.colno}", error.msg
        ) from None
    except RecursionError:
        raise MalformedDocumentError("the whole", "it is nested too deeply") from None


def _is_described(parsed: object) -> bool:
    if not isinstance(parsed, dict):
        return False
    notes = {"description", "placeholders", *_MESSAGES}
    return all(
        isinstance(entry, dict) and entry.keys() <= notes and entry.keys() & set(_MESSAGES)
        for entry in parsed.values()
    )


def _strings(plain: str) -> Iterator[tuple[list[str], re.Match[str]]]:
    """Each that is a value, with the keys that lead to it."""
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


def _is_message(path: list[str], is_described: bool) -> bool:
    """Flutter's notes begin with `@`."""
    if is_described:
        return len(path) == 2 and path[1] in _MESSAGES
    return not path or not (path[0].startswith("@") or path[0] == "$schema")


def _is_setting(path: list[str], value: str) -> bool:
    """A direction of writing, or a bare language code, such as `it`, under a key that says so."""
    is_code = path and _LANGUAGE_KEY.fullmatch(path[-1]) and re.fullmatch("[a-z]{2,3}", value)
    return bool(is_code) or value in ("ltr", "rtl")
