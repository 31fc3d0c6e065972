"""A document as a list of skeleton strings and translation units, which every reader returns."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from attendant.core.errors import InvalidRequestError
from attendant.core.text import line_at
from attendant.core.warnings import ResultWarning
from attendant.service.tasks.translation.spans import untagged

MAX_DEPTH = 100
"""How deep the objects or elements of a localisation file may nest."""


@dataclass(frozen=True, slots=True)
class TranslationUnit:
    """A part of a document that is rewritten from the translations of its texts."""

    texts: Sequence[str]
    """The source texts, with inline tags: a paragraph, say, and the alt texts of its images."""
    write: Callable[[Sequence[str]], str]
    """Renders the unit from one translation for each text. Given `texts`, it gives the source."""


@dataclass(frozen=True, slots=True)
class Entry(TranslationUnit):
    """A unit that a localisation file keeps under a key. It may have no texts."""

    key: str
    source: str
    """What it is translated from. An update translates it again if this has changed."""
    written: str | None
    """What stands in its place in the file. None if the file has no translation there yet."""
    context: str = ""
    """What `written` depends on, as a scalar of YAML does on its indentation."""
    quoted: str = ""
    """What to write for it in another context."""


Item = str | TranslationUnit
"""A string is a piece of the skeleton."""
Replacement = tuple[int, int, Item]
"""The start and stop of a span of the source, and the item that takes its place."""


@dataclass(frozen=True)
class Document:
    items: Sequence[Item]
    warnings: Sequence[ResultWarning] = ()
    pack: Callable[[str], bytes] = field(default=str.encode)
    """Encodes the rendered items as the bytes of the translated file."""
    language: str | None = None
    """The source language, if the file declares it."""

    @cached_property
    def texts(self) -> list[str]:
        return [text for item in self.items for text in texts_of(item)]

    @cached_property
    def words(self) -> str:
        """The distinct texts without their tags, for the size limit and language detection."""
        return untagged("\n".join(dict.fromkeys(self.texts)))


class MalformedDocumentError(InvalidRequestError):
    """A file breaks its format's syntax at `place`. The caller adds the file's name."""

    def __init__(self, place: str, fault: str) -> None:
        super().__init__(f"{place}: {fault}", code="unreadable_file")

    @classmethod
    def at(cls, text: str, offset: int, fault: str) -> "MalformedDocumentError":
        return cls(line_at(text, offset), fault)


def texts_of(item: Item) -> Sequence[str]:
    return () if isinstance(item, str) else item.texts


def render(items: Iterable[Item], translations: Iterable[str]) -> list[str]:
    """Write out each item. The units take their translations in order."""
    rest = iter(translations)
    return [
        item if isinstance(item, str) else item.write(list(islice(rest, len(item.texts))))
        for item in items
    ]


def concat(items: Sequence[Item]) -> Item:
    """Join items into one: a unit if any of them has a text, or else a piece of skeleton."""
    if texts := [text for item in items for text in texts_of(item)]:
        return TranslationUnit(texts, lambda translations: "".join(render(items, translations)))
    return "".join(render(items, ()))


def entry(key: Iterable[str], item: Item, source: str, written: str | None) -> Entry:
    """Make an item the entry for a key, which is given as a path."""
    unit = TranslationUnit((), lambda _: item) if isinstance(item, str) else item
    return Entry(unit.texts, unit.write, ".".join(key), source, written)


def kept_entry(key: Iterable[str], written: str) -> Entry:
    """The entry for a value that is never translated, but that a person may change."""
    return entry(key, written, written, written)


def splice(
    source: str, replacements: Iterable[Replacement], start: int = 0, stop: int | None = None
) -> list[Item]:
    """Turn `source[start:stop]` into items: the replacements, in order, and skeleton between."""
    items: list[Item] = []
    for first, last, item in replacements:
        items += source[start:first], item
        start = last
    return [*items, source[start:stop]]


def indentation(source: str, offset: int) -> str:
    """The white space before an offset, from its last line break on, to put before a sibling."""
    before = source[max(offset - 200, 0) : offset]
    space = before[len(before.rstrip()) :]
    return space[max(space.rfind("\n") - ("\r\n" in space), 0) :]


def postprocess(item: Item, finish: Callable[[str], str], original: str) -> Item:
    """Pass a unit's output through `finish`. If no text changes, the result is `original`."""
    if isinstance(item, str):
        return original
    return TranslationUnit(
        item.texts, lambda new: original if new == item.texts else finish(item.write(new))
    )
