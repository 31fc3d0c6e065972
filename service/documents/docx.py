"""Word's files: a zip, of which the parts with paragraphs are rewritten and the rest copied."""

import json
import re
import zlib
from functools import partial
from io import BytesIO
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from attendant.models.errors import first_line, shorten
from attendant.service.documents.document import DamagedError, Document, Item
from attendant.service.documents.word import read_part
from attendant.service.errors import TooLargeError

TAG_BYTES = 20
"""Word's tags are longer on average. Shorter ones would take more memory for the same bytes."""
_PARTS = re.compile(r"word/(?:document|header|footer|footnotes|endnotes|comments)\d*\.xml")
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
        raise DamagedError("word/document.xml", "it is missing, so this is no Word document")
    if sum(members[name].count(b"<") for name in names) > most_xml // TAG_BYTES:
        raise TooLargeError(
            f"its XML has more tags than the {most_xml // TAG_BYTES:,} of limits.characters",
            param="file",
            code="too_much_markup",
        )
    items: list[Item] = []
    for name in names:
        items += *read_part(_decoded(members[name], name), name), _BETWEEN
    return Document(items, pack=partial(_zipped, members, names, target))


def _unzipped(data: bytes, most_bytes: int, most_xml: int) -> dict[str, bytes]:
    if data.startswith(_OLD_OR_LOCKED):
        raise DamagedError("byte 0", "it is a .doc, or has a password; save it as a plain .docx")
    place, members = "the zip's directory", {}
    try:
        with ZipFile(BytesIO(data)) as archive:
            _check_sizes(archive.infolist(), most_bytes, most_xml)
            for member in archive.infolist():
                place = shorten(member.filename)
                if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
                    raise DamagedError(place, "it is compressed in a way that Word does not read")
                with archive.open(member) as stream:
                    members[member.filename] = stream.read(member.file_size + 1)
    except _UNZIPPING as error:
        raise DamagedError(place, shorten(first_line(error))) from None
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
        xml = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise DamagedError(f"{name}, byte {error.start}", f"it is not {error.encoding}") from None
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
