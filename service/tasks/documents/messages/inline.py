"""Messages in XML: their inline elements become the tags and placeholders of a plain message."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from attendant.service.tasks.documents.document import Item, postprocess
from attendant.service.tasks.documents.messages.escapes import map_between
from attendant.service.tasks.documents.messages.icu import COMPLEX_ARGUMENT
from attendant.service.tasks.documents.messages.reader import read_message
from attendant.service.tasks.documents.unit_builder import text_unit
from attendant.service.tasks.documents.xml_tree import Element, decoded, encoded
from attendant.service.tasks.translation.patterns import likeness_of

_ENTITY = re.compile(
    r"<!\[CDATA\[.*?\]\]>|<!--.*?-->|(&(?!#|(?:lt|gt|amp|quot|apos);)[^;]++;)", re.S
)
_MARK = re.compile(r"</?xml-\d++>|\{xml_\d++(?:\.count)?\}")


@dataclass(frozen=True)
class Placeholder:
    """An element that is kept whole."""

    shown: str
    """The code that it stands for, such as `%d`."""


@dataclass(frozen=True)
class Half:
    """An element that is kept whole, and that begins or ends a span, as XLIFF's `<bx/>` does."""

    span: str
    is_start: bool


Role = Placeholder | Half | None
"""None for an element whose content is translated."""


class InlineMessage:
    """The content of an element as one string, with a mark for each tag and declared entity."""

    def __init__(self, element: Element, role_of: Callable[[Element], Role]) -> None:
        self._element, self._role_of = element, role_of
        self._written: dict[str, str] = {}
        self._open: dict[str, list[int]] = {}
        self._has_containers = False
        self.text = self._flatten(element)

    def read(
        self,
        target: str,
        count: int | None = None,
        counter: str = "",
        escape: Callable[[str], str] = str,
    ) -> Item:
        """Make the unit that writes the element's content. `escape` comes before XML's own."""
        # Moving words into branches would repeat a tag, and not always its other half.
        if self._has_containers and COMPLEX_ARGUMENT.search(self.text):
            item = text_unit(self.text)
        else:
            item = read_message(self.text, target, count, counter, "")
        return postprocess(item, lambda new: self._write(escape(new)), self._element.content)

    def _write(self, message: str) -> str:
        content = self._element.content.strip()
        if content.startswith("<![CDATA[") and content.endswith("]]>") and not self._written:
            return f"<![CDATA[{message.replace(']]>', ']]]]><![CDATA[>')}]]>"
        message = map_between(_MARK, message, encoded)
        return _MARK.sub(lambda found: self._written.get(found[0]) or encoded(found[0]), message)

    def _flatten(self, element: Element) -> str:
        pieces = []
        for part in element.parts():
            if isinstance(part, str):
                pieces.append(self._text(part))
                continue
            role, number = self._role_of(part), len(self._written)
            if isinstance(role, Half) and role.is_start:
                self._open.setdefault(role.span, []).append(number)
                pieces.append(self._mark(f"<xml-{number}>", part.written))
            elif isinstance(role, Half) and self._open.get(role.span):
                pieces.append(self._mark(f"</xml-{self._open[role.span].pop()}>", part.written))
            elif role or not part.content:
                shown = role.shown if isinstance(role, Placeholder) else ""
                pieces.append(self._placeholder(part.written, shown))
            else:
                self._has_containers = True
                end_tag = part.text[part.content_stop : part.stop]
                pieces.append(self._mark(f"<xml-{number}>", part.start_tag))
                pieces += self._flatten(part), self._mark(f"</xml-{number}>", end_tag)
        return "".join(pieces)

    def _text(self, written: str) -> str:
        pieces, done = list[str](), 0
        for found in filter(lambda each: each[1], _ENTITY.finditer(written)):
            pieces += self._literal(written[done : found.start()]), self._placeholder(found[0], "")
            done = found.end()
        return "".join(pieces) + self._literal(written[done:])

    def _literal(self, written: str) -> str:
        """Decode text. What looks like one of the marks gets a mark of its own."""
        return _MARK.sub(lambda found: self._placeholder(encoded(found[0]), ""), decoded(written))

    def _placeholder(self, written: str, shown: str) -> str:
        ending = ".count" if likeness_of(shown) else ""
        return self._mark(f"{{xml_{len(self._written)}{ending}}}", written)

    def _mark(self, mark: str, written: str) -> str:
        self._written[mark] = written
        return mark
