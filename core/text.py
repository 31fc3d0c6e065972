"""Decode the bytes of a user's file into text. chardet chooses the encoding."""

import codecs
import logging
import re
from collections.abc import Collection
from dataclasses import dataclass

import chardet
from chardet.registry import REGISTRY, lookup_encoding

from attendant.core.errors import AttendantError, quote
from attendant.core.warnings import ResultWarning

UNICODE = ("ascii", *(name for name in REGISTRY if name.startswith("utf-") and name != "utf-7"))
WESTERN = ("cp1252",)
_WORD = re.compile(r"[A-Za-z]{0,20}[^\0-\x7f][^\s,;]{0,20}")


def encoding_of(data: bytes, given: str | None = None, legacy: Collection[str] = WESTERN) -> str:
    """Return the given codec, or else detect one among Unicode's encodings and `legacy`.

    Among all encodings, chardet misreads nearly half of the short files in Windows-1252. It names
    none for bytes with many control codes, such as a coloured log, and these are read as UTF-8.
    """
    if given:
        return codecs.lookup(given).name
    found = chardet.detect(
        data,
        max_bytes=len(data) + 1,
        include_encodings=(*UNICODE, *legacy),
        no_match_encoding=next(iter(legacy), "utf-8"),
    )
    return codecs.lookup(found["encoding"] or "utf-8").name


def codec_named(name: str) -> str:
    """Validate the `encoding` option, and return the codec's canonical name."""
    try:
        "a".encode(name)
        return codecs.lookup(name).name
    except (LookupError, ValueError):
        raise ValueError("should be an encoding, such as utf-8, cp1252 or shift_jis") from None


def legacy_of(*languages: str | None) -> tuple[str, ...]:
    """Return the legacy encodings in which files in these languages are still saved."""
    codes = {language.partition("-")[0] for language in languages if language}
    usual = (info for info in REGISTRY.values() if info.era & chardet.EncodingEra.MODERN_WEB)
    return tuple(info.name for info in usual if codes & set(info.languages)) or WESTERN


def legacy_declared(label: bytes) -> tuple[str, ...]:
    """Return the legacy encoding for a charset that a file declares; none for Unicode."""
    name = lookup_encoding(label.decode("ascii"))
    if name in ("ascii", "iso8859-1"):
        return WESTERN  # As in browsers: such files are full of Windows's quotes.
    return () if name is None or name.startswith("utf-") else (name,)


def is_unicode(encoding: str) -> bool:
    return encoding in UNICODE


def assumed(name: str, encoding: str, text: str) -> ResultWarning:
    """The warning for a guessed encoding. It quotes a word, which shows if the guess is right."""
    first = re.search(r"[^\0-\x7f]", text)
    found = first and _WORD.search(text, max(first.start() - 20, 0))
    example = f", as in {quote(found[0])}" if found else ""
    return ResultWarning(
        "assumed_encoding",
        f"{name} is not in UTF-8, and was read as {encoding}{example}; "
        "set encoding if it is in another, or save it as UTF-8",
    )


class NotTextError(AttendantError):
    """Bytes that cannot be decoded, or that hold no text. The caller adds the file's name."""

    def __init__(self, before: str, fault: str) -> None:
        self.place, self.fault = line_at(before, len(before)), fault
        super().__init__(f"{self.place}: {fault}", code="unreadable_file")


@dataclass(frozen=True)
class DecodedText:
    text: str
    """Without a byte order mark."""
    encoding: str

    @property
    def is_legacy(self) -> bool:
        return not is_unicode(self.encoding) and not self.text.isascii()


def decode(data: bytes, given: str | None = None, legacy: Collection[str] = WESTERN) -> DecodedText:
    encoding = encoding_of(data, given, legacy)
    try:
        text = data.decode(encoding)
    except UnicodeError as error:
        good = data[: getattr(error, "start", 0)]
        before = good.decode(encoding if is_unicode(encoding) else "ascii", "replace")
        raise NotTextError(before, f"it is not {encoding}; set encoding") from None
    if found := re.search("[\0\ud800-\udfff]", text):
        raise NotTextError(text[: found.start()], f"{found[0]!a} is no text")
    return DecodedText(text.removeprefix("\ufeff"), encoding)


def decode_local(
    data: bytes,
    name: str,
    fault: type[AttendantError],
    given: str | None = None,
    legacy: Collection[str] = WESTERN,
) -> str:
    """Decode a file for a command, which raises `fault` and logs a guessed encoding."""
    try:
        decoded = decode(data, given, legacy)
    except NotTextError as error:
        raise fault(f"{name}, {error}") from None
    if not given and decoded.is_legacy:
        warning = assumed(name, decoded.encoding, decoded.text)
        logging.getLogger(__name__).warning("warning: %s", warning.message)
    return decoded.text


def line_at(text: str, offset: int) -> str:
    """Name the line of an offset for an error message, as "line 3"."""
    ends = sum(text.count(end, 0, offset) for end in "\r\n") - text.count("\r\n", 0, offset)
    return f"line {ends + 1}"
