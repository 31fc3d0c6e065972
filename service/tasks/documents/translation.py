"""Translate texts with markup, and files: read them, translate the units, write them back."""

import asyncio
import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace

from attendant.service.tasks.documents.document import Document, TranslationUnit
from attendant.service.tasks.documents.formats import Reader, locating_errors
from attendant.service.tasks.documents.messages.reader import read_plain_message
from attendant.service.tasks.translation.collector import Collector, by_rank
from attendant.service.tasks.translation.orders import (
    Order,
    Translating,
    model_names,
    route,
    run,
    translate_texts,
)
from attendant.service.tasks.translation.routes import Route
from attendant.service.tasks.translation.tags import untagged
from attendant.service.tasks.translation.translator import INLINE_CHARACTERS, Piece

_MESSAGE_SYNTAX = re.compile(r"[\\|{]|''|%\d\$|string/")
"""A cheap test for escapes, plurals and the like, which most plain texts do not have."""

ITEMS_AT_ONCE = 200
"""How many items are written before other requests get a turn on the event loop."""


async def translate_marked_up(
    order: Order, texts: Sequence[str], reader: Reader | None
) -> Translating:
    """Translate a request's texts in the format of `reader`, or as plain text without one."""
    if reader is None and not any(map(_MESSAGE_SYNTAX.search, texts)):
        return await translate_texts(order, texts)

    def read() -> list[Document | TranslationUnit]:
        documents = []
        for index, text in enumerate(texts):
            with locating_errors(f"text[{index}]", f"text[{index}]"):
                documents.append((reader or read_plain_message)(text, order.target))
        return documents

    is_short = sum(map(len, texts)) <= INLINE_CHARACTERS
    return await translate_documents(order, read() if is_short else await asyncio.to_thread(read))


async def translate_documents(
    order: Order, documents: Sequence[Document | TranslationUnit]
) -> Translating:
    """Translate each distinct text of the documents once, and stream the output in order.

    A document gives one piece for each unit, and a last one for the skeleton after that. A bare
    unit in place of a document gives one piece for each sentence.
    """
    words = [
        each.words if isinstance(each, Document) else untagged(*each.texts) for each in documents
    ]
    routes = await route(order, words)
    return Translating(routes, model_names(order, routes), _pieces(order, routes, documents))


async def _pieces(
    order: Order, routes: Sequence[Route], documents: Sequence[Document | TranslationUnit]
) -> AsyncGenerator[Piece]:
    """Translate the documents' texts as one request, and write each unit once its texts are in."""
    queue: list[tuple[Route, str]] = []
    positions: dict[tuple[Route, str], int] = {}
    for each, document in zip(routes, documents, strict=True):
        for text in document.texts:
            is_shared = isinstance(document, Document)
            if not is_shared or positions.setdefault((each, text), len(queue)) == len(queue):
                queue.append((each, text))
    stream = run(order, [key[0] for key in queue], [key[1] for key in queue], tagged=True)
    collector, done = Collector(), 0
    async with aclosing(stream):
        for index, (each, document) in enumerate(zip(routes, documents, strict=True)):
            if isinstance(document, TranslationUnit):
                async for piece in stream:
                    collector.add(piece)
                    sentences = [document.write([version]) for version in piece.versions]
                    yield replace(piece, index=index, versions=sentences)
                    if piece.is_last:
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
                    collector.add(piece := await anext(stream))
                    done += piece.is_last
                versions = map(
                    item.write, by_rank([collector.texts[at].versions() for at in wanted])
                )
                yield Piece(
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
            yield Piece(index, ["".join(before)], document.warnings)
        await anext(stream, None)
