"""Documents with a translation that anyone can check: their words in capitals."""

import re

from attendant.service.config.schema import Limits
from attendant.service.tasks.documents.document import render
from attendant.service.tasks.documents.formats import FORMATS, DocumentFile, read_file
from attendant.service.tasks.translation.spans import TAG


def shout(text):
    return re.sub(f"{TAG.pattern}|%[sd]|.", lambda f: f[0] if f[0][1:] else f[0].upper(), text)


def read(data, kind, target="de", source=None, encoding=None, **limits):
    data = data.encode() if isinstance(data, str) else data
    return read_file(
        DocumentFile("sample", data, FORMATS[kind], encoding), source, target, Limits(**limits)
    )


def translated(data, kind, translate=shout, **options):
    document = read(data, kind, **options)
    packed = document.pack("".join(render(document.items, map(translate, document.texts))))
    return packed.decode() if isinstance(data, str) else packed


def unit_texts(data, kind):
    """The texts of a file's units, with one sign for each kind of inline tag, in `Kind`'s order."""
    signs = dict(zip(map(chr, range(0xFDD0, 0xFDD7)), "<>°#|~_", strict=True))
    return [TAG.sub(lambda found: signs[found[1]], text) for text in read(data, kind).texts]
