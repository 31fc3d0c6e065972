"""Translate texts with markup, and files: read them, translate the units, write them back."""

import asyncio
import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from attendant.core.concurrency import is_short, offload
from attendant.core.errors import TooLargeError
from attendant.core.warnings import ResultWarning
from attendant.service.config.schema import Limits
from attendant.service.tasks.documents.document import Document, TranslationUnit
from attendant.service.tasks.documents.formats import (
    DocumentFile,
    Reader,
    locating_errors,
    read_file,
)
from attendant.service.tasks.documents.messages.reader import read_plain_message
from attendant.service.tasks.translation.results import Collector, TranslationChunk, by_rank
from attendant.service.tasks.translation.routing import (
    Route,
    RoutedTranslation,
    TranslationOptions,
    model_names,
    route,
    run,
)
from attendant.service.tasks.translation.spans import untagged

NAME_CHARACTERS = 150
ITEMS_AT_ONCE = 200
"""How many items are written before other requests get a turn on the event loop."""


async def translate_marked_up(
    options: TranslationOptions, texts: Sequence[str], reader: Reader | None
) -> RoutedTranslation:
    """Translate a request's texts in the format of `reader`, or without one as UI messages."""

    def read() -> list[Document | TranslationUnit]:
        documents = []
        for index, text in enumerate(texts):
            with locating_errors(f"text[{index}]", f"text[{index}]"):
                documents.append((reader or read_plain_message)(text, options.target))
        return documents

    return await translate_documents(options, await offload(read, inline=is_short(map(len, texts))))


async def translate_documents(
    options: TranslationOptions, documents: Sequence[Document | TranslationUnit]
) -> RoutedTranslation:
    """Translate each distinct text of the documents once, and stream the output in order.

    A document gives one chunk for each unit, and a last one for the skeleton after that. A bare
    unit in place of a document gives one chunk for each sentence.
    """
    words = [
        each.words if isinstance(each, Document) else untagged(*each.texts) for each in documents
    ]
    routes = await route(options, words)
    return RoutedTranslation(
        routes, model_names(options, routes), _chunks(options, routes, documents)
    )


async def _chunks(
    options: TranslationOptions,
    routes: Sequence[Route],
    documents: Sequence[Document | TranslationUnit],
) -> AsyncGenerator[TranslationChunk]:
    """Translate the documents' texts as one request, and write each unit once its texts are in."""
    queue: list[tuple[Route, str]] = []
    positions: dict[tuple[Route, str], int] = {}
    for each, document in zip(routes, documents, strict=True):
        for text in document.texts:
            is_shared = isinstance(document, Document)
            if not is_shared or positions.setdefault((each, text), len(queue)) == len(queue):
                queue.append((each, text))
    stream = run(options, [key[0] for key in queue], [key[1] for key in queue], tagged=True)
    collector, done = Collector(), 0
    async with aclosing(stream):
        for index, (each, document) in enumerate(zip(routes, documents, strict=True)):
            if isinstance(document, TranslationUnit):
                async for chunk in stream:
                    collector.add(chunk)
                    sentences = [document.write([version]) for version in chunk.versions]
                    yield replace(chunk, index=index, versions=sentences)
                    if chunk.is_last:
                        break
                done += 1
                continue
            before: list[str] = []
            for count, item in enumerate(document.items, 1):
                if not isinstance(item, TranslationUnit):
                    before.append(item)
                    continue
                wanted = [positions[each, text] for text in item.texts]
                read, wrote = collector.prompt_tokens, collector.completion_tokens
                while done <= max(wanted):
                    collector.add(chunk := await anext(stream))
                    done += chunk.is_last
                versions = map(
                    item.write, by_rank([collector.texts[at].versions() for at in wanted])
                )
                yield TranslationChunk(
                    index,
                    ["".join(before) + version for version in versions],
                    [warning for at in wanted for warning in collector.texts[at].warnings()],
                    collector.prompt_tokens - read,
                    collector.completion_tokens - wrote,
                    is_last=False,
                )
                before.clear()
                if count % ITEMS_AT_ONCE == 0:
                    await asyncio.sleep(0)
            yield TranslationChunk(index, ["".join(before)], document.warnings)
        await anext(stream, None)


@dataclass(frozen=True)
class TranslatedFile:
    name: str
    media_type: str
    data: bytes
    source: str
    warnings: Sequence[ResultWarning]


async def translate_file(
    options: TranslationOptions, file: DocumentFile, limits: Limits
) -> AsyncGenerator[float | TranslatedFile]:
    """Yield the fraction that is done each time it grows by 1%, and then the translated file."""
    options.router.find(options.source, options.target)
    document = await asyncio.to_thread(read_file, file, options.source, options.target, limits)
    if (size := len(await asyncio.to_thread(lambda: document.words))) > limits.characters:
        raise TooLargeError(
            f"the file has {size:,} characters of text, and the limit is {limits.characters:,}; "
            "send it in parts",
            param="file",
            code="too_many_characters",
        )
    translation = await translate_documents(options, [document])
    count = 1 + sum(isinstance(item, TranslationUnit) for item in document.items)
    collector, done = Collector(), 0
    async with aclosing(translation.chunks) as chunks:
        async for chunk in chunks:
            collector.add(chunk)
            done += 1
            if 100 * done // count > 100 * (done - 1) // count:
                yield 100 * done // count / 100
    (text,), source = collector.texts, translation.routes[0].source
    data = await asyncio.to_thread(document.pack, text.versions()[0])
    name = translated_name(file, source, options.target)
    yield TranslatedFile(name, file.format.media_type, data, source, text.warnings())


def translated_name(file: DocumentFile, source: str, target: str) -> str:
    """Name the result: `guide.de.md` for `guide.md` or `guide.en.md`; `de.json` for `en.json`."""
    path = PurePosixPath("".join(filter(str.isprintable, file.name)).replace("\\", "/"))
    own = re.search(rf"(?:\A|(?<=[._-])){source}(?:[-_][A-Z]{{2}})?\Z", path.stem)
    stem = (path.stem[: own.start()] if own else f"{path.stem}.")[-NAME_CHARACTERS:]
    is_known = path.suffix.lower() in file.format.suffixes and path.suffix.lower() != ".pot"
    return f"{stem}{target}".lstrip(".") + (path.suffix if is_known else file.format.suffixes[0])
