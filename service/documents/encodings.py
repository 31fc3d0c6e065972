"""From a file's bytes to text, and back."""

import codecs
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from attendant.models.notices import Notice
from attendant.service.documents.document import DamagedError, line_at

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_WINDOWS = {
    "cp1250": "bs cs hr hu pl ro sk sl sq",
    "cp1251": "be bg mk ru sr uk",
    "cp1253": "el",
    "cp1254": "tr",
    "cp1255": "he",
    "cp1256": "ar fa ur",
    "cp1257": "et lt lv",
    "cp874": "th",
    "cp932": "ja",
    "cp949": "ko",
    "cp950": "zh-Hant",
    "gb18030": "zh",
}
WESTERN = "cp1252"
_DECLARED = {
    "html": re.compile(
        rb"<(?:meta\s[^>]{0,200}charset|\?xml\s[^>]{0,50}encoding)\s*=\W{0,3}([\w-]+)", re.I
    ),
    "po": re.compile(rb'"Content-Type:[^"]{0,50}charset=([\w-]+)', re.I),
}
HEAD_BYTES = 65536


@dataclass(frozen=True)
class Decoded:
    text: str
    encoding: str = "utf-8"
    """What the translation is written in."""
    mark: bytes = b""
    notices: Sequence[Notice] = ()

    def encode(self, text: str) -> bytes:
        return self.mark + text.encode(self.encoding, "xmlcharrefreplace")


def decode(data: bytes, kind: str, given: str | None, language: str | None) -> Decoded:
    """Unicode stays as it is. An older encoding cannot hold every target, and becomes UTF-8.

    HTML can spell any character, and keeps the encoding that it declares. A po file's header
    is made to say UTF-8.
    """
    mark = next((mark for mark in _MARKS if data.startswith(mark)), b"")
    unicode = _MARKS.get(mark) or json.detect_encoding(data)
    if mark or unicode != "utf-8":
        text = _text(data[len(mark) :], unicode)
        return Decoded(text) if kind == "po" else Decoded(text, unicode, mark)
    declared = _declared(data, kind)
    written = declared if declared and kind == "html" else "utf-8"
    if given:
        return Decoded(_text(data, given), written)
    with suppress(UnicodeDecodeError):
        return Decoded(_checked(data.decode()), written if data.isascii() else "utf-8")
    if declared and declared != "utf-8":
        return Decoded(_text(data, declared), written)
    _refuse_broken_utf8(data)
    guess = next((name for name, codes in _WINDOWS.items() if language in codes.split()), WESTERN)
    notice = f"the file is not in UTF-8, and was read as {guess}; set encoding if it is in another"
    return Decoded(_text(data, guess), notices=[Notice("assumed_encoding", notice)])


def _declared(data: bytes, kind: str) -> str | None:
    if kind not in _DECLARED or not (found := _DECLARED[kind].search(data, 0, HEAD_BYTES)):
        return None
    with suppress(LookupError, ValueError):
        name = codecs.lookup(found[1].decode()).name
        if "<a>\\+".encode(name) == b"<a>\\+" and name not in ("idna", "raw-unicode-escape"):
            # Browsers read these as Windows does.
            return WESTERN if name in ("ascii", "iso8859-1") else name
    return None


def _refuse_broken_utf8(data: bytes) -> None:
    """Read in another encoding, every accent of such a file would be garbled."""
    text = data.decode(errors="replace")
    wide = len(text) - len(text.encode("ascii", "ignore"))
    if wide > 3 * text.count("\ufffd"):
        _text(data, "utf-8")


def _text(data: bytes, encoding: str) -> str:
    try:
        return _checked(data.decode(encoding))
    except UnicodeDecodeError as error:
        before = data[: error.start].decode(encoding if "utf" in encoding else "latin-1", "replace")
        raise DamagedError(
            line_at(before, len(before)), f"it is not {encoding}; set encoding"
        ) from None
    except UnicodeError:
        raise DamagedError("line 1", f"it is not {encoding}; set encoding") from None


def _checked(text: str) -> str:
    if found := re.search("[\0\ud800-\udfff]", text):
        raise DamagedError(line_at(text, found.start()), f"{found[0]!a} is no text")
    return text
