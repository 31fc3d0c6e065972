"""Language codes as people write them, and which served pair they mean."""

import re
from collections.abc import Collection
from itertools import islice
from typing import NamedTuple

from babel import Locale

from attendant.export.languages import canonical, usual_script

LISTED = 30

_TAG = re.compile(r"[a-z]{2,3}(?:[-_][a-z0-9]{1,8}){0,6}")
_CODE = r"([a-z]{2,3}(?:[-_][a-z]{4})?)"
_PAIR = re.compile(f"{_CODE}[-_]{_CODE}")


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


def code_of(tag: str) -> str:
    """The language, with its script where that is not the usual one: "zh-Hant" for "zh-TW"."""
    language, subtags = language_of(tag), re.split("[-_]", tag.strip())[1:]
    if not subtags:
        return language
    known, first = canonical(language), subtags[0]
    is_script = len(first) == 4 and first.isalpha()
    script = first.title() if is_script else usual_script(known, first.upper())
    return language if script in ("", usual_script(known)) else f"{language}-{script}"


def among(code: str, served: Collection[str]) -> str:
    """The served code that is meant, or else the same."""
    language, dash, script = code.partition("-")
    if code in served:
        return code
    choices = (canonical(language) + dash + script, language, canonical(language))
    return next((choice for choice in choices if choice in served), code)


def name_of(code: str) -> str:
    """In English."""
    english, (language, _, script) = Locale("en"), code.partition("-")
    name = english.languages.get(language, language)
    return f"{name} ({english.scripts.get(script, script)})" if script else name


def parse_pair(text: str) -> Pair:
    match = _PAIR.fullmatch(text.strip().lower())
    if match is None:
        raise ValueError(f"{text!r} should be a language pair such as en-de")
    sides = (side.replace("_", "-").partition("-") for side in match.groups())
    return Pair(*(language + dash + script.title() for language, dash, script in sides))


def listing(pairs: Collection[Pair]) -> str:
    more = f" and {len(pairs) - LISTED:,} more" if len(pairs) > LISTED else ""
    return ", ".join(map(str, islice(pairs, LISTED))) + more
