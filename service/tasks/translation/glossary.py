"""Find a glossary's terms in a text."""

from collections.abc import Callable, Iterator, Mapping

import regex

from attendant.service.tasks.translation.marks import Found, Mark, Marked
from attendant.service.tasks.translation.segments import UNSPACED
from attendant.service.tasks.translation.tags import Kind

_UNSEEN = f"{Kind.OPEN}{Kind.CLOSE}{Kind.VOID}{Kind.SOFT}{Kind.SPACE}"
_SEEN = str.maketrans(f"{Kind.SOFT}{Kind.SPACE}", "  ", f"{Kind.OPEN}{Kind.CLOSE}{Kind.VOID}")
_UNIT = regex.compile(rf"[\w--[{UNSPACED}]]++|[^\s{_UNSEEN}]|[\t\n\r]", regex.V1)


class Glossary:
    """The longest term wins. One in lower case matches in any case, and another as it is spelt."""

    def __init__(self, terms: Mapping[str, str]) -> None:
        self._terms = {tuple(_UNIT.findall(_plain(term))): wanted for term, wanted in terms.items()}
        sizes: dict[str, set[int]] = {}
        for units in filter(None, self._terms):
            sizes.setdefault(units[0].lower(), set()).add(len(units))
        self._sizes = {first: sorted(each, reverse=True) for first, each in sizes.items()}

    def find(self, marked: Marked, reads: Callable[[str], bool]) -> Iterator[Found]:
        """Markup inside a term goes around it, or after it."""
        if not self._sizes:
            return
        spans = [unit.span() for unit in _UNIT.finditer(marked.text)]
        units = [_plain(marked.text[start:stop]) or "\n" for start, stop in spans]
        index = 0
        while index < len(units):
            size, wanted = self._longest(units, index)
            if wanted is not None:
                span = (spans[index][0], spans[index + size - 1][1])
                own = " ".join(marked.text[slice(*span)].translate(_SEEN).split())
                likeness, original = (_if_legible(words, reads) for words in (wanted, own))
                term = Mark(
                    Kind.ATOM, wanted, likeness, is_term=True, original=likeness and original
                )
                yield span, marked[span].around(term)
            index += size

    def _longest(self, units: list[str], index: int) -> tuple[int, str | None]:
        for size in self._sizes.get(units[index].lower(), ()):
            spelt = tuple(units[index : index + size])
            for key in (spelt, tuple(map(str.lower, spelt))):
                if key in self._terms:
                    return len(key), self._terms[key]
        return 1, None


def _if_legible(words: str, reads: Callable[[str], bool]) -> str:
    return words if words.isprintable() and all(map(reads, words.replace(" ", ""))) else ""


def _plain(text: str) -> str:
    return " ".join(text.split()).replace("’", "'")
