"""Language codes as people write them, and which served pair they mean."""

import re
from collections.abc import Collection
from typing import NamedTuple

_TAG = re.compile(r"[a-z]{2,3}(?:[-_][a-z0-9]{1,8}){0,6}")
_PAIR = re.compile(r"([a-z]{2,3})[-_]([a-z]{2,3})")


class Pair(NamedTuple):
    source: str
    target: str

    def __str__(self) -> str:
        return f"{self.source}-{self.target}"


def language_of(tag: str) -> str:
    """The language of a BCP 47 tag: "de" for "DE", "de-AT" and "de_DE"."""
    tag = tag.strip().lower()
    if not _TAG.fullmatch(tag):
        raise ValueError("should be a language code such as de or de-AT")
    return re.split("[-_]", tag)[0]


def parse_pair(text: str) -> Pair:
    match = _PAIR.fullmatch(text.strip().lower())
    if match is None:
        raise ValueError(f"{text!r} should be a language pair such as en-de")
    return Pair(match[1], match[2])


def listing(pairs: Collection[Pair]) -> str:
    return ", ".join(map(str, pairs))
