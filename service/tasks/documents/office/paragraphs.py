"""Read the paragraphs of one XML part of a docx: WordprocessingML, or a chart's DrawingML.

A paragraph is written as one run in its plainest style. Each inline tag closes the current run and
opens another, so the XML is well-formed wherever the translation puts the tags.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.etree.ElementTree import fromstring
from xml.parsers import expat

from attendant.core.text import line_at
from attendant.core.warnings import ResultWarning
from attendant.service.tasks.documents.document import (
    Document,
    Item,
    MalformedDocumentError,
    concat,
    postprocess,
    splice,
)
from attendant.service.tasks.documents.markup.elements import attribute_value
from attendant.service.tasks.documents.unit_builder import MARKUP_ESCAPES, UnitBuilder
from attendant.service.tasks.documents.untranslated import not_translated
from attendant.service.tasks.translation.spans import SpanKind

MAX_DEPTH = 150
_MARKUP = re.compile(
    r"<!--.*?-->|<!\[CDATA\[.*?\]\]>|<\?.*?\?>"
    r"|<(?P<end>/?)(?P<name>[^\s/>]++)(?:[^>\"']++|\"[^\"]*+\"|'[^']*+')*+>",
    re.S,
)

_NAMESPACE = re.compile(r"""xmlns(?::(\w+))?\s*=\s*["'][^"']*wordprocessingml/(?:2006/)?main["']""")
_DRAWING = re.compile(r"""xmlns(?::(\w+))?\s*=\s*["'][^"']*drawingml/(?:2006/)?main["']""")
XML_ESCAPES = MARKUP_ESCAPES | dict.fromkeys(
    map(chr, [*range(9), 11, 12, *range(14, 32), 0xFFFE, 0xFFFF]), ""
)
_CONTAINERS = (
    "hyperlink",
    "ins",
    "moveTo",
    "smartTag",
    "customXml",
    "fldSimple",
    "sdt",
    "dir",
    "bdo",
)
_BREAKS = ("tab", "ptab", "br", "cr")
_CHARACTERS = {"noBreakHyphen": "-", "softHyphen": "\xad", "lastRenderedPageBreak": ""}
_PROOFING = re.compile(
    r"""<(?:\w+:)?(?:lang|noProof)\b[^>]*/>|<(?:\w+:)?rPr/>| (?:lang|dirty|err)=["'][\w-]*+["']"""
)
_EMPHASIS = re.compile(
    r"<(?:\w+:)?(?:b|i|u|d?strike|highlight|shd|bdr|rStyle|vertAlign)\b"
    r"""(?! (?:\w+:)?val=["'](?:0|false|none|baseline)["'])"""
)
_TRANSLATED_ATTRIBUTES = {
    "docPr": ("descr", "title"),
    "cNvPr": ("descr", "title"),
    "shape": ("alt",),
    "textpath": ("string",),
    "tblCaption": ("val",),
    "tblDescription": ("val",),
    "hyperlink": ("tooltip",),
    "hlinkClick": ("tooltip",),
    "listItem": ("displayText",),
}
"""By element: descriptions of pictures and tables, watermarks, tooltips, and a list's choices."""
_VALUE = r"""(?:"[^"<]*+"|'[^'<]*+')"""
_DESCRIBED = re.compile(
    rf"""<(?:\w+:)?({"|".join(_TRANSLATED_ATTRIBUTES)})\s(?:[^<>"']++|{_VALUE})*+>"""
)
_ATTRIBUTE = re.compile(rf"\s(?:\w++:)?(\w++)\s*+=\s*+({_VALUE})")
_CODE = re.compile(r"""[rp]Style [^>]*["'](?:\w*Code\w*|Verbatim\w*|HTMLPreformatted)["']""")


def read_part(xml: str, name: str, *, is_drawing: bool = False) -> Document:
    found = (_DRAWING if is_drawing else _NAMESPACE).search(xml)
    part = _PartReader(xml, f"{found[1]}:" if found and found[1] else "", is_drawing=is_drawing)
    return Document(part.items(_parse_xml(xml, name)), part.warnings)


@dataclass(slots=True)
class _Element:
    """An XML element, with the offsets of its tags and of its content, which ElementTree lacks."""

    name: str
    start: int
    inner_start: int
    inner_stop: int
    stop: int
    children: list["_Element"] = field(default_factory=list)

    def child(self, name: str) -> "_Element | None":
        return next((child for child in self.children if child.name == name), None)


def _parse_xml(xml: str, name: str) -> _Element:
    """Parse a part into a tree. A DOCTYPE is refused, as its entities can expand without limit."""

    def refuse(*_: object) -> None:
        raise MalformedDocumentError(name, "it has a DOCTYPE, which no word processor writes")

    checker = expat.ParserCreate("utf-8")
    checker.StartDoctypeDeclHandler = refuse
    try:
        checker.Parse(xml.encode(), True)
    except expat.ExpatError as error:
        place = f"{name}, line {error.lineno}, column {error.offset + 1}"
        raise MalformedDocumentError(place, expat.ErrorString(error.code)) from None
    stack = [_Element("", 0, 0, len(xml), len(xml))]
    for found in _MARKUP.finditer(xml):
        if found["end"]:
            node = stack.pop()
            node.inner_stop, node.stop = found.span()
        elif found["name"]:
            start, stop = found.span()
            stack[-1].children.append(_Element(found["name"], start, stop, stop, stop))
            if not found[0].endswith("/>"):
                stack.append(stack[-1].children[-1])
        if len(stack) > MAX_DEPTH:
            place = f"{name}, {line_at(xml, found.start())}"
            raise MalformedDocumentError(place, "it is nested too deeply")
    return stack[0]


class _PartReader:
    """Holds a part's XML and its namespace prefix `w`, and finds its paragraphs and runs."""

    def __init__(self, xml: str, prefix: str, *, is_drawing: bool) -> None:
        self.xml, self.w = xml, prefix
        self.warnings: list[ResultWarning] = []
        # DrawingML always keeps white space, and allows no attribute that says so.
        self.text_tag = f"<{prefix}t>" if is_drawing else f'<{prefix}t xml:space="preserve">'
        self.run_end = f"</{prefix}t></{prefix}r>"

    def items(self, node: _Element) -> list[Item]:
        """Turn an element into items: a unit for each paragraph, and skeleton around them."""
        items: list[Item] = []
        done = node.start
        for paragraph in self._paragraphs(node):
            items += (
                *self.with_attributes(done, paragraph.start),
                _ParagraphReader(self, paragraph).item(),
            )
            done = paragraph.stop
        return [*items, *self.with_attributes(done, node.stop)]

    def with_attributes(self, start: int, stop: int) -> list[Item]:
        """Turn a span of XML into skeleton, with a unit for each attribute that people read."""
        values = (
            (*found.span(2), attribute_value(found[2], XML_ESCAPES))
            for tag in _DESCRIBED.finditer(self.xml, start, stop)
            for found in _ATTRIBUTE.finditer(self.xml, *tag.span())
            if found[1] in _TRANSLATED_ATTRIBUTES[tag[1]]
        )
        return splice(self.xml, values, start, stop)

    def warn_of(self, node: _Element) -> None:
        """Warn of any words in an element that is kept whole, such as ruby."""
        if self.name(node) in ("moveFrom", "fld"):  # Deleted text, and a chart's computed text.
            return
        words = "".join(self._loose_texts(node))
        if any(map(str.isalpha, words)):
            self.warnings.append(not_translated(f"a {node.name} element", words))

    def _loose_texts(self, node: _Element) -> Iterator[str]:
        for child in node.children:
            if child.name == f"{self.w}t":
                yield self.text(child)
            elif child.name != f"{self.w}p":
                yield from self._loose_texts(child)

    def xml_of(self, node: _Element | None) -> str:
        return self.xml[node.start : node.stop] if node else ""

    def text(self, node: _Element) -> str:
        inner = self.xml[node.inner_start : node.inner_stop]
        return (fromstring(f"<t>{inner}</t>").text or "") if re.search("[&<]", inner) else inner

    def name(self, node: _Element) -> str:
        return node.name.removeprefix(self.w)

    def style(self, run: _Element) -> str:
        """Return a run's properties, less the proofing data over which Word splits runs."""
        style = _PROOFING.sub("", self.xml_of(run.child(f"{self.w}rPr")))
        return style.replace(f"<{self.w}rPr></{self.w}rPr>", "")

    def run_start(self, style: str) -> str:
        return f"<{self.w}r>{style}{self.text_tag}"

    def runs(self, node: _Element) -> Iterator[_Element]:
        for child in node.children:
            if self.name(child) == "r":
                yield child
            elif self.name(child) in (*_CONTAINERS, "sdtContent"):
                yield from self.runs(child)

    def _paragraphs(self, node: _Element) -> Iterator[_Element]:
        for child in node.children:
            yield from [child] if child.name == f"{self.w}p" else self._paragraphs(child)


class _ParagraphReader:
    """Builds a paragraph's unit. Links, fields and other styles become paired inline tags."""

    def __init__(self, part: _PartReader, node: _Element) -> None:
        self._part, self._node, self._builder = part, node, UnitBuilder(XML_ESCAPES)
        sizes, spaced = Counter[str](), set[str]()
        for run in part.runs(node):
            text = "".join(part.text(each) for each in run.children if part.name(each) == "t")
            sizes[style := part.style(run)] += len(text)
            if " " in text or "\xa0" in text:
                spaced.add(style)
        self._styles = list(sizes)
        self._base = self._style = min(
            [style for style in sizes if style in spaced] or sizes,
            key=lambda style: (len(_EMPHASIS.findall(style)), -sizes[style]),
            default="",
        )
        self._instruction: list[Item] | None = None
        """The runs of the field instruction that is being read, such as `PAGE`."""

    def item(self) -> Item:
        part, node = self._part, self._node
        properties = node.child(f"{part.w}pPr")
        if not self._styles or _CODE.search(part.xml_of(properties)):
            return concat(part.items(node))
        self._add(node)
        if self._instruction is not None:
            self._builder.add_tag(SpanKind.BOUNDARY, self._between_runs(*self._instruction))
        self._restyle(self._base)
        head = part.xml[node.start : node.inner_start] + part.xml_of(properties)
        tail = (
            part.xml_of(node.child(f"{part.w}endParaRPr")) + part.xml[node.inner_stop : node.stop]
        )
        items = [head + part.run_start(self._base), self._builder.build(), part.run_end + tail]
        return postprocess(concat(items), self._without_empty_runs, part.xml_of(node))

    def _add(self, parent: _Element) -> None:
        part = self._part
        for node in parent.children:
            name = part.name(node)
            inner = node.child(f"{part.w}sdtContent") or node
            if name == "r":
                self._run(node)
            elif name in ("pPr", "endParaRPr", "proofErr") or (
                name.endswith("Pr") and node is parent.children[0]
            ):
                continue
            elif name in _CONTAINERS and self._instruction is None and any(part.runs(inner)):
                first = inner.children[0]
                start = first.stop if first.name.endswith("Pr") else inner.inner_start
                self._restyle(self._base)
                self._builder.open_tag(
                    name, self._between_runs(*part.with_attributes(node.start, start))
                )
                self._add(inner)
                self._restyle(self._base)
                self._builder.close_tag(
                    name, self._between_runs(part.xml[inner.inner_stop : node.stop])
                )
            elif name == "br":
                self._add_tag(SpanKind.BOUNDARY, part.xml_of(node))
            else:
                part.warn_of(node)
                self._add_tag(
                    SpanKind.PLACEHOLDER if name.endswith("oMath") else SpanKind.VOID,
                    *part.items(node),
                )

    def _run(self, run: _Element) -> None:
        part, style = self._part, self._part.style(run)
        for node in run.children:
            name = part.name(node)
            alone = [f"<{part.w}r>{style}", *part.items(node), f"</{part.w}r>"]
            if name == "rPr":
                continue
            if name == "fldChar":
                self._field(part.xml_of(node), alone)
            elif name == "t" and _CODE.search(style):
                self._add_tag(SpanKind.PLACEHOLDER, *alone)
            elif (
                name == "t"
                and "superscript" in style
                and not any(map(str.isalpha, part.text(node)))
            ):
                self._add_tag(SpanKind.VOID, *alone)
            elif (name == "t" or name in _CHARACTERS) and self._instruction is None:
                self._restyle(style)
                self._builder.add_text(part.text(node) if name == "t" else _CHARACTERS[name])
            else:
                part.warn_of(node)
                self._add_tag(SpanKind.BOUNDARY if name in _BREAKS else SpanKind.VOID, *alone)

    def _field(self, character: str, run: list[Item]) -> None:
        """Handle a field's begin, separator or end. Its result is text inside a pair of tags."""
        self._restyle(self._base)
        runs, self._instruction = [*(self._instruction or ()), *run], None
        if "begin" in character:
            self._instruction = runs
        elif "separate" in character:
            self._builder.open_tag("field", self._between_runs(*runs))
        elif len(runs) > len(run):
            self._builder.add_tag(SpanKind.VOID, self._between_runs(*runs))
        else:
            self._builder.close_tag("field", self._between_runs(*runs))

    def _add_tag(self, kind: SpanKind, *items: Item) -> None:
        if self._instruction is not None:
            self._instruction += items
            return
        if kind != SpanKind.VOID:  # Other tags may move out of the style's pair of tags.
            self._restyle(self._base)
        self._builder.add_tag(kind, self._between_runs(*items))

    def _restyle(self, style: str) -> None:
        if style == self._style:
            return
        was_styled, self._style = self._style != self._base, self._base
        if was_styled:
            self._builder.close_tag("style", self._between_runs())
        self._style = style
        if style != self._base:
            self._builder.open_tag("style", self._between_runs())

    def _between_runs(self, *items: Item) -> Item:
        """Make the XML of an inline tag: end the current run, add `items`, and start a new run."""
        return concat([self._part.run_end, *items, self._part.run_start(self._style)])

    def _without_empty_runs(self, xml: str) -> str:
        part = self._part
        first, *runs = xml.split(f"<{part.w}r>")
        empty = part.text_tag + part.run_end
        known = set(self._styles)
        parts = (run.partition(empty) for run in runs)
        return first + "".join(
            after if end and style in known else f"<{part.w}r>{style}{end}{after}"
            for style, end, after in parts
        )
