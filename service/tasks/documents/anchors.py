"""Keep a page's links to its own headings, whose anchors a renderer makes from their words."""

import re
from collections import Counter
from html import escape
from urllib.parse import unquote

from attendant.service.tasks.documents.document import Item, finished

_LINK = re.compile(r"""(?:\]\(<?|\]:[ \t]*+|href=["'])#([^\s()<>"']{1,200})""")
_NOT_WORDS = re.compile(r"\]\([^()]*+\)|<[^<>]*+>|[\W_]")


class Anchors:
    def __init__(self, markdown: str) -> None:
        self._linked = {_key(name): name for name in map(unquote, _LINK.findall(markdown))}
        self._seen: Counter[str] = Counter()

    def kept(self, heading: Item, source: str) -> Item:
        """Takes every heading in order, since renderers number those that repeat."""
        key = _key(source)
        name = self._linked.get(f"{key}{self._seen[key] or ''}")
        self._seen[key] += 1
        if name is None:
            return heading
        anchor = f'<a id="{escape(name)}"></a>'
        return finished(heading, lambda new: new if _key(new) == key else new + anchor, source)


def _key(text: str) -> str:
    """Renderers differ in their hyphens and signs, and agree on the letters and digits."""
    return _NOT_WORDS.sub("", text).lower()
