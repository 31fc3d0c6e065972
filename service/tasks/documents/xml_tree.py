"""Well-formed XML as a tree that knows where in the source each element lies."""

import re
from dataclasses import dataclass, field
from xml.parsers import expat

from attendant.core.text import line_at
from attendant.service.tasks.documents.document import MalformedDocumentError

MOST_DEPTH = 150
_MARKUP = re.compile(
    r"<!--.*?-->|<!\[CDATA\[.*?\]\]>|<\?.*?\?>"
    r"|<(?P<end>/?)(?P<name>[^\s/>]++)(?:[^>\"']++|\"[^\"]*+\"|'[^']*+')*+>",
    re.S,
)


@dataclass(slots=True)
class Node:
    name: str
    start: int
    inner_start: int
    inner_stop: int
    stop: int
    children: list["Node"] = field(default_factory=list)

    def child(self, name: str) -> "Node | None":
        return next((child for child in self.children if child.name == name), None)


def parse(xml: str, name: str) -> Node:
    """The whole as one node. Entities are refused, since they can blow a small file up."""

    def refuse(*_: object) -> None:
        raise MalformedDocumentError(name, "it has a DOCTYPE, which no word processor writes")

    checker = expat.ParserCreate("utf-8")
    checker.StartDoctypeDeclHandler = refuse
    try:
        checker.Parse(xml.encode(), True)
    except expat.ExpatError as error:
        place = f"{name}, line {error.lineno}, column {error.offset + 1}"
        raise MalformedDocumentError(place, expat.ErrorString(error.code)) from None
    stack = [Node("", 0, 0, len(xml), len(xml))]
    for found in _MARKUP.finditer(xml):
        if found["end"]:
            node = stack.pop()
            node.inner_stop, node.stop = found.span()
        elif found["name"]:
            start, stop = found.span()
            stack[-1].children.append(Node(found["name"], start, stop, stop, stop))
            if not found[0].endswith("/>"):
                stack.append(stack[-1].children[-1])
        if len(stack) > MOST_DEPTH:
            raise MalformedDocumentError(
                f"{name}, {line_at(xml, found.start())}", "it is nested too deeply"
            )
    return stack[0]
