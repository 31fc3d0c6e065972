"""HTML and XML, read in place. A parser would repair and rewrite what has to stay as it is."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from attendant.core.errors import quote
from attendant.core.text import line_at
from attendant.core.warnings import ResultWarning
from attendant.service.tasks.documents import jsx
from attendant.service.tasks.documents.document import (
    Document,
    Item,
    MalformedDocumentError,
    finished,
    joined,
)
from attendant.service.tasks.documents.elements import HTML, PRINTS, RAW, SVG, TAG, Dialect, Tag
from attendant.service.tasks.documents.entities import ESCAPES, add_text
from attendant.service.tasks.documents.passage import Passage
from attendant.service.tasks.documents.untranslated import left, phrases_in_code
from attendant.service.tasks.translation.tags import Kind

_MARKUP = re.compile(r"<(?:(?P<other>!--|!\[CDATA\[|!|\?(?=\w|=)|%(?=[-=@#\s]))|/?[^\W\d])")
_ENDS = {"!--": "-->", "![CDATA[": "]]>", "!": ">", "?": "?>", "%": "%>"}
_QUOTED = r"""(?:"[^"]*+"|'[^']*+')"""
_SUBSET_START = re.compile(rf"""<!DOCTYPE(?:[^\[<>"']++|{_QUOTED})*+\[""", re.I)
_SUBSET = re.compile(
    rf"""(?:[^\]<"']++|{_QUOTED}|<!--.*?-->|<\?.*?\?>|<(?!!--|\?))*+\]\s*+>""", re.S
)
"""The declarations inside a DOCTYPE, and its end."""
_CDATA, _CDATA_END = "<![CDATA[", "]]>"
_HOLDS_HTML = re.compile(r"</[A-Za-z]\w*+>|<(?:p|br|img|li)\b", re.I)
_WORD_FOLLOWS = re.compile(r"[ ,]{0,2}[^\W\d]")
_TAGS = re.compile(r"<[^<>]*+>|&#?\w++;")
_LONG_WORD = re.compile(r"[^\W\d_]{3}")
_FOOTNOTE = re.compile(r"[\d\[*†<]")
_SIBLINGS = (("li",), ("dt", "dd"), ("td", "th"), ("option",))
"""One of these ends the one before it."""


def read_html(text: str, target: str, dialect: Dialect = HTML) -> Document:
    flow = Flow(target, dialect)
    flow.feed(text)
    return Document(flow.take(), flow.warnings)


@dataclass(slots=True)
class _Element:
    name: str
    kind: Kind | None
    keeps: bool
    block: int
    """Where on the stack the nearest block is."""
    has_words: bool = False
    last_child: str | None = None
    opts_out: bool = False
    is_apart: bool = False
    """Whether it is, or is in, an element that is translated apart from its sentence."""


class Flow:
    """Cuts markup into passages, one for each block."""

    def __init__(
        self,
        target: str,
        dialect: Dialect = HTML,
        new: Callable[[], Passage] | None = None,
        *,
        is_inner: bool = False,
    ) -> None:
        """One that `is_inner` reads what another set apart, and looks for no footnote marks."""
        self._target, self._dialect, self._new = target, dialect, new or (lambda: Passage(ESCAPES))
        self._stack, self._counts = [_Element("", None, False, 0)], Counter[str]()
        self._items: list[Item] = []
        self._held: list[Item] = []
        self.passage = self._new()
        self.warnings: list[ResultWarning] = []
        self._is_inner = is_inner

    @property
    def keeps(self) -> bool:
        return self._stack[-1].keeps

    def skip(self, source: str) -> None:
        """Warn of words that it `keeps` only because Markdown cuts a drawing into blocks."""
        words = _TAGS.sub(" ", source)
        if self._stack[-1].is_apart and _LONG_WORD.search(words):
            self.warnings.append(left("an svg picture or a footnote's mark", words))

    def hold(self, source: str) -> None:
        """While it `keeps`."""
        self._held.append(source)

    def take(self) -> list[Item]:
        """All that has been fed. Elements that are open stay so."""
        self.skip("".join(each for each in self._held if isinstance(each, str)))
        self._release(None)
        self._block("")
        items, self._items = self._items, []
        return items

    def feed(self, text: str) -> None:
        done = 0
        while begun := _MARKUP.search(text, done):
            self._text(text[done : begun.start()])
            done = self._other(begun) if begun["other"] else self._tag(begun)
        self._text(text[done:])

    def feed_jsx(self, text: str) -> None:
        """Tags and expressions, with only white space between them."""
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
                kind = Kind.VOID if is_silent else Kind.SPACE if source.isspace() else Kind.ATOM
                self.passage.mark(kind, source)
                self.warnings += () if is_silent else phrases_in_code("an expression", source)

    def _jsx_tag(self, tag: Tag) -> None:
        if not tag.opts_out(self.keeps):
            self.warnings += phrases_in_code("a component's prop", tag.unspoken())
        if tag.found["end"]:
            self._end(tag)
        else:
            self._start(tag)

    def _text(self, source: str) -> None:
        if self.keeps:
            self.hold(source)
        elif source:
            self._stack[-1].has_words |= any(map(str.isalpha, source))
            add_text(self.passage, source)

    def _other(self, begun: re.Match[str]) -> int:
        text, start, end = begun.string, begun.start(), _ENDS[begun["other"]]
        if subset := _SUBSET_START.match(text, start):
            if not (declarations := _SUBSET.match(text, subset.end())):
                raise MalformedDocumentError(line_at(text, start), "<!DOCTYPE has no ]>")
            stop = declarations.end()
            self.warnings += phrases_in_code("an entity in the DOCTYPE", declarations[0])
        elif (stop := text.find(end, start + 2) + len(end)) < len(end):
            raise MalformedDocumentError(line_at(text, start), f"{begun[0]} has no {end}")
        source = text[start:stop]
        if self.keeps:
            self.hold(source)
        elif source.startswith("<!--"):
            self.passage.mark(Kind.VOID, source)
        elif source.startswith(_CDATA):
            goes_on = self._stack[-1].has_words or bool(_WORD_FOLLOWS.match(text, stop))
            self._cdata(source[len(_CDATA) : -len(_CDATA_END)], in_sentence=goes_on)
        else:
            self.passage.mark(Kind.ATOM if source.startswith(PRINTS) else Kind.WALL, source)
        return stop

    def _cdata(self, content: str, *, in_sentence: bool) -> None:
        """It holds HTML, as in a feed, or else characters that are never escaped."""
        if in_sentence and ESCAPES.keys().isdisjoint(content):
            self.passage.open(_CDATA, _CDATA)
            self.passage.words(content)
            self.passage.close(_CDATA, _CDATA_END)
            return
        if _HOLDS_HTML.search(content):
            item = self._inner(content, HTML, "a CDATA section")
        else:
            passage = Passage()
            passage.words(content)
            item = passage.item()
        item = finished(item, lambda new: new.replace("]]>", f"]]]]>{_CDATA}>"), content)
        self.passage.mark(Kind.ATOM, joined([_CDATA, item, _CDATA_END]))

    def _inner(self, source: str, dialect: Dialect, what: str) -> Item:
        """Markup that is translated apart from the sentence around it."""
        flow = Flow(self._target, dialect, is_inner=True)
        try:
            flow.feed(source)
        except MalformedDocumentError:
            self.warnings.append(left(what, source))
            return source
        item = joined(flow.take())
        self.warnings += flow.warnings
        return item

    def _tag(self, begun: re.Match[str]) -> int:
        text, start = begun.string, begun.start()
        if not (found := TAG.match(text, start)):
            raise MalformedDocumentError(
                line_at(text, start), f"{quote(text[start:][:20])} has no >"
            )
        tag = Tag(found, self._dialect)
        if found["end"]:
            self._end(tag)
            return found.end()
        self._start(tag)
        if tag.name not in RAW or tag.is_empty or self._dialect.is_xml:
            return found.end()
        if not (end := re.compile(rf"</{tag.name}\b", re.I).search(text, found.end())):
            raise MalformedDocumentError(line_at(text, start), f"<{tag.name}> has no </{tag.name}>")
        content = text[found.end() : end.start()]
        if tag.name == "textarea" and _LONG_WORD.search(content) and not self._stack[-1].opts_out:
            self.warnings.append(left("a textarea", content))
        self.hold(content)
        return end.start()

    def _start(self, tag: Tag) -> None:
        kind, block = tag.kind, self._stack[self._stack[-1].block]
        follows = any(tag.name in names and block.name in names for names in _SIBLINGS)
        if kind is None and not self._dialect.is_xml and (follows or block.name == "p"):
            self._pop_to(self._stack[-1].block)
        parent, keeps = self._stack[-1], tag.keeps(self.keeps)
        opts_out = tag.opts_out(self.keeps)
        is_footnote = tag.name == "sup" and _FOOTNOTE.match(tag.found.string, tag.found.end())
        if is_footnote and not self._is_inner:
            kind, keeps = Kind.VOID, True
        is_picture = tag.name == "svg" and not self._dialect.is_xml
        is_apart = keeps and not opts_out and bool(is_footnote or is_picture)
        is_apart |= parent.is_apart
        if not parent.keeps and self._stands_apart(tag, parent):
            self.passage.mark(Kind.WALL, "")
        if keeps:
            self._held.append(tag.source if opts_out else tag.item(self._target))
        else:
            self._release(None)
            self._open(tag, kind)
        nearest = len(self._stack) if kind is None else parent.block
        self._stack.append(
            _Element(tag.name, kind, keeps, nearest, is_apart=is_apart, opts_out=opts_out)
        )
        self._counts[tag.name] += 1
        if tag.is_empty:
            self._pop_to(len(self._stack) - 1)

    def _stands_apart(self, tag: Tag, parent: _Element) -> bool:
        """Links in a menu, and the fields of an XML record, are no sentence."""
        names = (tag.name, parent.last_child)
        if parent.has_words or None in names or tag.name in self._dialect.stretches:
            return False
        return self._dialect.is_xml or all(name in ("a", "label") for name in names)

    def _open(self, tag: Tag, kind: Kind | None) -> None:
        item = tag.item(self._target)
        if kind is None:
            self._block(item)
        elif tag.is_empty:
            self.passage.mark(kind, item)
        else:
            self.passage.open(tag.name, item)

    def _end(self, tag: Tag) -> None:
        depth = len(self._stack)
        if self._counts[tag.name]:
            depth = next(at for at in reversed(range(depth)) if self._stack[at].name == tag.name)
            self._pop_to(depth + 1)
        if self.keeps:
            self.hold(tag.source)
        elif tag.kind is None:
            self._block(tag.source)
        else:
            self.passage.close(tag.name, tag.source)
        self._pop_to(depth)

    def _pop_to(self, depth: int) -> None:
        while len(self._stack) > depth:
            element = self._stack.pop()
            self._counts[element.name] -= 1
            self._stack[-1].last_child = element.name
            if element.keeps and not self.keeps:
                self._read_held(element)
                self._release(element.kind)

    def _read_held(self, element: _Element) -> None:
        """The labels of a drawing, and a footnote's mark if it has words."""
        content = joined(self._held[1:])
        if not element.is_apart or not isinstance(content, str):
            return
        if element.name == "svg":
            self._held[1:] = [self._inner(content, SVG, "an svg picture")]
        elif _LONG_WORD.search(_TAGS.sub("", content)):
            self._held[1:] = [self._inner(content, HTML, "a footnote's mark")]

    def _release(self, kind: Kind | None) -> None:
        source, self._held = joined(self._held), []
        if source and kind is None:
            self._block(source)
        elif source and kind is not None:
            self.passage.mark(kind, source)

    def _block(self, item: Item) -> None:
        self._items += filter(None, (self.passage.item(), item))
        self.passage = self._new()
