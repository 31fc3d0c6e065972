"""The table of document formats, and reading a file in one: its size limits and its encoding."""

import codecs
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from attendant.core.errors import InvalidRequestError, TooLargeError, quote
from attendant.core.text import NotTextError, assumed, decode, legacy_declared, legacy_of
from attendant.core.warnings import ResultWarning
from attendant.service.config.schema import Limits
from attendant.service.tasks.documents.document import Document, MalformedDocumentError
from attendant.service.tasks.documents.markup.html import read_html
from attendant.service.tasks.documents.markup.markdown import read_markdown, read_mdx
from attendant.service.tasks.documents.messages.android import read_android
from attendant.service.tasks.documents.messages.apple import read_catalog, read_strings
from attendant.service.tasks.documents.messages.escapes import ascii_escaped
from attendant.service.tasks.documents.messages.locales import read_json
from attendant.service.tasks.documents.messages.po import read_po
from attendant.service.tasks.documents.messages.properties import read_properties
from attendant.service.tasks.documents.messages.rails import read_yaml
from attendant.service.tasks.documents.messages.xliff import read_xliff
from attendant.service.tasks.documents.office.docx import read_docx
from attendant.service.tasks.documents.plain import read_plain
from attendant.service.tasks.documents.subtitles import read_srt, read_vtt

_XML_FORMATS = ("xliff", "android", "tmx")
_DECLARATIONS = {
    "html": r"<!--.*?(?:-->|\Z)"
    r"|<(?:meta\s[^>]{0,200}charset|\?xml\s[^>]{0,50}encoding)\s*=\W{0,3}([\w-]{1,40})",
    "po": r'"Content-Type:[^"]{0,50}charset=([\w-]{1,40})',
    **dict.fromkeys(_XML_FORMATS, r"\A<\?xml\s[^>]{0,50}encoding\s*=\W{0,3}([\w-]{1,40})"),
}
_FLAGS = re.IGNORECASE | re.DOTALL | re.ASCII
NAME_CHARACTERS = 150
HEAD_BYTES = 65536
"""How far into a file its declaration of an encoding is looked for."""
MARKUP_BYTES = 8
"""Bytes of a file for each character of `limits.characters`, since limit may be markup."""
MARKUP_SIGNS = 0.25
"""Signs of markup for each character of that limit. Each takes up to 1 KB of memory to read."""
XML_BYTES = 32
"""Bytes of a docx's unzipped XML for each character of that limit."""

Reader = Callable[[str, str], Document]
"""Parses a file's text. The second argument is the target language."""


@dataclass(frozen=True)
class DocumentFormat:
    name: str
    suffixes: tuple[str, ...]
    media_type: str
    read: Reader | None
    """None for docx, which is a zip and no text."""
    signs: str = "\n"
    """Characters that may begin markup, for `check_markup`. One listed twice counts double."""


WORD = "application/vnd.openxmlformats-officedocument.wordprocessingml.document"
FORMATS = {
    each.name: each
    for each in (
        DocumentFormat("text", (".txt", ".text", ".lrc"), "text/plain", read_plain),
        DocumentFormat(
            "markdown", (".md", ".markdown"), "text/markdown", read_markdown, "\n\n||[[*_`<"
        ),
        DocumentFormat("mdx", (".mdx",), "text/mdx", read_mdx, "\n\n||[[*_`<{"),
        DocumentFormat("html", (".html", ".htm", ".xhtml"), "text/html", read_html, "<&"),
        DocumentFormat("srt", (".srt",), "application/x-subrip", read_srt, "\n<"),
        DocumentFormat("vtt", (".vtt",), "text/vtt", read_vtt, "\n<&"),
        DocumentFormat("po", (".po", ".pot"), "text/x-gettext-translation", read_po),
        DocumentFormat("json", (".json", ".jsonc", ".arb"), "application/json", read_json, ",<"),
        DocumentFormat("xliff", (".xlf", ".xliff"), "application/xliff+xml", read_xliff, "<"),
        DocumentFormat("android", (".xml",), "application/xml", read_android, "<"),
        DocumentFormat("strings", (".strings",), "text/plain", read_strings, ";"),
        DocumentFormat("xcstrings", (".xcstrings",), "application/json", read_catalog, "{"),
        DocumentFormat("properties", (".properties",), "text/x-java-properties", read_properties),
        DocumentFormat("yaml", (".yml", ".yaml"), "application/yaml", read_yaml, "\n\n,,"),
        DocumentFormat("docx", (".docx",), WORD, None),
    )
}
SUFFIXES = [suffix for each in FORMATS.values() for suffix in each.suffixes]


@dataclass(frozen=True)
class DocumentFile:
    name: str
    data: bytes
    format: DocumentFormat
    encoding: str | None = None


def format_of(name: str, given: str | None = None) -> DocumentFormat:
    """Find a file's format: the given one, or else by the suffix of its name."""
    suffix = PurePosixPath(name.strip().lower()).suffix
    by_suffix = (each for each in FORMATS.values() if suffix in each.suffixes)
    if (found := FORMATS[given] if given else next(by_suffix, None)) is None:
        raise InvalidRequestError(
            f"{quote(name)} should end in one of {' '.join(SUFFIXES)}; or set format",
            param="file",
            code="unsupported_format",
        )
    return found


def translated_name(name: str, kind: DocumentFormat, source: str, target: str) -> str:
    """Name the result: `guide.de.md` for `guide.md` or `guide.en.md`; `de.json` for `en.json`."""
    path = PurePosixPath("".join(filter(str.isprintable, name)).replace("\\", "/"))
    separator = "."
    if kind.name == "properties":  # As Java's `ResourceBundle` looks for it.
        separator, target = "_", target.replace("-", "_")
    own = re.search(rf"(?:\A|(?<=[._-])){source}(?:[-_][A-Z]{{2}})?\Z", path.stem)
    stem = (path.stem[: own.start()] if own else path.stem + separator)[-NAME_CHARACTERS:]
    is_known = path.suffix.lower() in kind.suffixes and path.suffix.lower() != ".pot"
    return f"{stem}{target}".lstrip(".") + (path.suffix if is_known else kind.suffixes[0])


def read_file(file: DocumentFile, source: str | None, target: str, limits: Limits) -> Document:
    with locating_errors(quote(file.name), "file"):
        if file.format.read is None:
            xml_bytes = XML_BYTES * limits.characters
            document = read_docx(file.data, target, limits.document_bytes, xml_bytes)
        else:
            _check_size(file, MARKUP_BYTES * limits.characters)
            decoded = decode_file(file.data, file.format.name, file.encoding, source)
            check_markup(file.format, [decoded.text], limits, "file")
            document = file.format.read(decoded.text, target)
            warnings = [*decoded.warnings, *document.warnings]
            document = replace(document, warnings=warnings, pack=decoded.pack)
    if document.texts:
        return document
    warning = ResultWarning(
        "nothing_to_translate", "the file has no words that are to be translated"
    )
    return replace(document, warnings=[*document.warnings, warning])


def check_markup(kind: DocumentFormat, texts: Sequence[str], limits: Limits, param: str) -> None:
    """Refuse texts with so many lines and tags that parsing them would take too much memory."""
    limit = int(MARKUP_SIGNS * limits.characters)
    if (count := sum(text.count(sign) for text in texts for sign in kind.signs)) > limit:
        raise TooLargeError(
            f"the {param}'s lines and markup count {count:,}, and limits.characters allows "
            f"{limit:,}; send it in parts",
            param=param,
            code="too_much_markup",
        )


@contextmanager
def locating_errors(name: str, param: str) -> Iterator[None]:
    """Put the name of the file or field before the line number in a reader's error."""
    try:
        yield
    except (MalformedDocumentError, NotTextError) as error:
        raise InvalidRequestError(f"{name}, {error}", param=param, code=error.code) from None


def _check_size(file: DocumentFile, limit: int) -> None:
    if len(file.data) > limit:
        raise TooLargeError(
            f"{quote(file.name)} has {len(file.data):,} bytes, and limits.characters allows "
            f"{limit:,}; send it in parts",
            param="file",
            code="file_too_large",
        )


@dataclass(frozen=True)
class DecodedFile:
    text: str
    format_name: str
    output_encoding: str
    warnings: Sequence[ResultWarning]

    def pack(self, translation: str) -> bytes:
        """Encode the translation, and correct the charset that HTML or XML declares."""
        if self.format_name in ("html", *_XML_FORMATS):
            pattern = _DECLARATIONS[self.format_name]
            head = re.sub(pattern, self._declared, translation[:HEAD_BYTES], flags=_FLAGS)
            translation = head + translation[HEAD_BYTES:]
        if self.output_encoding == "ascii" and self.format_name == "properties":
            translation = ascii_escaped(translation)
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
    UTF-8. The exceptions can spell any character: HTML in the encoding that it declares, and
    Java's properties, which every version of Java reads alike only if they are ASCII.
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
    if format_name == "properties" and (decoded.is_legacy or data.isascii()):
        output_encoding = "ascii"
    is_known = given or declared or not decoded.is_legacy
    warnings = [] if is_known else [assumed("the file", encoding, text)]
    return DecodedFile(text, format_name, output_encoding, warnings)


def _codec(label: str) -> str | None:
    with suppress(LookupError):
        return codecs.lookup(label).name
    return None
