"""Translate documents: read them, translate their units, and write them back in order."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial

from attendant.core.concurrency import is_short, offload
from attendant.core.errors import QueueFullError, UnavailableError
from attendant.service.tasks.documents.document import Document, TranslationUnit, render
from attendant.service.tasks.documents.formats import (
    Reader,
    locating_errors,
)
from attendant.service.tasks.documents.messages.reader import read_plain_message
from attendant.service.tasks.translation.results import Collector, TranslationChunk, by_rank
from attendant.service.tasks.translation.router import Route
from attendant.service.tasks.translation.routing import (
    RoutedTranslation,
    TranslationOptions,
    model_names,
    route,
    run,
)
from attendant.service.tasks.translation.spans import untagged

ITEMS_AT_ONCE = 200
"""How many items are written before other requests get a turn on the event loop."""
JOB_TEXTS = 500
"""How many texts a job sends to the model at once."""
JOB_TRIES = 120
JOB_PAUSE_S = 5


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

    documents = await offload(read, inline=is_short(map(len, texts)))
    words = [
        each.words if isinstance(each, Document) else untagged(*each.texts) for each in documents
    ]
    routes = await route(options, words)
    chunks = translate_documents(options, routes, documents)
    return RoutedTranslation(routes, model_names(options, routes), chunks)


async def translate_documents(
    options: TranslationOptions,
    routes: Sequence[Route],
    documents: Sequence[Document | TranslationUnit],
) -> AsyncGenerator[TranslationChunk]:
    """Translate each distinct text of the documents once, and stream the output in order.

    A document gives one chunk for each unit with texts, and a last one for the skeleton after that.
    A bare unit in place of a document gives one chunk for each sentence.
    """
    queue: list[tuple[Route, str]] = []
    positions: dict[tuple[Route, str], int] = {}
    for each, document in zip(routes, documents, strict=True):
        for text in document.texts:
            is_shared = isinstance(document, Document)
            if not is_shared or positions.setdefault((each, text), len(queue)) == len(queue):
                queue.append((each, text))
    start = _run_as_job if options.is_job else partial(run, tagged=True)
    stream = start(options, [key[0] for key in queue], [key[1] for key in queue])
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
                if not isinstance(item, TranslationUnit) or not item.texts:
                    before += render([item], ())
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


async def _run_as_job(
    options: TranslationOptions, routes: Sequence[Route], texts: Sequence[str]
) -> AsyncGenerator[TranslationChunk]:
    """Translate in slices. While the model is full or away, wait, and go on from the last text."""
    done = failures = 0
    while done < len(texts):
        part, chunks = slice(done, done + JOB_TEXTS), list[TranslationChunk]()
        try:
            async with aclosing(run(options, routes[part], texts[part], tagged=True)) as stream:
                async for chunk in stream:
                    chunks.append(replace(chunk, index=done))
                    if chunk.is_last:
                        done, failures = done + 1, 0
                        for each in chunks:
                            yield each
                        chunks.clear()
        except (QueueFullError, UnavailableError):
            if (failures := failures + 1) == JOB_TRIES:
                raise
            await asyncio.sleep(min(failures / 2, JOB_PAUSE_S))
