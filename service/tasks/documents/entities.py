"""The text between the tags of HTML, XML and WebVTT."""

import html
import re

from attendant.service.tasks.documents.passage import Passage
from attendant.service.tasks.translation.tags import Kind

ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
_SPECIAL = re.compile(
    r"(?P<entity>&(?:#[0-9]{1,8}|#[xX][0-9a-fA-F]{1,8}|[A-Za-z][A-Za-z0-9]{0,32});"
    r"|&(?:amp|nbsp|lt|gt|quot|copy)(?![\w=]))"
    r"|(?P<space>[ \t\r\n\f]{2,}|[\t\r\n\f])"
    r"|(?P<block>\{%[^{}]{0,200}%\}|\{\{\s?(?:[#/^!>]|else\b)[^{}]{0,200}\}\})"
    r"|(?P<value>\{\{\{?(?=[^{}]{0,200}[<>&\"'\r\n])[^{}]{1,200}\}\}\}?)"
)
"""A template's expression is no HTML, and must not be escaped."""
_KINDS = {"space": Kind.SPACE, "block": Kind.WALL, "value": Kind.ATOM}


def add_text(passage: Passage, source: str) -> None:
    done = 0
    for found in _SPECIAL.finditer(source):
        passage.words(source[done : found.start()])
        done = found.end()
        if found.lastgroup in _KINDS:
            passage.mark(_KINDS[found.lastgroup], found[0])
        elif (character := html.unescape(found[0])) and len(character) <= 2:
            passage.words(character, found[0])
        else:
            passage.mark(Kind.ATOM, found[0])
    passage.words(source[done:])
