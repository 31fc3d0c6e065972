"""A program's message, as in a po or JSON file: words, perhaps with tags and an access key."""

import html
import re

from attendant.service.documents.document import Item, finished
from attendant.service.documents.passage import Passage
from attendant.service.translation.placeholders import PROTECTED
from attendant.service.translation.tags import Kind

_MARKUP = re.compile(
    r"(?P<code><(?P<element>code|kbd|tt|pre)>[^<]{0,500}</(?P=element)>|@:[\w.]*\w"
    r"|\$[1-9]\b(?![.,]\d))|(?P<entity>&(?:amp|nbsp|quot|apos|#39);)"
    r"|(?P<wall></?(?:br|p|li|ul|ol|div|h[1-6]|hr) ?/?>| \| )"
    r"|<(?P<end>/?)(?P<name>[A-Za-z0-9][\w:-]{0,40})(?: [^<>=]{1,40}=[^<>]{1,500})?(?<!/)>"
)
_ACCESS_KEY = re.compile(
    r"(?<!\S)(?P<sign>[&_])(?=[^\W\d_]++(?![\w;]))"
    r"|(?<!\S)[A-Z][a-z]{0,20}(?P<inner>[&_])(?=[a-z]++(?![\w;]))"
)
SHORT = 60
"""Only a label has an access key."""


def message(text: str, count: int | None = None, keys: str = "&_") -> Item:
    """`count` is a number that its placeholders for counts may stand for.

    `keys` are the signs that may mark an access key.
    """
    passage, words, key = Passage(loose=Kind.ATOM), text, _access_key(text, keys)
    if key is not None:
        words = text[:key] + text[key + 1 :]
    if count is not None:
        passage.mark(Kind.WALL, "", str(count))
    done = 0
    for found in _MARKUP.finditer(words):
        passage.words(words[done : found.start()])
        done = found.end()
        if found["entity"]:
            passage.words(html.unescape(found[0]), found[0])
        elif not found["name"]:
            passage.mark(Kind.ATOM if found["code"] else Kind.WALL, found[0])
        elif found["end"]:
            passage.close(found["name"], found[0])
        else:
            passage.open(found["name"], found[0])
    passage.words(words[done:])
    if key is None:
        return passage.item()
    return finished(passage.item(), lambda new: _with_key(new, text[key], text[key + 1]), text)


def _access_key(text: str, keys: str) -> int | None:
    """Where the sign is in `&Open` or `E_xit`."""
    found = _ACCESS_KEY.search(text) if len(text) <= SHORT else None
    if not found or found[0][-1] not in keys or text.count(found[0][-1]) > 1 or "<" in text:
        return None
    return found.end() - 1


def _with_key(text: str, sign: str, letter: str) -> str:
    """Before the same letter if there is one, else before the first."""
    free = PROTECTED.sub(lambda found: " " * len(found[0]), text)
    found = re.search(re.escape(letter), free, re.I) or re.search(r"[^\W\d_]", free)
    return text[: found.start()] + sign + text[found.start() :] if found else text
