"""The paragraphs of WordprocessingML, and those of DrawingML in charts and SmartArt.

A paragraph's words are written inside a run of its plainest style, which the spaces between other
styles take too. Each mark leaves the run that it is in, and enters one again, so the translation is
well-formed wherever the marks land.
"""

import re
from collections import Counter
from collections.abc import Iterator
from xml.etree.ElementTree import fromstring

from attendant.core.warnings import ResultWarning
from attendant.service.tasks.documents.document import Document, Item, finished, joined
from attendant.service.tasks.documents.elements import attribute_value
from attendant.service.tasks.documents.entities import ESCAPES
from attendant.service.tasks.documents.passage import Passage
from attendant.service.tasks.documents.untranslated import left
from attendant.service.tasks.documents.xml_tree import Node, parse
from attendant.service.tasks.translation.tags import Kind

_NAMESPACE = re.compile(r"""xmlns(?::(\w+))?\s*=\s*["'][^"']*wordprocessingml/(?:2006/)?main["']""")
_DRAWING = re.compile(r"""xmlns(?::(\w+))?\s*=\s*["'][^"']*drawingml/(?:2006/)?main["']""")
XML_ESCAPES = ESCAPES | dict.fromkeys(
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
_SHOWN_ATTRIBUTES = {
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
"""Descriptions of pictures and tables, watermarks, the tips of links, and a list's choices."""
_VALUE = r"""(?:"[^"<]*+"|'[^'<]*+')"""
_DESCRIBED = re.compile(
    rf"""<(?:\w+:)?({"|".join(_SHOWN_ATTRIBUTES)})\s(?:[^<>"']++|{_VALUE})*+>"""
)
_ATTRIBUTE = re.compile(rf"\s(?:\w++:)?(\w++)\s*+=\s*+({_VALUE})")
_CODE = re.compile(r"""[rp]Style [^>]*["'](?:\w*Code\w*|Verbatim\w*|HTMLPreformatted)["']""")


def read_part(xml: str, name: str, *, is_drawing: bool = False) -> Document:
    found = (_DRAWING if is_drawing else _NAMESPACE).search(xml)
    source = _Source(xml, f"{found[1]}:" if found and found[1] else "", is_drawing=is_drawing)
    return Document(source.items(parse(xml, name)), source.warnings)


class _Source:
    def __init__(self, xml: str, prefix: str, *, is_drawing: bool) -> None:
        self.xml, self.w = xml, prefix
        self.warnings: list[ResultWarning] = []
        # DrawingML always keeps white space, and allows no attribute that says so.
        self.text_tag = f"<{prefix}t>" if is_drawing else f'<{prefix}t xml:space="preserve">'
        self.leave = f"</{prefix}t></{prefix}r>"

    def items(self, node: Node) -> list[Item]:
        """The node as it is, but for the paragraphs in it."""
        items: list[Item] = []
        done = node.start
        for paragraph in self._paragraphs(node):
            items += *self.between(done, paragraph.start), _Paragraph(self, paragraph).item()
            done = paragraph.stop
        return [*items, *self.between(done, node.stop)]

    def between(self, start: int, stop: int) -> list[Item]:
        """The XML as it is, but for the attributes that people read."""
        items: list[Item] = []
        for tag in _DESCRIBED.finditer(self.xml, start, stop):
            for found in _ATTRIBUTE.finditer(self.xml, *tag.span()):
                if found[1] in _SHOWN_ATTRIBUTES[tag[1]]:
                    items += (
                        self.xml[start : found.start(2)],
                        attribute_value(found[2], XML_ESCAPES),
                    )
                    start = found.end()
        return [*items, self.xml[start:stop]]

    def warn_of(self, node: Node) -> None:
        """Of the words in what is kept whole, such as ruby."""
        if self.name(node) in ("moveFrom", "fld"):  # Deleted text, and a chart's computed text.
            return
        words = "".join(self._loose_texts(node))
        if any(map(str.isalpha, words)):
            self.warnings.append(left(f"a {node.name} element", words))

    def _loose_texts(self, node: Node) -> Iterator[str]:
        for child in node.children:
            if child.name == f"{self.w}t":
                yield self.text(child)
            elif child.name != f"{self.w}p":
                yield from self._loose_texts(child)

    def of(self, node: Node | None) -> str:
        return self.xml[node.start : node.stop] if node else ""

    def text(self, node: Node) -> str:
        inner = self.xml[node.inner_start : node.inner_stop]
        return (fromstring(f"<t>{inner}</t>").text or "") if re.search("[&<]", inner) else inner

    def name(self, node: Node) -> str:
        return node.name.removeprefix(self.w)

    def style(self, run: Node) -> str:
        """Word cuts runs apart over their proofing, which says nothing about a translation."""
        style = _PROOFING.sub("", self.of(run.child(f"{self.w}rPr")))
        return style.replace(f"<{self.w}rPr></{self.w}rPr>", "")

    def enter(self, style: str) -> str:
        return f"<{self.w}r>{style}{self.text_tag}"

    def runs(self, node: Node) -> Iterator[Node]:
        for child in node.children:
            if self.name(child) == "r":
                yield child
            elif self.name(child) in (*_CONTAINERS, "sdtContent"):
                yield from self.runs(child)

    def _paragraphs(self, node: Node) -> Iterator[Node]:
        for child in node.children:
            yield from [child] if child.name == f"{self.w}p" else self._paragraphs(child)


class _Paragraph:
    def __init__(self, source: _Source, node: Node) -> None:
        self._source, self._node, self._passage = source, node, Passage(XML_ESCAPES)
        sizes, spaced = Counter[str](), set[str]()
        for run in source.runs(node):
            text = "".join(source.text(each) for each in run.children if source.name(each) == "t")
            sizes[style := source.style(run)] += len(text)
            if " " in text or "\xa0" in text:
                spaced.add(style)
        self._styles = list(sizes)
        self._base = self._style = min(
            [style for style in sizes if style in spaced] or sizes,
            key=lambda style: (len(_EMPHASIS.findall(style)), -sizes[style]),
            default="",
        )
        self._instruction: list[Item] | None = None
        """The runs of a field so far, until its result begins."""

    def item(self) -> Item:
        source, node = self._source, self._node
        properties = node.child(f"{source.w}pPr")
        if not self._styles or _CODE.search(source.of(properties)):
            return joined(source.items(node))
        self._add(node)
        if self._instruction is not None:
            self._passage.mark(Kind.WALL, self._outside(*self._instruction))
        self._restyle(self._base)
        head = source.xml[node.start : node.inner_start] + source.of(properties)
        tail = (
            source.of(node.child(f"{source.w}endParaRPr")) + source.xml[node.inner_stop : node.stop]
        )
        items = [head + source.enter(self._base), self._passage.item(), source.leave + tail]
        return finished(joined(items), self._without_empty_runs, source.of(node))

    def _add(self, parent: Node) -> None:
        source = self._source
        for node in parent.children:
            name = source.name(node)
            inner = node.child(f"{source.w}sdtContent") or node
            if name == "r":
                self._run(node)
            elif name in ("pPr", "endParaRPr", "proofErr") or (
                name.endswith("Pr") and node is parent.children[0]
            ):
                continue
            elif name in _CONTAINERS and self._instruction is None and any(source.runs(inner)):
                first = inner.children[0]
                start = first.stop if first.name.endswith("Pr") else inner.inner_start
                self._restyle(self._base)
                self._passage.open(name, self._outside(*source.between(node.start, start)))
                self._add(inner)
                self._restyle(self._base)
                self._passage.close(name, self._outside(source.xml[inner.inner_stop : node.stop]))
            elif name == "br":
                self._mark(Kind.WALL, source.of(node))
            else:
                source.warn_of(node)
                self._mark(Kind.ATOM if name.endswith("oMath") else Kind.VOID, *source.items(node))

    def _run(self, run: Node) -> None:
        source, style = self._source, self._source.style(run)
        for node in run.children:
            name = source.name(node)
            alone = [f"<{source.w}r>{style}", *source.items(node), f"</{source.w}r>"]
            if name == "rPr":
                continue
            if name == "fldChar":
                self._field(source.of(node), alone)
            elif name == "t" and _CODE.search(style):
                self._mark(Kind.ATOM, *alone)
            elif (
                name == "t"
                and "superscript" in style
                and not any(map(str.isalpha, source.text(node)))
            ):
                self._mark(Kind.VOID, *alone)
            elif (name == "t" or name in _CHARACTERS) and self._instruction is None:
                self._restyle(style)
                self._passage.words(source.text(node) if name == "t" else _CHARACTERS[name])
            else:
                source.warn_of(node)
                self._mark(Kind.WALL if name in _BREAKS else Kind.VOID, *alone)

    def _field(self, character: str, run: list[Item]) -> None:
        """A field's result is a stretch. Its instruction is part of what opens that."""
        self._restyle(self._base)
        runs, self._instruction = [*(self._instruction or ()), *run], None
        if "begin" in character:
            self._instruction = runs
        elif "separate" in character:
            self._passage.open("field", self._outside(*runs))
        elif len(runs) > len(run):
            self._passage.mark(Kind.VOID, self._outside(*runs))
        else:
            self._passage.close("field", self._outside(*runs))

    def _mark(self, kind: Kind, *items: Item) -> None:
        if self._instruction is not None:
            self._instruction += items
            return
        if kind != Kind.VOID:  # Only a void is sure to stay in its stretch.
            self._restyle(self._base)
        self._passage.mark(kind, self._outside(*items))

    def _restyle(self, style: str) -> None:
        if style == self._style:
            return
        was_styled, self._style = self._style != self._base, self._base
        if was_styled:
            self._passage.close("style", self._outside())
        self._style = style
        if style != self._base:
            self._passage.open("style", self._outside())

    def _outside(self, *items: Item) -> Item:
        return joined([self._source.leave, *items, self._source.enter(self._style)])

    def _without_empty_runs(self, xml: str) -> str:
        source = self._source
        first, *runs = xml.split(f"<{source.w}r>")
        empty = source.text_tag + source.leave
        known = set(self._styles)
        parts = (run.partition(empty) for run in runs)
        return first + "".join(
            after if end and style in known else f"<{source.w}r>{style}{end}{after}"
            for style, end, after in parts
        )
