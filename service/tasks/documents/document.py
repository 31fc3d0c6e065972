"""A document as a row of items: what stays as it is, and what is written from translations."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from attendant.core.errors import InvalidRequestError
from attendant.core.warnings import ResultWarning
from attendant.service.tasks.translation.tags import untagged


@dataclass(frozen=True, slots=True)
class Part:
    texts: Sequence[str]
    """With their markup as tags."""
    write: Callable[[Sequence[str]], str]
    """Takes a translation for each. Given the texts themselves, it writes the original."""


Item = str | Part


@dataclass(frozen=True)
class Document:
    items: Sequence[Item]
    warnings: Sequence[ResultWarning] = ()
    pack: Callable[[str], bytes] = field(default=str.encode)
    """Makes the file from the items, written and joined."""

    @cached_property
    def texts(self) -> list[str]:
        return [text for item in self.items for text in texts_of(item)]

    @cached_property
    def words(self) -> str:
        """Of each passage once."""
        return untagged("\n".join(dict.fromkeys(self.texts)))


class MalformedDocumentError(InvalidRequestError):
    """Its message begins with the place, and the reader's caller says in what."""

    def __init__(self, place: str, fault: str) -> None:
        super().__init__(f"{place}: {fault}", code="unreadable_file")


def texts_of(item: Item) -> Sequence[str]:
    return () if isinstance(item, str) else item.texts


def written(items: Iterable[Item], translations: Iterable[str]) -> list[str]:
    rest = iter(translations)
    return [
        item if isinstance(item, str) else item.write(list(islice(rest, len(item.texts))))
        for item in items
    ]


def joined(items: Sequence[Item]) -> Item:
    if texts := [text for item in items for text in texts_of(item)]:
        return Part(texts, lambda translations: "".join(written(items, translations)))
    return "".join(written(items, ()))


def finished(item: Item, finish: Callable[[str], str], original: str) -> Item:
    """The item with a last step, or the original wherever its translation changes nothing."""
    if isinstance(item, str):
        return original
    return Part(item.texts, lambda new: original if new == item.texts else finish(item.write(new)))
