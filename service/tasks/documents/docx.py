"""Word's files: a zip, of which the parts with paragraphs are rewritten and the rest copied."""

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
from attendant.service.tasks.documents.document import Document, Item, MalformedDocumentError
from attendant.service.tasks.documents.entities import add_text
from attendant.service.tasks.documents.passage import Passage
from attendant.service.tasks.documents.untranslated import left
from attendant.service.tasks.documents.word import XML_ESCAPES, read_part

TAG_BYTES = 20
"""Word's tags are longer on average. Shorter ones would take more memory for the same bytes."""
_PARTS = re.compile(r"word/(?:document|header|footer|footnotes|endnotes|comments)\d*\.xml")
_DRAWINGS = re.compile(
    r"word/(?:charts/chart(?:Ex)?|diagrams/(?:data|drawing)|drawings/drawing)\d*\.xml"
)
"""Charts, SmartArt, and the text boxes on charts."""
_PROPERTIES = "docProps/core.xml"
_TITLE = re.compile(r"(<dc:(?:title|subject)>)([^<]++)(?=</)")
"""Word fills a cover page's fields from these."""
_LABEL = re.compile(rb"<(?:\w+:)?(?:v|pt idx=\"\d++\")>([^<]++)<")
_NUMBERING = re.compile(rb'<w:lvlText w:val="([^"<]*+)"')
_EMBEDDED = re.compile(r"word/(?:embeddings/.+|[^/]+\.(?:mht|html?|rtf|docx|txt))", re.I)
_WORD = re.compile(r"[^\W\d_]{3}")
_STYLES = "word/styles.xml"
_LANGUAGE = re.compile(rb'(<w:lang\b[^>]{0,100}? w:val=")[\w-]*')
_OLD_OR_LOCKED = b"\xd0\xcf\x11\xe0"
_BETWEEN = "\0"
"""No XML holds this."""
_UNZIPPING = (BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError)


def read_docx(data: bytes, target: str, most_bytes: int, most_xml: int) -> Document:
    members = _unzipped(data, most_bytes, most_xml)
    names = list(filter(_PARTS.fullmatch, members))
    if not any(name.startswith("word/document") for name in names):
        raise MalformedDocumentError(
            "word/document.xml", "it is missing, so this is no Word document"
        )
    if not _fit(members, names, most_xml):
        raise TooLargeError(
            f"its XML has more tags than the {most_xml // TAG_BYTES:,} of limits.characters",
            param="file",
            code="too_much_markup",
        )
    parts = {name: read_part(_decoded(members[name], name), name) for name in names}
    warnings = list(_left_as_it_is(members))
    others = [name for name in members if _DRAWINGS.fullmatch(name) or name == _PROPERTIES]
    if others and not _fit(members, names + others, most_xml):
        warnings.append(left("parts that are too large for limits.characters", ", ".join(others)))
        others = []
    for name in others:
        try:
            parts[name] = _other_part(_decoded(members[name], name), name)
        except MalformedDocumentError:
            warnings.append(left("a damaged part", name))
    items = [item for part in parts.values() for item in (*part.items, _BETWEEN)]
    warnings += (warning for part in parts.values() for warning in part.warnings)
    return Document(items, warnings, partial(_zipped, members, list(parts), target))


def _fit(members: dict[str, bytes], names: list[str], most_xml: int) -> bool:
    size = sum(len(members[name]) for name in names)
    tags = sum(members[name].count(b"<") for name in names)
    return size <= most_xml and tags <= most_xml // TAG_BYTES


def _other_part(xml: str, name: str) -> Document:
    if name != _PROPERTIES:
        return read_part(xml, name, is_drawing=True)
    items: list[Item] = []
    done = 0
    for found in _TITLE.finditer(xml):
        add_text(passage := Passage(XML_ESCAPES), found[2])
        items += xml[done : found.start(2)], passage.item()
        done = found.end()
    return Document([*items, xml[done:]])


def _left_as_it_is(members: dict[str, bytes]) -> Iterator[ResultWarning]:
    """A chart's labels are copies of a workbook's cells, and Word would copy them again."""
    charts = [name for name in members if name.startswith("word/charts/chart")]
    sources = [("a chart's data", _LABEL, name) for name in charts]
    for what, pattern, name in [*sources, ("a list's numbering", _NUMBERING, "word/numbering.xml")]:
        found = dict.fromkeys(pattern.findall(members.get(name, b"")))
        labels = (html.unescape(each.decode(errors="replace")) for each in found)
        if words := ", ".join(filter(_WORD.search, labels)):
            yield left(what, words)
    links = b"".join(
        data for name, data in members.items() if name.startswith("word/charts/_rels/")
    )
    of_charts = {f"word/{path.decode()}" for path in re.findall(rb"embeddings/[\w.-]++", links)}
    for name in filter(_EMBEDDED.fullmatch, members):
        if name not in of_charts:
            yield left("an embedded file", name)


def _unzipped(data: bytes, most_bytes: int, most_xml: int) -> dict[str, bytes]:
    if data.startswith(_OLD_OR_LOCKED):
        raise MalformedDocumentError(
            "byte 0", "it is a .doc, or has a password; save it as a plain .docx"
        )
    place, members = "the zip's directory", {}
    try:
        with ZipFile(BytesIO(data)) as archive:
            _check_sizes(archive.infolist(), most_bytes, most_xml)
            for member in archive.infolist():
                place = shorten(member.filename)
                if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
                    raise MalformedDocumentError(
                        place, "it is compressed in a way that Word does not read"
                    )
                with archive.open(member) as stream:
                    members[member.filename] = stream.read(member.file_size + 1)
    except _UNZIPPING as error:
        raise MalformedDocumentError(place, shorten(first_line(error))) from None
    return members


def _check_sizes(members: list[ZipInfo], most_bytes: int, most_xml: int) -> None:
    xml = sum(member.file_size for member in members if _PARTS.fullmatch(member.filename))
    whole = sum(member.file_size for member in members)
    for what, size, most, limit in (
        ("the file", whole, most_bytes, "document_bytes"),
        ("its XML", xml, most_xml, "characters"),
    ):
        if size > most:
            raise TooLargeError(
                f"unpacked, {what} has {size:,} bytes, and limits.{limit} allows {most:,}",
                param="file",
                code="file_too_large",
            )


def _decoded(data: bytes, name: str) -> str:
    try:
        xml = decode(data, legacy=()).text
    except NotTextError as error:
        raise MalformedDocumentError(f"{name}, {error.place}", "it is not in Unicode") from None
    return re.sub(r"\A(<\?xml[^>]*encoding=.)[\w-]+", r"\1UTF-8", xml)


def _zipped(members: dict[str, bytes], names: list[str], target: str, written: str) -> bytes:
    """The default language becomes the target, or Word would mark every word as misspelt."""
    changed = dict(zip(names, map(str.encode, written.split(_BETWEEN)), strict=False))
    if _STYLES in members:
        changed[_STYLES] = _LANGUAGE.sub(rb"\g<1>" + target.encode(), members[_STYLES])
    with ZipFile(packed := BytesIO(), "w") as archive:
        for name, data in (members | changed).items():
            is_packed = name.lower().endswith((".png", ".jpg", ".jpeg", ".gif"))
            archive.writestr(ZipInfo(name), data, ZIP_STORED if is_packed else ZIP_DEFLATED)
    return packed.getvalue()
