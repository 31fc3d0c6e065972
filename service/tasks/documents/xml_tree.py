"""XML as a tree whose elements know their offsets, so that a file can be edited in place."""

import html
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from xml.parsers import expat
from xml.sax.saxutils import quoteattr

from attendant.service.tasks.documents.document import MAX_DEPTH, MalformedDocumentError

_TAG = re.compile(r"""<(?:[^>"']++|"[^"]*+"|'[^']*+')*+>""")
_ATTRIBUTE = re.compile(r"""(?<=\s)([^\s=]++)\s*+=\s*+("[^"]*+"|'[^']*+')""")
_SPECIAL = re.compile(
    r"<!\[CDATA\[(?P<cdata>.*?)\]\]>|<!--.*?-->|<\?.*?\?>|(?P<newline>\r\n?)"
    r"|&#(?P<number>\w++);|(?P<reference>&(?:lt|gt|amp|quot|apos);)",
    re.S,
)
NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


@dataclass(slots=True, eq=False)
class Element:
    text: str = field(repr=False)
    """The whole file."""
    tag: str
    attributes: Mapping[str, str]
    start: int
    content_start: int
    content_stop: int = 0
    stop: int = 0
    children: list["Element"] = field(default_factory=list)

    @property
    def name(self) -> str:
        """The tag without its namespace prefix."""
        return self.tag.rpartition(":")[2]

    @property
    def written(self) -> str:
        return self.text[self.start : self.stop]

    @property
    def start_tag(self) -> str:
        return self.text[self.start : self.content_start]

    @property
    def content(self) -> str:
        return self.text[self.content_start : self.content_stop]

    def all(self, name: str) -> list["Element"]:
        return [child for child in self.children if child.name == name]

    def first(self, name: str) -> "Element | None":
        return next(iter(self.all(name)), None)

    def parts(self) -> Iterator["str | Element"]:
        """The children, and the text around them as it is written."""
        done = self.content_start
        for child in self.children:
            yield from (self.text[done : child.start], child)
            done = child.stop
        yield self.text[done : self.content_stop]

    def plain(self) -> str:
        """The decoded text of the element and all below it."""
        return "".join(decoded(p) if isinstance(p, str) else p.plain() for p in self.parts())


def parse_xml(text: str, root: str, what: str) -> Element:
    """Parse a file whose root element has to be `root`. `what` names its kind in the error."""
    data, parser = text.encode(), expat.ParserCreate("utf-8")
    stack = [Element(text, "", {}, 0, 0)]
    bytes_done = characters_done = 0

    def tag_span() -> tuple[int, int]:
        nonlocal bytes_done, characters_done
        characters_done += len(data[bytes_done : parser.CurrentByteIndex].decode())
        bytes_done = parser.CurrentByteIndex
        found = _TAG.match(text, characters_done)
        assert found is not None
        return found.span()

    def on_start(tag: str, attributes: dict[str, str]) -> None:
        element = Element(text, tag, attributes, *tag_span())
        if len(stack) > MAX_DEPTH:
            raise MalformedDocumentError.at(text, element.start, "it is nested too deeply")
        if len(stack) == 1 and element.name != root:
            fault = f"it is not {what}, whose first element is <{root}>"
            raise MalformedDocumentError.at(text, element.start, fault)
        stack[-1].children.append(element)
        stack.append(element)

    def on_end(_: str) -> None:
        element = stack.pop()
        is_empty = text[element.content_start - 2] == "/"
        element.content_stop, element.stop = [element.content_start] * 2 if is_empty else tag_span()

    parser.StartElementHandler, parser.EndElementHandler = on_start, on_end
    parser.DefaultHandler = lambda _: None  # With this, expat does not expand declared entities.
    try:
        parser.Parse(data, True)
    except expat.ExpatError as error:
        place = f"line {error.lineno}, column {error.offset + 1}"
        raise MalformedDocumentError(place, expat.ErrorString(error.code)) from None
    return stack[0].children[0]


def decoded(written: str) -> str:
    """The characters of text between two tags. A declared entity stays as it is written."""

    def meaning(found: re.Match[str]) -> str:
        if number := found["number"]:
            return chr(int(number[1:], 16) if number[0] == "x" else int(number.lstrip("0")))
        return (
            "\n" if found["newline"] else found["cdata"] or html.unescape(found["reference"] or "")
        )

    return _SPECIAL.sub(meaning, written)


def encoded(text: str) -> str:
    return html.escape(NOT_XML.sub("", text), quote=False).replace("\r", "&#13;")


def with_attribute(start_tag: str, name: str, value: str) -> str:
    """Set an attribute in a start tag, and leave the rest as it is."""
    for found in _ATTRIBUTE.finditer(start_tag):
        if found[1] == name:
            return start_tag[: found.start(2)] + quoteattr(value) + start_tag[found.end(2) :]
    end = len(start_tag.removesuffix(">").removesuffix("/").rstrip())
    return f"{start_tag[:end]} {name}={quoteattr(value)}{start_tag[end:]}"
