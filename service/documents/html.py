"""HTML and XML, read in place. A parser would repair and rewrite what has to stay as it is."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from attendant.models.errors import quote
from attendant.service.documents.document import DamagedError, Document, Item, line_at
from attendant.service.documents.elements import HTML, RAW, TAG, Dialect, Tag
from attendant.service.documents.entities import ESCAPES, add_text
from attendant.service.documents.passage import Passage
from attendant.service.translation.tags import Kind

_MARKUP = re.compile(r"<(?:(?P<other>!--|!\[CDATA\[|!|\?(?=\w|=)|%(?=[-=@#\s]))|/?[^\W\d])")
_ENDS = {"!--": "-->", "![CDATA[": "]]>", "!": ">", "?": "?>", "%": "%>"}
_PRINTS = ("<?=", "<?php echo", "<%=", "<![")
_FOOTNOTE = re.compile(r"[\d\[*†<]")
_SIBLINGS = (("li",), ("dt", "dd"), ("td", "th"), ("option",))
"""One of these ends the one before it."""


def read_html(text: str, target: str, dialect: Dialect = HTML) -> Document:
    flow = Flow(target, dialect)
    flow.feed(text)
    return Document(flow.take())


@dataclass(slots=True)
class _Element:
    name: str
    kind: Kind | None
    keeps: bool
    block: int
    """Where on the stack the nearest block is."""
    has_words: bool = False
    last_child: str | None = None


class Flow:
    """Cuts markup into passages, one for each block."""

    def __init__(
        self, target: str, dialect: Dialect = HTML, new: Callable[[], Passage] | None = None
    ) -> None:
        self._target, self._dialect, self._new = target, dialect, new or (lambda: Passage(ESCAPES))
        self._stack, self._counts = [_Element("", None, False, 0)], Counter[str]()
        self._items: list[Item] = []
        self._held: list[str] = []
        self.passage = self._new()

    @property
    def keeps(self) -> bool:
        return self._stack[-1].keeps

    def hold(self, source: str) -> None:
        """While it `keeps`."""
        self._held.append(source)

    def take(self) -> list[Item]:
        """All that has been fed. Elements that are open stay so."""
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

    def _text(self, source: str) -> None:
        if self.keeps:
            self.hold(source)
        elif source:
            self._stack[-1].has_words |= any(map(str.isalpha, source))
            add_text(self.passage, source)

    def _other(self, begun: re.Match[str]) -> int:
        text, start, end = begun.string, begun.start(), _ENDS[begun["other"]]
        if (stop := text.find(end, start + 2) + len(end)) < len(end):
            raise DamagedError(line_at(text, start), f"{begun[0]} has no {end}")
        source = text[start:stop]
        if self.keeps:
            self.hold(source)
        elif source.startswith("<!--"):
            self.passage.mark(Kind.VOID, source)
        else:
            self.passage.mark(Kind.ATOM if source.startswith(_PRINTS) else Kind.WALL, source)
        return stop

    def _tag(self, begun: re.Match[str]) -> int:
        text, start = begun.string, begun.start()
        if not (found := TAG.match(text, start)):
            raise DamagedError(line_at(text, start), f"{quote(text[start:][:20])} has no >")
        tag = Tag(found, self._dialect)
        if found["end"]:
            self._end(tag)
            return found.end()
        self._start(tag)
        if tag.name not in RAW or tag.is_empty or self._dialect.is_xml:
            return found.end()
        if not (end := re.compile(rf"</{tag.name}\b", re.I).search(text, found.end())):
            raise DamagedError(line_at(text, start), f"<{tag.name}> has no </{tag.name}>")
        self.hold(text[found.end() : end.start()])
        return end.start()

    def _start(self, tag: Tag) -> None:
        kind, block = tag.kind, self._stack[self._stack[-1].block]
        follows = any(tag.name in names and block.name in names for names in _SIBLINGS)
        if kind is None and not self._dialect.is_xml and (follows or block.name == "p"):
            self._pop_to(self._stack[-1].block)
        parent, keeps = self._stack[-1], tag.keeps(self.keeps)
        if tag.name == "sup" and _FOOTNOTE.match(tag.found.string, tag.found.end()):
            kind, keeps = Kind.VOID, True
        if not parent.keeps and self._stands_apart(tag, parent):
            self.passage.mark(Kind.WALL, "")
        if keeps:
            self.hold(tag.found[0])
        else:
            self._release(None)
            self._open(tag, kind)
        nearest = len(self._stack) if kind is None else parent.block
        self._stack.append(_Element(tag.name, kind, keeps, nearest))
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
            self.hold(tag.found[0])
        elif tag.kind is None:
            self._block(tag.found[0])
        else:
            self.passage.close(tag.name, tag.found[0])
        self._pop_to(depth)

    def _pop_to(self, depth: int) -> None:
        while len(self._stack) > depth:
            element = self._stack.pop()
            self._counts[element.name] -= 1
            self._stack[-1].last_child = element.name
            if element.keeps and not self.keeps:
                self._release(element.kind)

    def _release(self, kind: Kind | None) -> None:
        source, self._held = "".join(self._held), []
        if source and kind is None:
            self._block(source)
        elif source and kind is not None:
            self.passage.mark(kind, source)

    def _block(self, item: Item) -> None:
        self._items += filter(None, (self.passage.item(), item))
        self.passage = self._new()
