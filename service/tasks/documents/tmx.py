"""TMX 1.4, the format in which translation memories are exchanged."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.metadata import version
from xml.sax.saxutils import quoteattr

from attendant.core.errors import quote
from attendant.core.languages import tag_of
from attendant.core.warnings import ResultWarning
from attendant.service.tasks.documents.document import MalformedDocumentError
from attendant.service.tasks.documents.xml_tree import Element, encoded, parse_xml
from attendant.service.tasks.translation.memory import Unit
from attendant.service.tasks.translation.spans import MARKER

_CODES = ("bpt", "ept", "it", "ph", "ut")
"""The elements that hold the native code of a tag or a placeholder."""


def read_tmx(text: str) -> tuple[list[Unit], list[ResultWarning]]:
    """Read each unit's segments. Inline elements give their native code, such as `<b>` or `%s`."""
    root = parse_xml(text, "tmx", "TMX")
    units, skipped = [], 0
    for element in (each for body in root.all("body") for each in body.all("tu")):
        if len(unit := dict(_segments(element))) > 1:
            units.append(unit)
        else:
            skipped += 1
    fault = (
        f"{skipped:,} units are left out: each lacks a translation, or the code of an inline tag"
    )
    return units, [ResultWarning("units_skipped", fault)] * bool(skipped)


def _segments(unit: Element) -> Iterator[tuple[str, str]]:
    for variant in unit.all("tuv"):
        segment = variant.first("seg")
        if segment is None or any(c.name in _CODES and not c.content for c in segment.children):
            continue
        if words := MARKER.sub("", segment.plain()).strip():
            yield _language(variant), words


def _language(variant: Element) -> str:
    code = variant.attributes.get("xml:lang") or variant.attributes.get("lang", "")
    with suppress(ValueError):
        return tag_of(code)
    fault = f"xml:lang is {quote(code)}, and should be a language code such as de"
    raise MalformedDocumentError.at(variant.text, variant.start, fault)


def write_tmx(units: Sequence[Unit]) -> bytes:
    header = {
        "creationtool": "Attendant",
        "creationtoolversion": version("attendant"),
        "segtype": "sentence",
        "o-tmf": "Attendant",
        "adminlang": "en",
        "srclang": "*all*",
        "datatype": "plaintext",
    }
    attributes = " ".join(f"{name}={quoteattr(value)}" for name, value in header.items())
    lines = ['<?xml version="1.0" encoding="UTF-8"?>', '<tmx version="1.4">']
    lines += f"  <header {attributes}/>", "  <body>"
    for unit in units:
        lines.append("    <tu>")
        for code, segment in unit.items():
            lines.append(f'      <tuv xml:lang="{code}"><seg>{encoded(segment)}</seg></tuv>')
        lines.append("    </tu>")
    return "\n".join([*lines, "  </body>", "</tmx>", ""]).encode()
