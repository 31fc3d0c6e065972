"""HTML and XML, scanned in place, since a parser would repair and rewrite the skeleton."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from attendant.core.errors import quote
from attendant.core.warnings import ResultWarning
from attendant.service.tasks.documents.document import (
    Document,
    Item,
    MalformedDocumentError,
    concat,
    postprocess,
)
from attendant.service.tasks.documents.markup import jsx
from attendant.service.tasks.documents.markup.elements import (
    HTML,
    RAW_TEXT,
    SVG,
    TAG,
    TEMPLATE_OUTPUT,
    MarkupLanguage,
    Tag,
)
from attendant.service.tasks.documents.unit_builder import MARKUP_ESCAPES, UnitBuilder, text_unit
from attendant.service.tasks.documents.untranslated import not_translated, warn_of_phrase
from attendant.service.tasks.translation.spans import SpanKind

_MARKUP = re.compile(r"<(?:(?P<other>!--|!\[CDATA\[|!|\?(?=\w|=)|%(?=[-=@#\s]))|/?[^\W\d])")
_ENDS = {"!--": "-->", "![CDATA[": "]]>", "!": ">", "?": "?>", "%": "%>"}
_QUOTED = r"""(?:"[^"]*+"|'[^']*+')"""
_SUBSET_START = re.compile(rf"""<!DOCTYPE(?:[^\[<>"']++|{_QUOTED})*+\[""", re.I)
_SUBSET = re.compile(
    rf"""(?:[^\]<"']++|{_QUOTED}|<!--.*?-->|<\?.*?\?>|<(?!!--|\?))*+\]\s*+>""", re.S
)
"""A DOCTYPE's internal subset of declarations, up to the end of the DOCTYPE."""
_CDATA, _CDATA_END = "<![CDATA[", "]]>"
_HOLDS_HTML = re.compile(r"</[A-Za-z]\w*+>|<(?:p|br|img|li)\b", re.I)
_WORD_FOLLOWS = re.compile(r"[ ,]{0,2}[^\W\d]")
_TAGS = re.compile(r"<[^<>]*+>|&#?\w++;")
_LONG_WORD = re.compile(r"[^\W\d_]{3}")
_FOOTNOTE = re.compile(r"[\d\[*†<]")
_SIBLINGS = (("li",), ("dt", "dd"), ("td", "th"), ("option",))
"""A start tag from one of these groups closes an open element of the same group."""


def read_html(text: str, target: str, dialect: MarkupLanguage = HTML) -> Document:
    reader = MarkupReader(target, dialect)
    reader.feed(text)
    return Document(reader.take(), reader.warnings)


@dataclass(slots=True)
class _OpenElement:
    name: str
    kind: SpanKind | None
    keeps: bool
    block: int
    """The index in the stack of the nearest block element."""
    has_words: bool = False
    last_child: str | None = None
    opts_out: bool = False
    is_subflow: bool = False
    """Whether it is in an svg or a footnote mark, which is translated apart from the sentence."""


class MarkupReader:
    """Splits markup into skeleton and translation units, one for the text of each block."""

    def __init__(
        self,
        target: str,
        dialect: MarkupLanguage = HTML,
        new_builder: Callable[[], UnitBuilder] = lambda: UnitBuilder(MARKUP_ESCAPES),
        *,
        is_subflow: bool = False,
    ) -> None:
        """`is_subflow` is set for markup nested in a tag of another unit, such as an svg."""
        self._target, self._dialect, self._new_builder = target, dialect, new_builder
        self._stack, self._counts = [_OpenElement("", None, False, 0)], Counter[str]()
        self._items: list[Item] = []
        self._held: list[Item] = []
        self.builder = self._new_builder()
        self.warnings: list[ResultWarning] = []
        self._is_subflow = is_subflow

    @property
    def keeps(self) -> bool:
        """Whether the current position is inside an element that is not translated."""
        return self._stack[-1].keeps

    def warn_of_skipped(self, source: str) -> None:
        """Warn of text in an svg that stays untranslated because Markdown cut it into blocks."""
        words = _TAGS.sub(" ", source)
        if self._stack[-1].is_subflow and _LONG_WORD.search(words):
            self.warnings.append(not_translated("an svg picture or a footnote's mark", words))

    def hold(self, source: str) -> None:
        """Add source from inside a kept element. It becomes one item when that element ends."""
        self._held.append(source)

    def take(self) -> list[Item]:
        """Return the items for all that was fed since the last call. Open elements stay open."""
        self.warn_of_skipped("".join(each for each in self._held if isinstance(each, str)))
        self._release(None)
        self._end_unit("")
        items, self._items = self._items, []
        return items

    def feed(self, text: str) -> None:
        done = 0
        while begun := _MARKUP.search(text, done):
            self._text(text[done : begun.start()])
            done = self._read_declaration(begun) if begun["other"] else self._read_tag(begun)
        self._text(text[done:])

    def feed_jsx(self, text: str) -> None:
        """Read JSX tags and expressions that have only white space between them."""
        done = 0
        while done < len(text):
            start, masked = done, jsx.masked_tag(text, done)
            if masked:
                done += len(masked)
            else:
                done = jsx.expression_end(text, done) if text[done] == "{" else done + 1
            source = text[start:done]
            if masked and (found := TAG.match(masked)):
                self._jsx_tag(Tag(found, self._dialect, source))
            elif self.keeps:
                self.hold(source)
            else:
                is_silent = masked or source.startswith("{/*")
                kind = (
                    SpanKind.VOID
                    if is_silent
                    else SpanKind.SPACE
                    if source.isspace()
                    else SpanKind.PLACEHOLDER
                )
                self.builder.add_tag(kind, source)
                self.warnings += () if is_silent else warn_of_phrase("an expression", source)

    def _jsx_tag(self, tag: Tag) -> None:
        if not tag.opts_out(self.keeps):
            self.warnings += warn_of_phrase("a component's prop", tag.untranslated_values())
        if tag.found["end"]:
            self._end_element(tag)
        else:
            self._start_element(tag)

    def _text(self, source: str) -> None:
        if self.keeps:
            self.hold(source)
        elif source:
            self._stack[-1].has_words |= any(map(str.isalpha, source))
            self.builder.add_escaped_text(source)

    def _read_declaration(self, begun: re.Match[str]) -> int:
        """Read a comment, a declaration, CDATA or template code, and return where it ends."""
        text, start, end = begun.string, begun.start(), _ENDS[begun["other"]]
        if subset := _SUBSET_START.match(text, start):
            if not (declarations := _SUBSET.match(text, subset.end())):
                raise MalformedDocumentError.at(text, start, "<!DOCTYPE has no ]>")
            stop = declarations.end()
            self.warnings += warn_of_phrase("an entity in the DOCTYPE", declarations[0])
        elif (stop := text.find(end, start + 2) + len(end)) < len(end):
            raise MalformedDocumentError.at(text, start, f"{begun[0]} has no {end}")
        source = text[start:stop]
        if self.keeps:
            self.hold(source)
        elif source.startswith("<!--"):
            self.builder.add_tag(SpanKind.VOID, source)
        elif source.startswith(_CDATA):
            goes_on = self._stack[-1].has_words or bool(_WORD_FOLLOWS.match(text, stop))
            self._cdata(source[len(_CDATA) : -len(_CDATA_END)], in_sentence=goes_on)
        else:
            kind = SpanKind.PLACEHOLDER if source.startswith(TEMPLATE_OUTPUT) else SpanKind.BOUNDARY
            self.builder.add_tag(kind, source)
        return stop

    def _cdata(self, content: str, *, in_sentence: bool) -> None:
        """Read a CDATA section: as HTML if it holds any, as in a feed, or else as raw text."""
        if in_sentence and MARKUP_ESCAPES.keys().isdisjoint(content):
            self.builder.open_tag(_CDATA, _CDATA)
            self.builder.add_text(content)
            self.builder.close_tag(_CDATA, _CDATA_END)
            return
        is_html = _HOLDS_HTML.search(content)
        item = self._subflow(content, HTML, "a CDATA section") if is_html else text_unit(content)
        item = postprocess(item, lambda new: new.replace("]]>", f"]]]]>{_CDATA}>"), content)
        self.builder.add_tag(SpanKind.PLACEHOLDER, concat([_CDATA, item, _CDATA_END]))

    def _subflow(self, source: str, dialect: MarkupLanguage, what: str) -> Item:
        """Read nested markup that is translated apart from the sentence around it."""
        reader = MarkupReader(self._target, dialect, is_subflow=True)
        try:
            reader.feed(source)
        except MalformedDocumentError:
            self.warnings.append(not_translated(what, source))
            return source
        item = concat(reader.take())
        self.warnings += reader.warnings
        return item

    def _read_tag(self, begun: re.Match[str]) -> int:
        text, start = begun.string, begun.start()
        if not (found := TAG.match(text, start)):
            raise MalformedDocumentError.at(text, start, f"{quote(text[start:][:20])} has no >")
        tag = Tag(found, self._dialect)
        if found["end"]:
            self._end_element(tag)
            return found.end()
        self._start_element(tag)
        if tag.name not in RAW_TEXT or tag.is_empty or self._dialect.is_xml:
            return found.end()
        if not (end := re.compile(rf"</{tag.name}\b", re.I).search(text, found.end())):
            raise MalformedDocumentError.at(text, start, f"<{tag.name}> has no </{tag.name}>")
        content = text[found.end() : end.start()]
        if tag.name == "textarea" and _LONG_WORD.search(content) and not self._stack[-1].opts_out:
            self.warnings.append(not_translated("a textarea", content))
        self.hold(content)
        return end.start()

    def _start_element(self, tag: Tag) -> None:
        kind, block = tag.kind, self._stack[self._stack[-1].block]
        follows = any(tag.name in names and block.name in names for names in _SIBLINGS)
        if kind is None and not self._dialect.is_xml and (follows or block.name == "p"):
            self._pop_to(self._stack[-1].block)
        parent, keeps = self._stack[-1], tag.keeps_content(self.keeps)
        opts_out = tag.opts_out(self.keeps)
        is_footnote = tag.name == "sup" and _FOOTNOTE.match(tag.found.string, tag.found.end())
        if is_footnote and not self._is_subflow:
            kind, keeps = SpanKind.VOID, True
        is_picture = tag.name == "svg" and not self._dialect.is_xml
        is_subflow = keeps and not opts_out and bool(is_footnote or is_picture)
        is_subflow |= parent.is_subflow
        if not parent.keeps and self._starts_sentence(tag, parent):
            self.builder.add_tag(SpanKind.BOUNDARY, "")
        if keeps:
            self._held.append(tag.source if opts_out else tag.item(self._target))
        else:
            self._release(None)
            self._open(tag, kind)
        nearest = len(self._stack) if kind is None else parent.block
        self._stack.append(
            _OpenElement(tag.name, kind, keeps, nearest, is_subflow=is_subflow, opts_out=opts_out)
        )
        self._counts[tag.name] += 1
        if tag.is_empty:
            self._pop_to(len(self._stack) - 1)

    def _starts_sentence(self, tag: Tag, parent: _OpenElement) -> bool:
        """Whether an inline element stands alone, as a menu's links and a record's fields do."""
        names = (tag.name, parent.last_child)
        if parent.has_words or None in names or tag.name in self._dialect.inline:
            return False
        return self._dialect.is_xml or all(name in ("a", "label") for name in names)

    def _open(self, tag: Tag, kind: SpanKind | None) -> None:
        item = tag.item(self._target)
        if kind is None:
            self._end_unit(item)
        elif tag.is_empty:
            self.builder.add_tag(kind, item)
        else:
            self.builder.open_tag(tag.name, item)

    def _end_element(self, tag: Tag) -> None:
        depth = len(self._stack)
        if self._counts[tag.name]:
            depth = next(at for at in reversed(range(depth)) if self._stack[at].name == tag.name)
            self._pop_to(depth + 1)
        if self.keeps:
            self.hold(tag.source)
        elif tag.kind is None:
            self._end_unit(tag.source)
        else:
            self.builder.close_tag(tag.name, tag.source)
        self._pop_to(depth)

    def _pop_to(self, depth: int) -> None:
        while len(self._stack) > depth:
            element = self._stack.pop()
            self._counts[element.name] -= 1
            self._stack[-1].last_child = element.name
            if element.keeps and not self.keeps:
                self._read_held(element)
                self._release(element.kind)

    def _read_held(self, element: _OpenElement) -> None:
        """Translate the text held for an svg or a footnote mark that has just ended."""
        content = concat(self._held[1:])
        if not element.is_subflow or not isinstance(content, str):
            return
        if element.name == "svg":
            self._held[1:] = [self._subflow(content, SVG, "an svg picture")]
        elif _LONG_WORD.search(_TAGS.sub("", content)):
            self._held[1:] = [self._subflow(content, HTML, "a footnote's mark")]

    def _release(self, kind: SpanKind | None) -> None:
        """Add the held source as one inline tag of this kind, or with None as a block."""
        source, self._held = concat(self._held), []
        if source and kind is None:
            self._end_unit(source)
        elif source and kind is not None:
            self.builder.add_tag(kind, source)

    def _end_unit(self, item: Item) -> None:
        self._items += filter(None, (self.builder.build(), item))
        self.builder = self._new_builder()
