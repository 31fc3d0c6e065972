"""The access key of a label, as in `&Open` or `E_xit`."""

import re

from attendant.service.tasks.translation.placeholders import PROTECTED

SHORT = 60
"""Only a label has an access key."""

_ACCESS_KEY = re.compile(
    r"(?<!\S)(?P<sign>[&_])(?=[^\W\d_]++(?![\w;]))"
    r"|(?<!\S)[A-Z][a-z]{0,20}(?P<inner>[&_])(?=[a-z]++(?![\w;]))"
)
_SYNTAX = re.compile(r"\\u\w{4}|\\\w|\{[^{}]*\{|\}[^{}]*\{")
"""Escapes and selectors, whose letters are no words'."""


def access_key(text: str, signs: str) -> int | None:
    """Where its sign is."""
    found = _ACCESS_KEY.search(text) if len(text) <= SHORT else None
    if not found or found[0][-1] not in signs or text.count(found[0][-1]) > 1 or "<" in text:
        return None
    return found.end() - 1


def with_access_key(text: str, sign: str, letter: str) -> str:
    """Before the same letter if there is one, else before the first."""
    free = PROTECTED.sub(lambda found: " " * len(found[0]), text)
    free = _SYNTAX.sub(lambda found: " " * len(found[0]), free)
    found = re.search(re.escape(letter), free, re.I) or re.search(r"[^\W\d_]", free)
    return text[: found.start()] + sign + text[found.start() :] if found else text
