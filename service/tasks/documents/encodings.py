"""The encoding that a document is read in, and the one that its translation is written in."""

import codecs
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from attendant.core.text import assumed, decode, legacy_declared, legacy_of
from attendant.core.warnings import ResultWarning

_DECLARATIONS = {
    "html": r"<!--.*?(?:-->|\Z)"
    r"|<(?:meta\s[^>]{0,200}charset|\?xml\s[^>]{0,50}encoding)\s*=\W{0,3}([\w-]{1,40})",
    "po": r'"Content-Type:[^"]{0,50}charset=([\w-]{1,40})',
}
_FLAGS = re.IGNORECASE | re.DOTALL | re.ASCII
HEAD = 65536


@dataclass(frozen=True)
class Source:
    text: str
    kind: str
    written_in: str
    warnings: Sequence[ResultWarning]

    def pack(self, translation: str) -> bytes:
        """A page is made to declare the encoding that it is in. A po file's reader does that."""
        if self.kind == "html":
            head = re.sub(_DECLARATIONS["html"], self._declared, translation[:HEAD], flags=_FLAGS)
            translation = head + translation[HEAD:]
        return translation.encode(self.written_in, "xmlcharrefreplace")

    def _declared(self, found: re.Match[str]) -> str:
        name = self.written_in.removesuffix("-sig")
        if found[1] is None or _codec(found[1]) == name:
            return found[0]
        return found[0].removesuffix(found[1]) + re.sub(r"-([bl]e)$", r"\1", name)


def read_source(data: bytes, kind: str, given: str | None, language: str | None) -> Source:
    """Unicode stays as it is. An older encoding cannot hold every target, and becomes UTF-8.

    HTML can spell any character, and keeps the encoding that it declares, if it is in that.
    """
    pattern = _DECLARATIONS.get(kind)
    labels = re.findall(pattern.encode(), data[:HEAD], _FLAGS) if pattern else []
    label = next(filter(None, labels), b"")
    declared = legacy_declared(label)
    decoded = decode(data, given, declared or legacy_of(language))
    text, encoding = decoded.text, decoded.encoding
    written_in = encoding if encoding.startswith("utf-") and kind != "po" else "utf-8"
    if kind == "html" and declared and _is_in(data, text, label.decode()):
        written_in = _codec(label.decode()) or written_in
    is_known = given or declared or not decoded.is_legacy
    return Source(text, kind, written_in, [] if is_known else [assumed("the file", encoding, text)])


def _codec(label: str) -> str | None:
    with suppress(LookupError):
        return codecs.lookup(label).name
    return None


def _is_in(data: bytes, text: str, label: str) -> bool:
    with suppress(LookupError, UnicodeError):
        return text.encode(label) == data
    return False
