"""Plain text, in which each paragraph is a translation unit."""

import re

from attendant.service.tasks.documents.document import Document
from attendant.service.tasks.documents.unit_builder import UnitBuilder, text_unit
from attendant.service.tasks.translation.spans import SpanKind

_BLANK_LINE = re.compile(r"((?:\r\n|\n|\r(?!\n))[ \t]*+(?:\r\n|\n|\r))")


def read_plain(text: str, target: str) -> Document:
    return Document(list(map(text_unit, _BLANK_LINE.split(text))))


def read_flowing(text: str, target: str) -> Document:
    """Read text in which a line break never ends a sentence, as DeepL's `nonewlines` asks."""
    builder = UnitBuilder()
    for index, part in enumerate(re.split(r"([\r\n]\s*)", text)):
        if index % 2:
            builder.add_tag(SpanKind.LINE_BREAK, part)
        else:
            builder.add_text(part)
    return Document([builder.build()])
