"""Mark everything in a text that has to be kept from the model."""

from collections.abc import Callable

from attendant.service.translation.glossary import Glossary
from attendant.service.translation.lines import layout
from attendant.service.translation.marks import Mark, Marked
from attendant.service.translation.placeholders import NUMBER, choices, placeholders
from attendant.service.translation.tags import Kind
from attendant.service.translation.unreadable import unreadable


def protect(
    marked: Marked, glossary: Glossary, reads: Callable[[str], bool], *, has_layout: bool
) -> Marked:
    """`reads` says whether the model knows a character."""
    count = marked.marks[0].likeness if marked.text.startswith(Kind.WALL) else ""
    marked = marked.replace(
        (span, [Mark(kind, marked[span].written(), NUMBER if kind == Kind.ATOM else "")])
        for span, kind in choices(marked.text)
    )
    if has_layout:
        marked = marked.replace(layout(marked.text))
    marked = marked.replace(placeholders(marked.text, count or NUMBER))
    marked = marked.replace(glossary.find(marked, reads))
    return marked.replace(unreadable(marked.text, reads))
