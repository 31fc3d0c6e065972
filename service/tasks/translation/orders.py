"""Send each of a request's texts along its route."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, field, replace

from attendant.core.language_pairs import name_of
from attendant.core.warnings import ResultWarning
from attendant.runtime.engine.request import SearchOptions
from attendant.service.tasks.offload import is_short, offload
from attendant.service.tasks.translation.collector import Collector, Piece, collect
from attendant.service.tasks.translation.routes import Route, Routes, ServedPair
from attendant.service.tasks.translation.translator import TranslationRequest

INLINE_TEXTS = 4
"""The languages of more texts than this are detected in a thread."""


@dataclass(frozen=True, kw_only=True)
class Order:
    """What a user asked for, apart from the texts, and the models that may serve it."""

    routes: Routes
    source: str | None
    """None to detect each text's language."""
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
    """A translation that is routed, and that runs as its chunks are read."""

    routes: Sequence[Route]
    """The route of each text."""
    model: str
    """The names of the models that take part, joined by `+`."""
    pieces: AsyncGenerator[Piece]


async def translate_texts(options: Order, texts: Sequence[str]) -> Translating:
    """Translate plain texts. Documents have their own entry, in `tasks/documents`."""
    routes = await route(options, texts)
    chunks = run(options, routes, texts, tagged=False)
    return Translating(routes, model_names(options, routes), chunks)


async def route(options: Order, texts: Sequence[str]) -> list[Route]:
    """Choose a route for each text, detecting its language if no source was given."""
    given = options.routes.find(options.source, options.target)
    if options.source is not None:
        return [given] * len(texts)
    options.routes.check_capacity(options.target)  # Detecting takes far longer than refusing.
    inline = len(texts) <= INLINE_TEXTS and is_short(map(len, texts))
    return await offload(lambda: options.routes.detect(texts, options.target), inline=inline)


def model_names(options: Order, routes: Sequence[Route]) -> str:
    steps = [step for route in routes for step in route.steps]
    steps = steps or [*options.routes.find(None, options.target).steps]
    return "+".join(dict.fromkeys(step.model.name for step in steps))


async def run(
    options: Order, routes: Sequence[Route], texts: Sequence[str], *, tagged: bool
) -> AsyncGenerator[Piece]:
    """At least one chunk for each text, in order. The texts of one route go as one request."""
    groups: dict[Route, list[str]] = {}
    for each, text in zip(routes, texts, strict=True):
        groups.setdefault(each, []).append(text)
    async with AsyncExitStack() as stack:
        streams = {
            each: await stack.enter_async_context(aclosing(_follow(options, each, group, tagged)))
            for each, group in groups.items()
        }
        for index, each in enumerate(routes):
            async for chunk in streams[each]:
                yield chunk if chunk.index == index else replace(chunk, index=index)
                if chunk.is_last:
                    break
        for stream in streams.values():
            await anext(stream, None)  # A call to a replica that is closed early is cancelled.


async def _follow(
    options: Order, route: Route, texts: Sequence[str], tagged: bool
) -> AsyncGenerator[Piece]:
    """Translate texts along one route. The pivot step ends before the last step begins."""
    if not route.steps:
        warning = ResultWarning("same_language", f"the text is in {name_of(route.source)} already")
        for index, text in enumerate(texts):
            yield Piece(index, [text], [warning])
        return
    pivot = Collector()
    if len(route.steps) > 1:
        first = replace(options, alternatives=0, streamed=False)
        pivot = await collect(_submit(first, route.steps[0], texts, tagged))
        texts = [text.versions()[0] for text in pivot.texts]
        # The terms are in the target's words by now, and have to stay so.
        options = replace(options, glossary={term: term for term in options.glossary.values()})
    async with aclosing(_submit(options, route.steps[-1], texts, tagged)) as chunks:
        async for chunk in chunks:
            yield _with_pivot(chunk, pivot) if pivot.texts and chunk.is_last else chunk


def _submit(
    options: Order, step: ServedPair, texts: Sequence[str], tagged: bool
) -> AsyncGenerator[Piece]:
    request = TranslationRequest(
        texts=texts,
        pair=step.pair,
        search=options.search,
        alternatives=options.alternatives,
        split_sentences=options.split_sentences,
        deadline=options.deadline,
        streamed=options.streamed,
        glossary=options.glossary,
        tagged=tagged,
    )
    return step.model.run(request)


def _with_pivot(chunk: Piece, pivot: Collector) -> Piece:
    """Add the pivot step's warnings to a text's last chunk, and its tokens to the first text's."""
    is_first = chunk.index == 0
    return replace(
        chunk,
        warnings=[*pivot.texts[chunk.index].warnings(), *chunk.warnings],
        prompt_tokens=chunk.prompt_tokens + is_first * pivot.prompt_tokens,
        completion_tokens=chunk.completion_tokens + is_first * pivot.completion_tokens,
    )
