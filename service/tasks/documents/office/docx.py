"""Word's docx: a zip in which the parts with text are rewritten, and the others copied."""

import html
import re
import zlib
from collections.abc import Iterator
from functools import partial
from io import BytesIO
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from attendant.core.errors import TooLargeError, first_line, shorten
from attendant.core.text import NotTextError, decode
from attendant.core.warnings import ResultWarning
from attendant.service.tasks.documents.document import (
    Document,
    MalformedDocumentError,
    Replacement,
    splice,
)
from attendant.service.tasks.documents.office.paragraphs import XML_ESCAPES, read_part
from attendant.service.tasks.documents.unit_builder import UnitBuilder
from attendant.service.tasks.documents.untranslated import not_translated

TAG_BYTES = 20
"""Each XML tag counts as at least this many bytes, since many short tags take more memory."""
_PARTS = re.compile(r"word/(?:document|header|footer|footnotes|endnotes|comments)\d*\.xml")
_DRAWINGS = re.compile(
    r"word/(?:charts/chart(?:Ex)?|diagrams/(?:data|drawing)|drawings/drawing)\d*\.xml"
)
"""Charts, SmartArt, and the text boxes on charts."""
_PROPERTIES = "docProps/core.xml"
_TITLE = re.compile(r"(<dc:(?:title|subject)>)([^<]++)(?=</)")
"""The document's title and subject, from which Word fills the fields of a cover page."""
_LABEL = re.compile(rb"<(?:\w+:)?(?:v|pt idx=\"\d++\")>([^<]++)<")
_NUMBERING = re.compile(rb'<w:lvlText w:val="([^"<]*+)"')
_EMBEDDED = re.compile(r"word/(?:embeddings/.+|[^/]+\.(?:mht|html?|rtf|docx|txt))", re.I)
_WORD = re.compile(r"[^\W\d_]{3}")
_STYLES = "word/styles.xml"
_LANGUAGE = re.compile(rb'(<w:lang\b[^>]{0,100}? w:val=")[\w-]*')
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"
_PART_SEPARATOR = "\0"
"""Divides the parts in the rendered text. XML cannot contain it."""
_ZIP_ERRORS = (BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError)


def read_docx(data: bytes, target: str, max_bytes: int, max_xml: int) -> Document:
    members = _unzip(data, max_bytes, max_xml)
    names = list(filter(_PARTS.fullmatch, members))
    if not any(name.startswith("word/document") for name in names):
        fault = "it is missing, so this is no Word document"
        raise MalformedDocumentError("word/document.xml", fault)
    if not _fits(members, names, max_xml):
        raise TooLargeError(
            f"its XML has more tags than the {max_xml // TAG_BYTES:,} of limits.characters",
            param="file",
            code="too_much_markup",
        )
    parts = {name: read_part(_decode_xml(members[name], name), name) for name in names}
    warnings = list(_untranslated_parts(members))
    others = [name for name in members if _DRAWINGS.fullmatch(name) or name == _PROPERTIES]
    if others and not _fits(members, names + others, max_xml):
        warnings.append(
            not_translated("parts that are too large for limits.characters", ", ".join(others))
        )
        others = []
    for name in others:
        try:
            parts[name] = _other_part(_decode_xml(members[name], name), name)
        except MalformedDocumentError:
            warnings.append(not_translated("a damaged part", name))
    items = [item for part in parts.values() for item in (*part.items, _PART_SEPARATOR)]
    warnings += (warning for part in parts.values() for warning in part.warnings)
    return Document(items, warnings, partial(_zip, members, list(parts), target))


def _fits(members: dict[str, bytes], names: list[str], max_xml: int) -> bool:
    size = sum(len(members[name]) for name in names)
    tags = sum(members[name].count(b"<") for name in names)
    return size <= max_xml and tags <= max_xml // TAG_BYTES


def _other_part(xml: str, name: str) -> Document:
    if name != _PROPERTIES:
        return read_part(xml, name, is_drawing=True)
    titles: list[Replacement] = []
    for found in _TITLE.finditer(xml):
        builder = UnitBuilder(XML_ESCAPES)
        builder.add_escaped_text(found[2])
        titles.append((*found.span(2), builder.build()))
    return Document(splice(xml, titles))


def _untranslated_parts(members: dict[str, bytes]) -> Iterator[ResultWarning]:
    """Warn of chart data, list numbering and embedded files, whose text is not translated.

    A chart's labels are copies of a workbook's cells, and Word would overwrite their translations.
    """
    charts = [name for name in members if name.startswith("word/charts/chart")]
    sources = [("a chart's data", _LABEL, name) for name in charts]
    for what, pattern, name in [*sources, ("a list's numbering", _NUMBERING, "word/numbering.xml")]:
        found = dict.fromkeys(pattern.findall(members.get(name, b"")))
        labels = (html.unescape(each.decode(errors="replace")) for each in found)
        if words := ", ".join(filter(_WORD.search, labels)):
            yield not_translated(what, words)
    links = b"".join(
        data for name, data in members.items() if name.startswith("word/charts/_rels/")
    )
    of_charts = {f"word/{path.decode()}" for path in re.findall(rb"embeddings/[\w.-]++", links)}
    for name in filter(_EMBEDDED.fullmatch, members):
        if name not in of_charts:
            yield not_translated("an embedded file", name)


def _unzip(data: bytes, max_bytes: int, max_xml: int) -> dict[str, bytes]:
    if data.startswith(_OLE_SIGNATURE):
        fault = "it is a .doc, or has a password; save it as a plain .docx"
        raise MalformedDocumentError("byte 0", fault)
    place, members = "the zip's directory", {}
    try:
        with ZipFile(BytesIO(data)) as archive:
            _check_sizes(archive.infolist(), max_bytes, max_xml)
            for member in archive.infolist():
                place = shorten(member.filename)
                if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
                    fault = "it is compressed in a way that Word does not read"
                    raise MalformedDocumentError(place, fault)
                with archive.open(member) as stream:
                    members[member.filename] = stream.read(member.file_size + 1)
    except _ZIP_ERRORS as error:
        raise MalformedDocumentError(place, shorten(first_line(error))) from None
    return members


def _check_sizes(members: list[ZipInfo], max_bytes: int, max_xml: int) -> None:
    xml = sum(member.file_size for member in members if _PARTS.fullmatch(member.filename))
    whole = sum(member.file_size for member in members)
    for what, size, allowed, limit in (
        ("the file", whole, max_bytes, "document_bytes"),
        ("its XML", xml, max_xml, "characters"),
    ):
        if size > allowed:
            raise TooLargeError(
                f"unpacked, {what} has {size:,} bytes, and limits.{limit} allows {allowed:,}",
                param="file",
                code="file_too_large",
            )


def _decode_xml(data: bytes, name: str) -> str:
    try:
        xml = decode(data, legacy=()).text
    except NotTextError as error:
        raise MalformedDocumentError(f"{name}, {error.place}", "it is not in Unicode") from None
    return re.sub(r"\A(<\?xml[^>]*encoding=.)[\w-]+", r"\1UTF-8", xml)


def _zip(members: dict[str, bytes], names: list[str], target: str, written: str) -> bytes:
    """Build the translated docx. Its proofing language is set, or Word would flag every word."""
    changed = dict(zip(names, map(str.encode, written.split(_PART_SEPARATOR)), strict=False))
    if _STYLES in members:
        changed[_STYLES] = _LANGUAGE.sub(rb"\g<1>" + target.encode(), members[_STYLES])
    with ZipFile(packed := BytesIO(), "w") as archive:
        for name, data in (members | changed).items():
            is_packed = name.lower().endswith((".png", ".jpg", ".jpeg", ".gif"))
            archive.writestr(ZipInfo(name), data, ZIP_STORED if is_packed else ZIP_DEFLATED)
    return packed.getvalue()
