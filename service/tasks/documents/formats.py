"""The formats of documents, and which of them a file is in."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from attendant.core.errors import InvalidRequestError, TooLargeError, quote
from attendant.core.text import NotTextError
from attendant.core.warnings import ResultWarning
from attendant.service.config.schema import Limits
from attendant.service.tasks.documents.document import Document, MalformedDocumentError
from attendant.service.tasks.documents.docx import read_docx
from attendant.service.tasks.documents.encodings import read_source
from attendant.service.tasks.documents.html import read_html
from attendant.service.tasks.documents.locales import read_locale
from attendant.service.tasks.documents.markdown import read_markdown, read_mdx
from attendant.service.tasks.documents.plain import read_plain
from attendant.service.tasks.documents.po import read_po
from attendant.service.tasks.documents.subtitles import read_srt, read_vtt

MARKUP_BYTES = 8
"""A file may have this many bytes for each character of the limit, as most may be markup."""
MARKUP_SIGNS = 0.25
"""For each character of the limit. Reading takes up to 1 KB of memory for each."""
XML_BYTES = 32
"""For each character of the limit, in the XML of a docx."""

Reader = Callable[[str, str], Document]
"""Takes the text and the target language."""


@dataclass(frozen=True)
class Format:
    name: str
    suffixes: tuple[str, ...]
    media_type: str
    read: Reader | None
    """None if it is not text."""
    signs: str = "\n"
    """Each of these may begin a piece of markup. One that is listed twice costs twice as much."""


WORD = "application/vnd.openxmlformats-officedocument.wordprocessingml.document"
FORMATS = {
    each.name: each
    for each in (
        Format("text", (".txt", ".text", ".lrc"), "text/plain", read_plain),
        Format("markdown", (".md", ".markdown"), "text/markdown", read_markdown, "\n\n||[[*_`<"),
        Format("mdx", (".mdx",), "text/mdx", read_mdx, "\n\n||[[*_`<{"),
        Format("html", (".html", ".htm", ".xhtml"), "text/html", read_html, "<&"),
        Format("srt", (".srt",), "application/x-subrip", read_srt, "\n<"),
        Format("vtt", (".vtt",), "text/vtt", read_vtt, "\n<&"),
        Format("po", (".po", ".pot"), "text/x-gettext-translation", read_po),
        Format("json", (".json", ".jsonc", ".arb"), "application/json", read_locale, ",<"),
        Format("docx", (".docx",), WORD, None),
    )
}
SUFFIXES = [suffix for each in FORMATS.values() for suffix in each.suffixes]


@dataclass(frozen=True)
class File:
    name: str
    data: bytes
    format: Format
    encoding: str | None = None


def format_of(name: str, given: str | None = None) -> Format:
    suffix = PurePosixPath(name.strip().lower()).suffix
    found = (
        FORMATS[given]
        if given
        else next((f for f in FORMATS.values() if suffix in f.suffixes), None)
    )
    if found is None:
        raise InvalidRequestError(
            f"{quote(name)} should end in one of {' '.join(SUFFIXES)}; or set format",
            param="file",
            code="unsupported_format",
        )
    return found


def read_file(file: File, source: str | None, target: str, limits: Limits) -> Document:
    with naming(quote(file.name), "file"):
        if file.format.read is None:
            xml_bytes = XML_BYTES * limits.characters
            document = read_docx(file.data, target, limits.document_bytes, xml_bytes)
        else:
            _check_size(file, MARKUP_BYTES * limits.characters)
            decoded = read_source(file.data, file.format.name, file.encoding, source)
            check_markup(file.format, [decoded.text], limits, "file")
            document = file.format.read(decoded.text, target)
            document = Document(
                document.items, [*decoded.warnings, *document.warnings], decoded.pack
            )
    if document.texts:
        return document
    warning = ResultWarning(
        "nothing_to_translate", "the file has no words that are to be translated"
    )
    return replace(document, warnings=[*document.warnings, warning])


def check_markup(kind: Format, texts: Sequence[str], limits: Limits, param: str) -> None:
    most = int(MARKUP_SIGNS * limits.characters)
    if (count := sum(text.count(sign) for text in texts for sign in kind.signs)) > most:
        raise TooLargeError(
            f"the {param}'s lines and markup count {count:,}, and limits.characters allows "
            f"{most:,}; send it in parts",
            param=param,
            code="too_much_markup",
        )


@contextmanager
def naming(name: str, param: str) -> Iterator[None]:
    try:
        yield
    except (MalformedDocumentError, NotTextError) as error:
        raise InvalidRequestError(f"{name}, {error}", param=param, code=error.code) from None


def _check_size(file: File, most: int) -> None:
    if len(file.data) > most:
        raise TooLargeError(
            f"{quote(file.name)} has {len(file.data):,} bytes, and limits.characters allows "
            f"{most:,}; send it in parts",
            param="file",
            code="file_too_large",
        )
