"""Apple's `.strings` files, and Xcode's string catalogs (`.xcstrings`)."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from attendant.core.errors import quote
from attendant.core.languages import among, subtags, tag_of
from attendant.service.tasks.documents.document import (
    MAX_DEPTH,
    Document,
    Item,
    MalformedDocumentError,
    Replacement,
    TranslationUnit,
    concat,
    entry,
    postprocess,
    splice,
)
from attendant.service.tasks.documents.messages.escapes import escaped, unescaped
from attendant.service.tasks.documents.messages.locales import parse_json
from attendant.service.tasks.documents.messages.plurals import TargetForm, target_forms
from attendant.service.tasks.documents.messages.reader import read_message
from attendant.service.tasks.documents.untranslated import forbids_translation

_COMMENT = r"/\*(?>.*?\*/)|//[^\r\n]*+"
_GAP = rf"(?:\s++|{_COMMENT})*+"
_STRING = r'(?:"(?:[^"\\]++|\\.)*+"|[\w$.:/-]++)'
_PAIR = re.compile(
    rf"(?P<before>{_GAP})(?:(?P<key>{_STRING}){_GAP}(?:={_GAP}(?P<value>{_STRING}){_GAP})?;"
    r"(?P<after>[ \t]*+(?://[^\r\n]*+|/\*(?>[^\r\n]*?\*/)(?=[ \t]*+(?:[\r\n]|\Z)))?))?",
    re.S,
)
_ARGUMENT, _COUNT = "%arg", "{arg.count}"
"""How a catalog's substitution writes its number, and a placeholder that the model reads as one."""


def read_strings(text: str, target: str) -> Document:
    replacements: list[Replacement] = []
    done = 0
    while (pair := _PAIR.match(text, done)) and pair["key"]:
        done = pair.end()
        comments = re.findall(_COMMENT, pair["before"], re.S)[-1:]
        is_marked = any(map(forbids_translation, [*comments, pair["after"]]))
        written = pair["value"] or pair["key"]
        try:
            key, value = (unescaped(_unquoted(each)) for each in (pair["key"], written))
        except ValueError as error:
            raise MalformedDocumentError.at(text, pair.start("key"), str(error)) from None
        message = written if is_marked else read_message(value, target, keys="")
        item = postprocess(message, _quoted, written)
        if pair["value"]:
            replacements.append((*pair.span("value"), entry([key], item, value, written)))
        else:  # A key alone is its own value.
            at = pair.end("key")
            replacements += (at, at, " = "), (at, at, entry([key], item, value, None))
    assert pair is not None
    if rest := text[pair.end() :]:
        fault = f'{quote(rest.splitlines()[0])} should be a comment, or "key" = "value";'
        raise MalformedDocumentError.at(text, pair.end(), fault)
    return Document(splice(text, replacements))


def _unquoted(written: str) -> str:
    return written[1:-1] if written.startswith('"') else written


def _quoted(value: str) -> str:
    return '"' + escaped(value, '"') + '"'


def read_catalog(text: str, target: str) -> Document:
    """Add the target's localization to each string that lacks one, in Xcode's own layout."""
    catalog: Any = parse_json(text)
    place = "the whole"
    try:
        json.dumps(catalog, ensure_ascii=False).encode()
        source, strings = catalog["sourceLanguage"], catalog["strings"]
        present = {code for each in strings.values() for code in each.get("localizations", {})}
        code = _catalog_code(target, present - {source})
        for key, string in strings.items():
            place = quote(key)
            if key and string.get("shouldTranslate", True):
                _localize(key, string, source, code)
        items = list(_dump(catalog, 0))
    except (AttributeError, LookupError, TypeError, UnicodeError, RecursionError):
        raise MalformedDocumentError(place, "it is not as in a string catalog of Xcode") from None
    with suppress(ValueError, AttributeError):
        return Document([*items, text[len(text.rstrip()) :]], language=tag_of(source))
    raise MalformedDocumentError("sourceLanguage", "it should be a language code such as en")


def _catalog_code(target: str, present: set[str]) -> str:
    """The catalog's code for the target. `pt` is not `pt-BR`, which Xcode keeps apart."""
    code = "zh-Hans" if target == "zh" else target
    found = among(code, sorted(present))
    return found if subtags(found).region == subtags(code).region else code


def _localize(key: str, string: dict[str, Any], source: str, target: str) -> None:
    localizations = string.get("localizations", {})
    original = localizations.get(source) or {"stringUnit": {"value": key}}
    own = localizations.get(target)
    is_filled = own and (own.get("stringUnit") or {"value": True}).get("value")
    item = concat(list(_dump(own if is_filled else _translated(original, target, None), 4)))
    written = item if is_filled and isinstance(item, str) else None
    localizations[target] = entry([key], item, json.dumps(original), written)
    string["localizations"] = dict(sorted(localizations.items()))


def _translated(node: Mapping[str, Any], target: str, form: TargetForm | None) -> dict[str, Any]:
    """Copy a localization or a part of one, with a unit for each value."""
    copy: dict[str, Any] = {}
    for name, part in node.items():
        if name == "stringUnit":
            copy[name] = {"state": "needs_review", "value": _value(part["value"], target, form)}
        elif name == "stringSet":
            values = [_value(each, target, None) for each in part["values"]]
            copy[name] = {"state": "needs_review", "values": values}
        elif name == "plural" and "other" in part:
            given = {key: _message_of(each) for key, each in part.items()}
            forms = sorted(target_forms(given, target).items())
            copy[name] = {key: _translated(part[each.source], target, each) for key, each in forms}
        else:
            copy[name] = _translated(part, target, form) if isinstance(part, dict) else part
    return copy


def _message_of(variation: Mapping[str, Any]) -> str:
    return str(variation.get("stringUnit", {}).get("value", "")).replace(_ARGUMENT, _COUNT)


def _value(value: str, target: str, form: TargetForm | None) -> Item:
    count, counter = (form.count, form.counter) if form else (None, "")
    message = read_message(value.replace(_ARGUMENT, _COUNT), target, count, counter, "")
    item = postprocess(message, lambda new: _json(new.replace(_COUNT, _ARGUMENT)), _json(value))
    return value if isinstance(item, str) else item


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _dump(value: object, depth: int) -> Iterator[Item]:
    """Write JSON as Xcode does. A unit stands for itself."""
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, TranslationUnit):
        yield value
    elif isinstance(value, dict | list):
        is_object, indent = isinstance(value, dict), "\n" + "  " * depth
        members = value.items() if isinstance(value, dict) else ((None, each) for each in value)
        yield "{" if is_object else "["
        for index, (name, member) in enumerate(members):
            yield f"{',' * bool(index)}{indent}  " + (f"{_json(name)} : " if is_object else "")
            yield from _dump(member, depth + 1)
        yield "\n" * (not value) + indent + ("}" if is_object else "]")
    else:
        yield _json(value)
