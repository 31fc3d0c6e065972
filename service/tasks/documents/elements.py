"""What each element of HTML, or of a user's XML, means for a sentence."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

from attendant.service.tasks.documents.document import Item, finished, joined
from attendant.service.tasks.documents.entities import ESCAPES, add_text
from attendant.service.tasks.documents.passage import Passage
from attendant.service.tasks.translation.tags import Kind


def _names(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


TAG = re.compile(
    r"<(?P<end>/?)(?P<name>[^\W\d][^\s/>]*+)(?:[^>=]++|=\s*+(?:\"[^\"]*+\"|'[^']*+')?+)*+>"
)
RAW = _names("script style textarea xmp")
"""Their content is no markup."""
PRINTS = ("<?=", "<?php echo", "<%=", "<![")
"""A template's code that begins so stands for a word."""

_ATTRIBUTE = re.compile(r"([^\s/>=]++)(?:\s*+=\s*+(\"[^\"]*+\"|'[^']*+'|[^\s>]*+))?")
_SPOKEN = _names(
    "alt title placeholder label abbr summary aria-label aria-description aria-placeholder "
    "aria-roledescription aria-valuetext"
)
_SPOKEN_PROPS = _names("description caption subtitle heading header headline text tip tooltip")
"""Of a component in JSX, beside those of HTML."""
_CODE_COMPONENTS = _names("Code CodeBlock InlineCode Kbd Math Mermaid Pre SyntaxHighlighter")
_PRINTED = re.compile(r"(<\?.{0,500}?\?>|<%.{0,500}?%>)", re.S)
_CODE = _names("code kbd samp var tt math")
_PICTURES = _names("img svg input wbr rt rp picture source")
_STRETCHES = _names(
    "a abbr acronym b bdi bdo big cite data del dfn em font i ins label mark nobr q ruby s small "
    "span strike strong sub sup time u"
)
_EMPTY = _names("area base br col embed hr img input link meta source track wbr")
_KEPT = _CODE | RAW | {"pre", "svg", "rt", "rp"}
_DESCRIPTIONS = re.compile("(?:og:|twitter:)?(?:description|title|image:alt)|keywords")


@dataclass(frozen=True)
class Dialect:
    is_xml: bool = False
    """If so, no name means anything, and every element is a stretch."""
    kept: Collection[str] = ()
    blocks: Collection[str] = ()
    stretches: Collection[str] = ()
    is_jsx: bool = False
    """If so, a name with a capital is a component's, and no element of HTML."""


HTML = Dialect()
JSX = Dialect(is_jsx=True)
SVG = Dialect(
    is_xml=True,
    kept=_names("script style metadata code pre"),
    blocks=_names("text title desc g switch foreignObject div p li td"),
)


@dataclass(frozen=True)
class Tag:
    found: re.Match[str]
    dialect: Dialect
    unmasked: str | None = None
    """The source of a tag in JSX, which is matched with its expressions masked."""

    @property
    def source(self) -> str:
        return self.unmasked or self.found[0]

    @cached_property
    def name(self) -> str:
        name = self.found["name"]
        return name if self.dialect.is_xml or self.dialect.is_jsx else name.lower()

    @property
    def is_component(self) -> bool:
        return self.dialect.is_jsx and not self.name.islower()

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
        is_custom = self.dialect.is_xml or self.is_component or "-" in self.name
        return Kind.ATOM if is_inline or is_custom else None

    def keeps(self, inside_kept: bool) -> bool:
        """Whether its content stays as it is."""
        is_code = self.is_component and self.name in _CODE_COMPONENTS
        is_kept = is_code or self._is(_KEPT) or self.name in self.dialect.kept
        return is_kept or self.opts_out(inside_kept)

    def opts_out(self, inside_kept: bool) -> bool:
        """Whether its author said that it is not to be translated."""
        said = self._value("translate") if "translate" in self.attributes else None
        if said == "no" or "notranslate" in self._value("class").split():
            return True
        return inside_kept and said not in ("yes", "")

    def item(self, target: str) -> Item:
        """The tag, with the attributes that people read, and the page's language."""
        source, (done, end), items = self.found.string, self.found.span(), list[Item]()
        source = self.unmasked or source
        for name, found in sorted(self.attributes.items(), key=lambda each: each[1].start()):
            if not found[2] or self.dialect.is_xml or source[found.start(2)] != found[2][0]:
                continue
            if self.name == "html" and name in ("lang", "xml:lang") and "{" not in found[2]:
                items += source[done : found.start(2)], f'"{target}"'
            elif self._is_spoken(name):
                items += source[done : found.start(2)], attribute_value(found[2])
            else:
                continue
            done = found.end(2)
        return joined([*items, source[done:end]])

    def unspoken(self) -> str:
        """The values of the attributes that `item` leaves as they are."""
        source = self.unmasked or self.found.string
        values = ((name, source[slice(*each.span(2))]) for name, each in self.attributes.items())
        return " ".join(v for name, v in values if v.startswith("{") or not self._is_spoken(name))

    def _is_spoken(self, attribute: str) -> bool:
        if attribute == "value":
            return self.name == "input" and self._value("type") in ("submit", "button", "reset")
        if attribute == "content" and self.name == "meta":
            return bool(_DESCRIPTIONS.fullmatch(self._value("name") or self._value("property")))
        return attribute in _SPOKEN or (self.is_component and attribute in _SPOKEN_PROPS)

    def _is(self, names: Collection[str]) -> bool:
        return not self.dialect.is_xml and self.name in names

    def _value(self, name: str) -> str:
        found = self.attributes.get(name)
        return (found[2] or "").strip("\"'").strip().lower() if found else ""


def attribute_value(source: str, escapes: Mapping[str, str] = ESCAPES) -> Item:
    """From its opening quote to its closing one, if it has them."""
    is_quoted = len(source) > 1 and source[0] == source[-1] and source[0] in "\"'"
    quote = source[0] if is_quoted else '"'
    parts = _PRINTED.split(source[1:-1] if is_quoted else source)
    if any("<?" in part or "<%" in part for part in parts[::2]):
        return source
    passage = Passage({**escapes, quote: "&quot;" if quote == '"' else "&#39;"})
    for index, part in enumerate(parts):
        if index % 2:
            passage.mark(Kind.ATOM if part.startswith(PRINTS) else Kind.WALL, part)
        else:
            add_text(passage, part)
    return finished(passage.item(), lambda value: quote + value + quote, source)
