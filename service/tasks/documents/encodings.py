"""Choose the encoding in which a document is read, and that in which its translation is saved."""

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
HEAD_BYTES = 65536
"""How far into a file its declaration of an encoding is looked for."""


@dataclass(frozen=True)
class DecodedFile:
    text: str
    format_name: str
    output_encoding: str
    warnings: Sequence[ResultWarning]

    def pack(self, translation: str) -> bytes:
        """Encode the translation, and correct the charset that an HTML page declares."""
        if self.format_name == "html":
            head = re.sub(
                _DECLARATIONS["html"], self._declared, translation[:HEAD_BYTES], flags=_FLAGS
            )
            translation = head + translation[HEAD_BYTES:]
        return translation.encode(self.output_encoding, "xmlcharrefreplace")

    def _declared(self, found: re.Match[str]) -> str:
        name = self.output_encoding.removesuffix("-sig")
        if found[1] is None or _codec(found[1]) == name:
            return found[0]
        return found[0].removesuffix(found[1]) + re.sub(r"-([bl]e)$", r"\1", name)


def decode_file(
    data: bytes, format_name: str, given: str | None, language: str | None
) -> DecodedFile:
    """Decode a file, and choose the encoding of its translation.

    Unicode keeps its encoding. A legacy encoding may lack the target's letters, so it becomes
    UTF-8. The exception is HTML in the encoding that it declares, as references can spell any
    character.
    """
    pattern = _DECLARATIONS.get(format_name)
    labels = re.findall(pattern.encode(), data[:HEAD_BYTES], _FLAGS) if pattern else []
    label = next(filter(None, labels), b"")
    declared = legacy_declared(label)
    decoded = decode(data, given, declared or legacy_of(language))
    text, encoding = decoded.text, decoded.encoding
    output_encoding = encoding if encoding.startswith("utf-") and format_name != "po" else "utf-8"
    if format_name == "html" and declared:
        with suppress(LookupError, UnicodeError):
            if text.encode(label.decode()) == data:
                output_encoding = codecs.lookup(label.decode()).name
    is_known = given or declared or not decoded.is_legacy
    warnings = [] if is_known else [assumed("the file", encoding, text)]
    return DecodedFile(text, format_name, output_encoding, warnings)


def _codec(label: str) -> str | None:
    with suppress(LookupError):
        return codecs.lookup(label).name
    return None
