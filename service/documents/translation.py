"""Translate documents: each passage once, however often it comes."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from attendant.service.documents.document import Document, Part
from attendant.service.documents.formats import Reader, naming
from attendant.service.translation.collector import Collector, by_rank
from attendant.service.translation.orders import (
    Order,
    Translating,
    model_names,
    route,
    run,
    translate_texts,
)
from attendant.service.translation.routes import Route
from attendant.service.translation.translator import INLINE_CHARACTERS, Piece

ITEMS_AT_ONCE = 200


async def translate_marked_up(
    order: Order, texts: Sequence[str], reader: Reader | None
) -> Translating:
    """Without a reader they are plain, and come a sentence at a time."""
    if reader is None:
        return await translate_texts(order, texts)

    def read() -> list[Document]:
        documents = []
        for index, text in enumerate(texts):
            with naming(f"text[{index}]", f"text[{index}]"):
                documents.append(reader(text, order.target))
        return documents

    is_short = sum(map(len, texts)) <= INLINE_CHARACTERS
    return await translate_documents(order, read() if is_short else await asyncio.to_thread(read))


async def translate_documents(order: Order, documents: Sequence[Document]) -> Translating:
    """A document has a piece for each item with words, and one for what follows the last."""
    routes = await route(order, [document.words for document in documents])
    return Translating(routes, model_names(order, routes), _pieces(order, routes, documents))


async def _pieces(
    order: Order, routes: Sequence[Route], documents: Sequence[Document]
) -> AsyncGenerator[Piece]:
    numbers: dict[tuple[Route, str], int] = {}
    for each, document in zip(routes, documents, strict=True):
        for text in document.texts:
            numbers.setdefault((each, text), len(numbers))
    passages = run(order, [key[0] for key in numbers], [key[1] for key in numbers], tagged=True)
    collector, done = Collector(), 0
    async with aclosing(passages):
        for index, (each, document) in enumerate(zip(routes, documents, strict=True)):
            before: list[str] = []
            for count, item in enumerate(document.items, 1):
                if not isinstance(item, Part):
                    before.append(item)
                    continue
                wanted = [numbers[each, text] for text in item.texts]
                read, wrote = collector.prompt_tokens, collector.completion_tokens
                while done <= max(wanted):
                    collector.add(piece := await anext(passages))
                    done += piece.is_last
                versions = map(
                    item.write, by_rank([collector.texts[at].versions() for at in wanted])
                )
                yield Piece(
                    index,
                    ["".join(before) + version for version in versions],
                    [notice for at in wanted for notice in collector.texts[at].notices()],
                    collector.prompt_tokens - read,
                    collector.completion_tokens - wrote,
                    is_last=False,
                )
                before.clear()
                if count % ITEMS_AT_ONCE == 0:
                    await asyncio.sleep(0)
            yield Piece(index, ["".join(before)], document.notices)
        await anext(passages, None)
