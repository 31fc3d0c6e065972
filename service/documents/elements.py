"""What each element of HTML, or of a user's XML, means for a sentence."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from attendant.service.documents.document import Item, finished, joined
from attendant.service.documents.entities import ESCAPES, add_text
from attendant.service.documents.passage import Passage
from attendant.service.translation.tags import Kind


def _names(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


TAG = re.compile(
    r"<(?P<end>/?)(?P<name>[^\W\d][^\s/>]*+)(?:[^>=]++|=\s*+(?:\"[^\"]*+\"|'[^']*+')?+)*+>"
)
RAW = _names("script style textarea xmp")
"""Their content is no markup."""

_ATTRIBUTE = re.compile(r"([^\s/>=]++)(?:\s*+=\s*+(\"[^\"]*+\"|'[^']*+'|[^\s>]*+))?")
_SPOKEN = _names("alt title placeholder aria-label")
_CODE = _names("code kbd samp var tt math")
_PICTURES = _names("img svg input wbr rt rp picture source")
_STRETCHES = _names(
    "a abbr acronym b bdi bdo big cite data del dfn em font i ins label mark nobr q ruby s small "
    "span strike strong sub sup time u"
)
_EMPTY = _names("area base br col embed hr img input link meta source track wbr")
_KEPT = _CODE | RAW | {"pre", "svg", "rt", "rp"}
_DESCRIPTIONS = re.compile("(?:og:|twitter:)?(?:description|title)")


@dataclass(frozen=True)
class Dialect:
    is_xml: bool = False
    """If so, no name means anything, and every element is a stretch."""
    kept: Collection[str] = ()
    blocks: Collection[str] = ()
    stretches: Collection[str] = ()


HTML = Dialect()


@dataclass(frozen=True)
class Tag:
    found: re.Match[str]
    dialect: Dialect

    @cached_property
    def name(self) -> str:
        return self.found["name"] if self.dialect.is_xml else self.found["name"].lower()

    @cached_property
    def attributes(self) -> dict[str, re.Match[str]]:
        found = _ATTRIBUTE.finditer(self.found.string, self.found.end("name"), self.found.end())
        return {each[1].lower(): each for each in reversed(list(found))}

    @property
    def is_empty(self) -> bool:
        """The slash of `<a href=/docs/>` is the address's."""
        if self._is(_EMPTY) or not self.found[0].endswith("/>"):
            return self._is(_EMPTY)
        return all(each.end() < self.found.end() - 1 for each in self.attributes.values())

    @property
    def kind(self) -> Kind | None:
        """What it is as a whole, inside a sentence. None for a block."""
        if self.name in self.dialect.blocks:
            return None
        if self._is(_PICTURES) or self._is({"br"}):
            return Kind.WALL if self.name == "br" else Kind.VOID
        is_inline = self._is(_CODE | _STRETCHES) or self.name in self.dialect.stretches
        return Kind.ATOM if is_inline or self.dialect.is_xml or "-" in self.name else None

    def keeps(self, inside_kept: bool) -> bool:
        """Whether its content stays as it is."""
        if self._is(_KEPT) or self.name in self.dialect.kept:
            return True
        said = self._value("translate") if "translate" in self.attributes else None
        if said == "no" or "notranslate" in self._value("class").split():
            return True
        return inside_kept and said not in ("yes", "")

    def item(self, target: str) -> Item:
        """The tag, with the attributes that people read, and the page's language."""
        source, (done, end), items = self.found.string, self.found.span(), list[Item]()
        for name, found in sorted(self.attributes.items(), key=lambda each: each[1].start()):
            if not found[2] or self.dialect.is_xml:
                continue
            if self.name == "html" and name in ("lang", "xml:lang") and "{" not in found[2]:
                items += source[done : found.start(2)], f'"{target}"'
            elif self._is_spoken(name):
                items += source[done : found.start(2)], _attribute(found[2])
            else:
                continue
            done = found.end(2)
        return joined([*items, source[done:end]])

    def _is_spoken(self, attribute: str) -> bool:
        if attribute == "value":
            return self.name == "input" and self._value("type") in ("submit", "button", "reset")
        if attribute == "content" and self.name == "meta":
            return bool(_DESCRIPTIONS.fullmatch(self._value("name") or self._value("property")))
        return attribute in _SPOKEN

    def _is(self, names: Collection[str]) -> bool:
        return not self.dialect.is_xml and self.name in names

    def _value(self, name: str) -> str:
        found = self.attributes.get(name)
        return (found[2] or "").strip("\"'").strip().lower() if found else ""


def _attribute(source: str) -> Item:
    is_quoted = len(source) > 1 and source[0] == source[-1] and source[0] in "\"'"
    quote = source[0] if is_quoted else '"'
    if "<?" in source or "<%" in source:
        return source
    passage = Passage(ESCAPES | {quote: "&quot;" if quote == '"' else "&#39;"})
    add_text(passage, source[1:-1] if is_quoted else source)
    return finished(passage.item(), lambda value: quote + value + quote, source)
