"""Markup inside a text, as a document's reader hands it to a model's replica and gets it back.

A tag is its kind, a number, what it looks like to the model, and an end. Kinds and the end are
Unicode's noncharacters, which are set aside for such use.
"""

import re
from enum import StrEnum


class Kind(StrEnum):
    OPEN = "\ufdd0"
    """Begins a stretch of words, such as a link. Stretches nest."""
    CLOSE = "\ufdd1"
    VOID = "\ufdd2"
    """Stands beside a word, and is no part of the grammar: an image, an emoji."""
    ATOM = "\ufdd3"
    """Stands for a word, and comes back as it is: code, a placeholder."""
    WALL = "\ufdd4"
    """No sentence runs over it. Its likeness, if any, is what the counts after it stand for."""
    SOFT = "\ufdd5"
    """A line's end that a sentence runs over. The translation gets it at about the same place."""
    SPACE = "\ufdd6"
    """White space that is kept between sentences, and is one space inside one."""


END = "\ufdef"
RESERVED = "\ufdd0-\ufdef"
"""For a character class."""
TAG = re.compile(f"([\ufdd0-\ufdd6])([0-9]+):([^{RESERVED}]*){END}")


def tag(kind: Kind, number: int, likeness: str = "") -> str:
    return f"{kind}{number}:{likeness}{END}"


def untagged(text: str) -> str:
    """Only the words, for counting and detecting."""
    return TAG.sub(lambda found: "" if found[1] in (Kind.OPEN, Kind.CLOSE) else " ", text)
