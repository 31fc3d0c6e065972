"""Plain text."""

import re

from attendant.service.tasks.documents.document import Document, Item
from attendant.service.tasks.documents.passage import Passage
from attendant.service.tasks.translation.tags import Kind

_BLANK_LINE = re.compile(r"((?:\r\n|\n|\r(?!\n))[ \t]*+(?:\r\n|\n|\r))")


def read_plain(text: str, target: str) -> Document:
    return Document(list(map(_paragraph, _BLANK_LINE.split(text))))


def _paragraph(text: str) -> Item:
    passage = Passage()
    passage.words(text)
    return passage.item()


def read_flowing(text: str, target: str) -> Document:
    """No line's end ends a sentence."""
    passage = Passage()
    for index, part in enumerate(re.split(r"([\r\n]\s*)", text)):
        if index % 2:
            passage.mark(Kind.SOFT, part)
        else:
            passage.words(part)
    return Document([passage.item()])
