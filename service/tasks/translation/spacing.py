"""Give a translation its source's non-breaking spaces, which a tokenizer reads as plain ones."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

NON_BREAKING = "\xa0\u2007\u202f"

_HAS_NON_BREAKING = re.compile(f"[{NON_BREAKING}]")
_WORD = re.compile(r"\d++(?:[.,:]\d++)*+|[^\W\d]++|\S")


class _Space(NamedTuple):
    """A single space, with the word or sign on each side of it."""

    offset: int
    left: str
    right: str
    position: float
    """From 0 for a text's first space to 1 for its last."""


def keep_spaces(source: str, translated: str) -> str:
    """The translation with some plain spaces swapped for non-breaking ones, at the same length.

    A space is known by the words beside it: `10 miles` by its number in `10 Meilen`, and
    `Mr. Smith` by the name. Between two words that were both translated, it goes by position.
    """
    if not _HAS_NON_BREAKING.search(source):
        return translated
    wanted = [space for space in _spaces(source) if source[space.offset] in NON_BREAKING]
    free, characters = list(_spaces(translated)), list(translated)
    for is_match in (_both_sides, _one_side, _between_words):
        for space in list(wanted):
            if matches := [each for each in free if is_match(space, each)]:
                _, nearest = min((abs(each.position - space.position), each) for each in matches)
                characters[nearest.offset] = source[space.offset]
                wanted.remove(space)
                free.remove(nearest)
    return "".join(characters)


def _spaces(text: str) -> Iterator[_Space]:
    words = list(_WORD.finditer(text))
    pairs = [
        (left, right)
        for left, right in pairwise(words)
        if text[left.end() : right.start()] in tuple(f" {NON_BREAKING}")
    ]
    for index, (left, right) in enumerate(pairs):
        position = index / max(len(pairs) - 1, 1)
        yield _Space(left.end(), _spelling(left[0]), _spelling(right[0]), position)


def _spelling(word: str) -> str:
    """1,000.5 is 1.000,5."""
    return "".join(filter(str.isdigit, word)) or word.casefold()


def _both_sides(space: _Space, other: _Space) -> bool:
    """In either order, since `€ 5` may become `5 €`."""
    return {space.left, space.right} == {other.left, other.right}


def _one_side(space: _Space, other: _Space) -> bool:
    """A space before punctuation is a rule of the language, and stays only with that sign."""
    if not space.right.isalnum():
        return space.right == other.right
    is_left = space.left == other.left and space.left.isalnum()
    return is_left or space.right == other.right


def _between_words(space: _Space, other: _Space) -> bool:
    return all(word.isalpha() for word in (space.left, space.right, other.left, other.right))
