"""A user's texts, each on its own route, through one model or two."""

import asyncio
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, field, replace

from attendant.core.language_pairs import name_of
from attendant.core.warnings import ResultWarning
from attendant.runtime.engine.request import SearchOptions
from attendant.service.tasks.translation.collector import Collector
from attendant.service.tasks.translation.routes import Leg, Route, Routes
from attendant.service.tasks.translation.translator import (
    INLINE_CHARACTERS,
    Piece,
    TranslationRequest,
)

INLINE_TEXTS = 4


@dataclass(frozen=True, kw_only=True)
class Order:
    routes: Routes
    source: str | None
    """None to detect each text's."""
    target: str
    search: SearchOptions
    deadline: float
    alternatives: int = 0
    split_sentences: bool = True
    glossary: Mapping[str, str] = field(default_factory=dict)
    streamed: bool = False

    def __post_init__(self) -> None:
        # A file's name and its `lang` follow these, and should claim no region that is not served.
        object.__setattr__(self, "target", self.routes.simplest(self.target))
        object.__setattr__(self, "source", self.source and self.routes.simplest(self.source))


@dataclass(frozen=True)
class Translating:
    routes: Sequence[Route]
    """One for each text."""
    model: str
    """The names of all that have a part, joined by `+`."""
    pieces: AsyncGenerator[Piece]


async def translate_texts(order: Order, texts: Sequence[str]) -> Translating:
    routes = await route(order, texts)
    return Translating(routes, model_names(order, routes), run(order, routes, texts, tagged=False))


async def route(order: Order, texts: Sequence[str]) -> list[Route]:
    given = order.routes.find(order.source, order.target)
    if order.source is not None:
        return [given] * len(texts)
    order.routes.check_room(order.target)  # Detecting takes far longer than refusing.
    is_short = len(texts) <= INLINE_TEXTS and sum(map(len, texts)) <= INLINE_CHARACTERS
    if is_short:
        return order.routes.detect(texts, order.target)
    return await asyncio.to_thread(order.routes.detect, texts, order.target)


def model_names(order: Order, routes: Sequence[Route]) -> str:
    legs = [leg for route in routes for leg in route.legs]
    legs = legs or [*order.routes.find(None, order.target).legs]
    return "+".join(dict.fromkeys(leg.model.name for leg in legs))


async def run(
    order: Order, routes: Sequence[Route], texts: Sequence[str], *, tagged: bool
) -> AsyncGenerator[Piece]:
    """At least one piece for each text, in order. The texts of one route go as one job."""
    groups: dict[Route, list[str]] = {}
    for each, text in zip(routes, texts, strict=True):
        groups.setdefault(each, []).append(text)
    async with AsyncExitStack() as stack:
        flows = {
            each: await stack.enter_async_context(aclosing(_along(order, each, group, tagged)))
            for each, group in groups.items()
        }
        for index, each in enumerate(routes):
            async for piece in flows[each]:
                yield piece if piece.index == index else replace(piece, index=index)
                if piece.is_last:
                    break
        for flow in flows.values():
            await anext(flow, None)  # A call to a replica that is closed early is cancelled.


async def _along(
    order: Order, route: Route, texts: Sequence[str], tagged: bool
) -> AsyncGenerator[Piece]:
    if not route.legs:
        warning = ResultWarning("same_language", f"the text is in {name_of(route.source)} already")
        for index, text in enumerate(texts):
            yield Piece(index, [text], [warning])
        return
    earlier = Collector()
    if len(route.legs) > 1:
        first = replace(order, alternatives=0, streamed=False)
        async with aclosing(_over(first, route.legs[0], texts, tagged)) as pieces:
            async for piece in pieces:
                earlier.add(piece)
        texts = [text.versions()[0] for text in earlier.texts]
        # The terms are in the target's words by now, and have to stay so.
        order = replace(order, glossary={term: term for term in order.glossary.values()})
    async with aclosing(_over(order, route.legs[-1], texts, tagged)) as pieces:
        async for piece in pieces:
            yield _with_earlier(piece, earlier) if earlier.texts and piece.is_last else piece


def _over(order: Order, leg: Leg, texts: Sequence[str], tagged: bool) -> AsyncGenerator[Piece]:
    job = TranslationRequest(
        texts=texts,
        pair=leg.pair,
        search=order.search,
        alternatives=order.alternatives,
        split_sentences=order.split_sentences,
        deadline=order.deadline,
        streamed=order.streamed,
        glossary=order.glossary,
        tagged=tagged,
    )
    return leg.model.run(job)


def _with_earlier(piece: Piece, earlier: Collector) -> Piece:
    """The first leg's warnings. Its tokens are counted with the first text."""
    is_first = piece.index == 0
    return replace(
        piece,
        warnings=[*earlier.texts[piece.index].warnings(), *piece.warnings],
        prompt_tokens=piece.prompt_tokens + is_first * earlier.prompt_tokens,
        completion_tokens=piece.completion_tokens + is_first * earlier.completion_tokens,
    )
