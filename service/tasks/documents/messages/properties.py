"""Java's `.properties` files, as `java.util.Properties.load` reads them."""

import re

from attendant.service.tasks.documents.document import (
    Document,
    Item,
    MalformedDocumentError,
    Replacement,
    entry,
    postprocess,
    splice,
)
from attendant.service.tasks.documents.messages.escapes import escaped, unescaped
from attendant.service.tasks.documents.messages.reader import read_message
from attendant.service.tasks.documents.untranslated import forbids_translation

_WRAP = r"\\(?:\r\n?|\n)[ \t\f]*+"
_GAP = rf"(?:[ \t\f]|{_WRAP})*+"
_LINE = re.compile(
    r"\s*+(?:(?P<comment>[#!][^\r\n]*+)"
    rf"|(?P<key>(?:[^\\=: \t\f\r\n]|{_WRAP}|\\.)*+){_GAP}[=:]?{_GAP}"
    rf"(?P<value>(?:[^\\\r\n]|{_WRAP}|\\.)*+)\\?)",
    re.ASCII,
)
_CONTINUATION = re.compile(rf"{_WRAP}|(\\.)")
_REGION = re.compile(r"\b(START|END) NON-TRANSLATABLE\b")
"""Eclipse's marks around entries that are not to be translated."""


def read_properties(text: str, target: str) -> Document:
    replacements: list[Replacement] = []
    is_marked = is_in_region = False
    for line in _LINE.finditer(text):
        if comment := line["comment"]:
            is_marked |= forbids_translation(comment)
            if region := _REGION.search(comment):
                is_in_region = region[1] == "START"
            continue
        if written := line["value"]:
            try:
                key, value = _decoded(line["key"]), _decoded(written)
            except ValueError as error:
                raise MalformedDocumentError.at(text, line.start("key"), str(error)) from None
            item: Item = written
            if not (is_marked or is_in_region or value in ("true", "false")):
                item = postprocess(read_message(value, target, keys="&"), _encoded, written)
            replacements.append((*line.span("value"), entry([key], item, value, written)))
        is_marked = False
    return Document(splice(text, replacements))


def _decoded(written: str) -> str:
    return unescaped(_CONTINUATION.sub(lambda found: found[1] or "", written))


def _encoded(value: str) -> str:
    return re.sub(r"\A(?=[ =:])", r"\\", escaped(value))
