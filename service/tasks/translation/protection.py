"""Mark everything in a text that has to be kept from the model."""

from collections.abc import Callable
from dataclasses import replace

from attendant.service.tasks.translation.glossary import Glossary
from attendant.service.tasks.translation.inline_tags import inline_tags
from attendant.service.tasks.translation.lines import layout
from attendant.service.tasks.translation.marks import Mark, Marked
from attendant.service.tasks.translation.placeholders import NUMBER, choices, placeholders
from attendant.service.tasks.translation.tags import Kind
from attendant.service.tasks.translation.unreadable import unreadable


def protect(
    marked: Marked, glossary: Glossary, reads: Callable[[str], bool], *, has_layout: bool
) -> Marked:
    """`reads` says whether the model knows a character."""
    marked = marked.replace(
        (span, [Mark(kind, marked[span].written(), likeness)])
        for span, kind, likeness in choices(marked.text)
    )
    if has_layout:
        marked = marked.replace(layout(marked.text))
    marked = marked.replace(inline_tags(marked.text))
    marked = _counted(marked.replace(placeholders(marked.text)))
    marked = marked.replace(glossary.find(marked, reads))
    return marked.replace(unreadable(marked.text, reads))


def _counted(marked: Marked) -> Marked:
    """A count looks like the number that the last wall before it gives, for the right plural."""
    marks, count = [], NUMBER
    for mark in marked.marks:
        count = (mark.kind == Kind.WALL and mark.likeness) or count
        is_count = mark.kind == Kind.ATOM and mark.likeness == NUMBER
        marks.append(replace(mark, likeness=count) if is_count else mark)
    return Marked(marked.text, marks)
