"""The YAML or TOML at the top of a Markdown file, whose title and description readers see."""

import json
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import yaml

from attendant.service.tasks.documents.document import Document, Item, finished
from attendant.service.tasks.documents.passage import Passage
from attendant.service.tasks.documents.untranslated import left

MOST_CHARACTERS = 20_000

FRONT_MATTER = re.compile(
    r"\ufeff?(?P<fence>---|\+\+\+)[ \t]*+[\r\n]++(?P<fields>(?=[\w\"' .-]++[:=]|#).*?[\r\n])"
    r"(?:(?P=fence)|\.\.\.)[ \t]*+(?![^\r\n])",
    re.S,
)
_SHOWN = re.compile(
    r"(?:sub|link|nav|page|seo|meta|sidebar)?[_-]?(?:title|description)"
    r"|(?:sidebar|pagination)_label|summary|excerpt|abstract|tagline",
    re.I,
)
_PHRASE = re.compile(r"\s*+[^\W\d_]{2,}+[,:]?\s++[^\W\d_]++[,:]?\s++[^\W\d_]")
_NAMES = re.compile(r"authors?|name|.*date|.*_at|lastmod", re.I)
_TOML_STRING = re.compile(
    r"""^[ \t]*+(?P<key>[\w-]++)[ \t]*+=[ \t]*+"""
    r"""(?P<value>\"{3}.*?\"{3}|'{3}.*?'{3}|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')""",
    re.M | re.S,
)
_PLAIN = re.compile(r"[^\W\d_][^:#,\[\]{}\n]*(?<!\s)")


class _Field(NamedTuple):
    key: str
    value: str
    start: int
    stop: int
    is_plain: bool
    """Whether its value has no quotes."""


def read_front_matter(found: re.Match[str], target: str) -> Document:
    """Other fields may be keys to a program, such as tags. Those with a phrase are warned of."""
    source, (start, stop) = found["fields"], found.span("fields")
    fields = None
    if len(source) <= MOST_CHARACTERS:
        with suppress(yaml.YAMLError, ValueError):
            fields = list((_yaml_fields if found["fence"] == "---" else _toml_fields)(source))
    if fields is None:
        return Document([found[0]], [left("front matter that cannot be read", source)])
    items: list[Item] = [found.string[:start]]
    warnings, done = [], 0
    for field in fields:
        written = source[field.start : field.stop]
        if field.key == "lang":
            item: Item = _spelt(target, field)
        elif _SHOWN.fullmatch(field.key):
            passage = Passage()
            passage.words(field.value)
            item = finished(passage.item(), partial(_spelt, field=field), written)
        else:
            if _PHRASE.match(field.value) and not _NAMES.fullmatch(field.key):
                warnings.append(left("a field of the front matter", field.value))
            continue
        items += source[done : field.start], item
        done = field.stop
    return Document([*items, source[done:], found.string[stop : found.end()]], warnings)


def _yaml_fields(source: str) -> Iterator[_Field]:
    """An item of a list has no key."""
    key, previous = "", None
    for token in yaml.scan(source, yaml.SafeLoader):
        if isinstance(token, yaml.ScalarToken) and isinstance(previous, yaml.KeyToken):
            key = token.value
        elif isinstance(token, yaml.ScalarToken):
            start, stop = token.start_mark.index, token.end_mark.index
            stop = start + len(source[start:stop].rstrip())
            is_string = not token.plain or token.value.lower() not in ("true", "false", "null")
            if is_string:
                is_value = isinstance(previous, yaml.ValueToken)
                yield _Field(key if is_value else "", token.value, start, stop, token.plain)
        if not isinstance(token, yaml.AnchorToken):
            previous = token


def _toml_fields(source: str) -> Iterator[_Field]:
    for found in _TOML_STRING.finditer(source):
        (value,) = tomllib.loads(f"value = {found['value']}").values()
        yield _Field(found["key"], value, *found.span("value"), is_plain=False)


def _spelt(value: str, field: _Field) -> str:
    """JSON's strings are YAML's and TOML's too. Without quotes, `No` would be a boolean."""
    if field.is_plain and _PLAIN.fullmatch(value):
        with suppress(yaml.YAMLError):
            if yaml.safe_load(value) == value:
                return value
    return json.dumps(value, ensure_ascii=False)
