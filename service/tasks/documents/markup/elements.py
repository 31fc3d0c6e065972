"""What an HTML or XML tag means for translation: block or inline, kept, and which attributes."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

from attendant.service.tasks.documents.document import (
    Item,
    Replacement,
    concat,
    postprocess,
    splice,
)
from attendant.service.tasks.documents.unit_builder import MARKUP_ESCAPES, UnitBuilder
from attendant.service.tasks.translation.spans import SpanKind


def _names(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


TAG = re.compile(
    r"<(?P<end>/?)(?P<name>[^\W\d][^\s/>]*+)(?:[^>=]++|=\s*+(?:\"[^\"]*+\"|'[^']*+')?+)*+>"
)
RAW_TEXT = _names("script style textarea xmp")
"""Elements whose content is not parsed as markup."""
TEMPLATE_OUTPUT = ("<?=", "<?php echo", "<%=", "<![")
"""Template code that begins with one of these prints a value, and so is a placeholder."""

_ATTRIBUTE = re.compile(r"([^\s/>=]++)(?:\s*+=\s*+(\"[^\"]*+\"|'[^']*+'|[^\s>]*+))?")
_TRANSLATED = _names(
    "alt title placeholder label abbr summary aria-label aria-description aria-placeholder "
    "aria-roledescription aria-valuetext"
)
_TRANSLATED_PROPS = _names("description caption subtitle heading header headline text tip tooltip")
"""The props of a JSX component that are translated, besides HTML's attributes."""
_CODE_COMPONENTS = _names("Code CodeBlock InlineCode Kbd Math Mermaid Pre SyntaxHighlighter")
_TEMPLATE_CODE = re.compile(r"(<\?.{0,500}?\?>|<%.{0,500}?%>)", re.S)
_CODE = _names("code kbd samp var tt math")
_PICTURES = _names("img svg input wbr rt rp picture source")
_INLINE = _names(
    "a abbr acronym b bdi bdo big cite data del dfn em font i ins label mark nobr q ruby s small "
    "span strike strong sub sup time u"
)
_VOID_ELEMENTS = _names("area base br col embed hr img input link meta source track wbr")
_KEPT = _CODE | RAW_TEXT | {"pre", "svg", "rt", "rp"}
_DESCRIPTIONS = re.compile("(?:og:|twitter:)?(?:description|title|image:alt)|keywords")


@dataclass(frozen=True)
class MarkupLanguage:
    """The kind of markup, and which elements the user wants kept, as blocks, or inline."""

    is_xml: bool = False
    """In XML, HTML's names mean nothing, and every element is inline by default."""
    kept: Collection[str] = ()
    blocks: Collection[str] = ()
    inline: Collection[str] = ()
    is_jsx: bool = False
    """In JSX, a name with a capital letter is a component."""


HTML = MarkupLanguage()
JSX = MarkupLanguage(is_jsx=True)
SVG = MarkupLanguage(
    is_xml=True,
    kept=_names("script style metadata code pre"),
    blocks=_names("text title desc g switch foreignObject div p li td"),
)


@dataclass(frozen=True)
class Tag:
    """One start or end tag, as `TAG` matched it."""

    found: re.Match[str]
    dialect: MarkupLanguage
    unmasked: str | None = None
    """The real source of a JSX tag, since `found` matched it with its expressions masked."""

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
        """Whether it has no end tag. The slash in `<a href=/docs/>` belongs to the address."""
        if self._is(_VOID_ELEMENTS) or not self.found[0].endswith("/>"):
            return self._is(_VOID_ELEMENTS)
        return all(each.end() < self.found.end() - 1 for each in self.attributes.values())

    @property
    def kind(self) -> SpanKind | None:
        """The kind of inline tag that the whole element is in a sentence. None for a block."""
        if self.name in self.dialect.blocks:
            return None
        if self._is(_PICTURES) or self._is({"br"}):
            return SpanKind.BOUNDARY if self.name == "br" else SpanKind.VOID
        is_inline = self._is(_CODE | _INLINE) or self.name in self.dialect.inline
        is_custom = self.dialect.is_xml or self.is_component or "-" in self.name
        return SpanKind.PLACEHOLDER if is_inline or is_custom else None

    def keeps_content(self, inside_kept: bool) -> bool:
        """Whether the element's content is left untranslated, as that of `<code>` is."""
        is_code = self.is_component and self.name in _CODE_COMPONENTS
        is_kept = is_code or self._is(_KEPT) or self.name in self.dialect.kept
        return is_kept or self.opts_out(inside_kept)

    def opts_out(self, inside_kept: bool) -> bool:
        """Whether `translate="no"` or `class="notranslate"` applies, here or from a parent."""
        said = self._value("translate") if "translate" in self.attributes else None
        if said == "no" or "notranslate" in self._value("class").split():
            return True
        return inside_kept and said not in ("yes", "")

    def item(self, target: str) -> Item:
        """The tag as an item, with units for attributes such as `alt`, and `lang` set to target."""
        source, values = self.unmasked or self.found.string, list[Replacement]()
        for name, found in sorted(self.attributes.items(), key=lambda each: each[1].start()):
            if not found[2] or self.dialect.is_xml or source[found.start(2)] != found[2][0]:
                continue
            if self.name == "html" and name in ("lang", "xml:lang") and "{" not in found[2]:
                values.append((*found.span(2), f'"{target}"'))
            elif self._is_translated(name):
                values.append((*found.span(2), attribute_value(found[2])))
        return concat(splice(source, values, *self.found.span()))

    def untranslated_values(self) -> str:
        """The values of the attributes that `item` does not translate, joined by spaces."""
        source = self.unmasked or self.found.string
        values = ((name, source[slice(*each.span(2))]) for name, each in self.attributes.items())
        return " ".join(
            v for name, v in values if v.startswith("{") or not self._is_translated(name)
        )

    def _is_translated(self, attribute: str) -> bool:
        if attribute == "value":
            return self.name == "input" and self._value("type") in ("submit", "button", "reset")
        if attribute == "content" and self.name == "meta":
            return bool(_DESCRIPTIONS.fullmatch(self._value("name") or self._value("property")))
        return attribute in _TRANSLATED or (self.is_component and attribute in _TRANSLATED_PROPS)

    def _is(self, names: Collection[str]) -> bool:
        return not self.dialect.is_xml and self.name in names

    def _value(self, name: str) -> str:
        found = self.attributes.get(name)
        return (found[2] or "").strip("\"'").strip().lower() if found else ""


def attribute_value(source: str, escapes: Mapping[str, str] = MARKUP_ESCAPES) -> Item:
    """Make the unit for an attribute's value. `source` includes its quotes, if it has any."""
    is_quoted = len(source) > 1 and source[0] == source[-1] and source[0] in "\"'"
    quote = source[0] if is_quoted else '"'
    parts = _TEMPLATE_CODE.split(source[1:-1] if is_quoted else source)
    if any("<?" in part or "<%" in part for part in parts[::2]):
        return source
    builder = UnitBuilder({**escapes, quote: "&quot;" if quote == '"' else "&#39;"})
    for index, part in enumerate(parts):
        if index % 2:
            builder.add_tag(
                SpanKind.PLACEHOLDER if part.startswith(TEMPLATE_OUTPUT) else SpanKind.BOUNDARY,
                part,
            )
        else:
            builder.add_escaped_text(part)
    return postprocess(builder.build(), lambda value: quote + value + quote, source)
