"""Translate a file."""

import asyncio
import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import PurePosixPath

from attendant.core.errors import TooLargeError
from attendant.core.warnings import ResultWarning
from attendant.service.config.schema import Limits
from attendant.service.tasks.documents.document import TranslationUnit
from attendant.service.tasks.documents.formats import File, read_file
from attendant.service.tasks.documents.translation import translate_documents
from attendant.service.tasks.translation.collector import Collector
from attendant.service.tasks.translation.orders import Order

NAME_CHARACTERS = 150


@dataclass(frozen=True)
class TranslatedFile:
    name: str
    media_type: str
    data: bytes
    source: str
    warnings: Sequence[ResultWarning]


async def translate_file(
    order: Order, file: File, limits: Limits
) -> AsyncGenerator[float | TranslatedFile]:
    """Yield the fraction that is done each time it grows by 1%, and then the translated file."""
    order.routes.find(order.source, order.target)
    document = await asyncio.to_thread(read_file, file, order.source, order.target, limits)
    if (size := len(await asyncio.to_thread(lambda: document.words))) > limits.characters:
        raise TooLargeError(
            f"the file has {size:,} characters of text, and the limit is {limits.characters:,}; "
            "send it in parts",
            param="file",
            code="too_many_characters",
        )
    translating = await translate_documents(order, [document])
    count = 1 + sum(isinstance(item, TranslationUnit) for item in document.items)
    collector, done = Collector(), 0
    async with aclosing(translating.pieces) as pieces:
        async for piece in pieces:
            collector.add(piece)
            done += 1
            if 100 * done // count > 100 * (done - 1) // count:
                yield 100 * done // count / 100
    (text,), source = collector.texts, translating.routes[0].source
    data = await asyncio.to_thread(document.pack, text.versions()[0])
    name = translated_name(file, source, order.target)
    yield TranslatedFile(name, file.format.media_type, data, source, text.warnings())


def translated_name(file: File, source: str, target: str) -> str:
    """Name the result: `guide.de.md` for `guide.md` or `guide.en.md`; `de.json` for `en.json`."""
    path = PurePosixPath("".join(filter(str.isprintable, file.name)).replace("\\", "/"))
    own = re.search(rf"(?:\A|(?<=[._-])){source}(?:[-_][A-Z]{{2}})?\Z", path.stem)
    stem = (path.stem[: own.start()] if own else f"{path.stem}.")[-NAME_CHARACTERS:]
    is_known = path.suffix.lower() in file.format.suffixes and path.suffix.lower() != ".pot"
    return f"{stem}{target}".lstrip(".") + (path.suffix if is_known else file.format.suffixes[0])
