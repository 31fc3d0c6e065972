"""The route stage: choose a route for each text of a request, and call the models on it."""

from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, field, replace
from functools import partial

from attendant.core.concurrency import is_short, offload
from attendant.core.errors import InvalidRequestError
from attendant.core.languages import (
    Pair,
    among,
    listing,
    name_of,
    pair_among,
)
from attendant.core.warnings import ResultWarning
from attendant.runtime.engine.request import SearchOptions
from attendant.service.store.records import Dictionary, GlossaryRecord
from attendant.service.tasks.translation.formality import REQUIRED, Formality
from attendant.service.tasks.translation.memory import Recall
from attendant.service.tasks.translation.results import Collector, TranslationChunk, collect
from attendant.service.tasks.translation.router import Route, Router, ServedPair
from attendant.service.tasks.translation.translator import TranslationRequest

INLINE_TEXTS = 4
"""The languages of more texts than this are detected in a thread."""


@dataclass(frozen=True, kw_only=True)
class TranslationOptions:
    """What a user asked for, apart from the texts, and the models that may serve it."""

    router: Router
    source: str | None
    """None to detect each text's language."""
    target: str
    search: SearchOptions
    deadline: float
    alternatives: int = 0
    split_sentences: bool = True
    glossary: Mapping[str, str] = field(default_factory=dict)
    stored_glossary: GlossaryRecord | None = None
    recall: Recall | None = None
    """The translation memory, unless there is none to use."""
    is_job: bool = False
    streamed: bool = False
    context: str = ""
    formality: Formality = "default"
    has_beam_size: bool = True
    """Whether the user chose the beam size. If not, a chat model gets the narrowest that serves."""

    def __post_init__(self) -> None:
        # A file's name and its `lang` follow these, and should claim no region that is not served.
        object.__setattr__(self, "target", self.router.simplest(self.target))
        object.__setattr__(self, "source", self.source and self.router.simplest(self.source))


@dataclass(frozen=True)
class RoutedTranslation:
    """A translation that is routed, and that runs as its chunks are read."""

    routes: Sequence[Route]
    """The route of each text."""
    model: str
    """The names of the models that take part, joined by `+`."""
    chunks: AsyncGenerator[TranslationChunk]


async def translate_texts(options: TranslationOptions, texts: Sequence[str]) -> RoutedTranslation:
    """Translate plain texts. Documents have their own entry, in `tasks/documents`."""
    routes = await route(options, texts)
    chunks = run(options, routes, texts, tagged=False)
    return RoutedTranslation(routes, model_names(options, routes), chunks)


async def route(options: TranslationOptions, texts: Sequence[str]) -> list[Route]:
    """Choose a route for each text, detecting its language if no source was given."""
    given = options.router.find(options.source, options.target)
    if options.source is not None:
        routes = [given] * len(texts)
    else:
        options.router.check_capacity(options.target)  # Detecting takes far longer than refusing.
        inline = len(texts) <= INLINE_TEXTS and is_short(map(len, texts))
        routes = await offload(lambda: options.router.detect(texts, options.target), inline=inline)
    if options.formality in REQUIRED:
        _check_formality(options.formality, routes)
    if options.stored_glossary:
        _check_glossary(options, options.stored_glossary, [each for each in routes if each.steps])
    return routes


def _check_glossary(
    options: TranslationOptions, glossary: GlossaryRecord, routes: Sequence[Route]
) -> None:
    if routes and not any(_dictionary(options, each) for each in routes):
        pairs = listing([Pair(each.source, each.target) for each in glossary.dictionaries])
        raise InvalidRequestError(
            f"the glossary has no terms for {routes[0].source}-{options.target}; "
            f"its pairs: {pairs or 'none'}",
            param="glossary_id",
            code="wrong_glossary",
        )


def _dictionary(options: TranslationOptions, route: Route) -> Dictionary | None:
    """The stored glossary's terms for a route."""
    dictionaries = options.stored_glossary.dictionaries if options.stored_glossary else []
    by_pair = {Pair(each.source, each.target): each for each in dictionaries}
    target = among(options.target, [pair.target for pair in by_pair], any_script=True)
    return by_pair.get(pair_among(Pair(route.source, target), by_pair))


def _check_formality(formality: Formality, routes: Sequence[Route]) -> None:
    """Refuse a required formality that the model which writes the target cannot be told."""
    for last in (each.steps[-1] for each in routes if each.steps):
        if not last.is_chat:
            raise InvalidRequestError(
                f"{last.model.name} translates {last.pair} and takes no formality; use a chat "
                f"model, or send prefer_{formality} to get a translation anyway",
                param="formality",
                code="unsupported_formality",
            )


def _unused(options: TranslationOptions, route: Route) -> Iterator[ResultWarning]:
    """A warning for each option that the route's models cannot use."""
    last = route.steps[-1]
    if options.context and not any(step.is_chat for step in route.steps):
        message = f"{last.model.name} takes no context; only a chat model does"
        yield ResultWarning("context_ignored", message)
    if options.formality != "default" and not last.is_chat:
        message = f"{last.model.name} takes no formality; only a chat model does"
        yield ResultWarning("formality_ignored", message)


def model_names(options: TranslationOptions, routes: Sequence[Route]) -> str:
    steps = [step for route in routes for step in route.steps]
    steps = steps or [*options.router.find(None, options.target).steps]
    return "+".join(dict.fromkeys(step.model.name for step in steps))


async def run(
    options: TranslationOptions, routes: Sequence[Route], texts: Sequence[str], *, tagged: bool
) -> AsyncGenerator[TranslationChunk]:
    """At least one chunk for each text, in order. The texts of one route go as one request."""
    groups: dict[Route, list[str]] = {}
    for each, text in zip(routes, texts, strict=True):
        groups.setdefault(each, []).append(text)
    async with AsyncExitStack() as stack:
        streams = {
            each: await stack.enter_async_context(aclosing(_recall(options, each, group, tagged)))
            for each, group in groups.items()
        }
        for index, each in enumerate(routes):
            async for chunk in streams[each]:
                yield chunk if chunk.index == index else replace(chunk, index=index)
                if chunk.is_last:
                    break
        for stream in streams.values():
            await anext(stream, None)  # A call to a replica that is closed early is cancelled.


def _recall(
    options: TranslationOptions, route: Route, texts: Sequence[str], tagged: bool
) -> AsyncGenerator[TranslationChunk]:
    """Translate texts of one route: from the translation memory, or else by the models."""
    if options.recall is None or not route.steps:
        return _follow(options, route, texts, tagged)
    model = partial(_follow, options, route, tagged=tagged)
    return options.recall.translate(texts, route.source, model, tagged=tagged)


async def _follow(
    options: TranslationOptions, route: Route, texts: Sequence[str], tagged: bool
) -> AsyncGenerator[TranslationChunk]:
    """Translate texts along one route. The pivot step ends before the last step begins."""
    if not route.steps:
        warning = ResultWarning("same_language", f"the text is in {name_of(route.source)} already")
        if route.refusal:
            warning = ResultWarning("unsupported_language", f"it is left as it is: {route.refusal}")
        for index, text in enumerate(texts):
            yield TranslationChunk(index, [text], [warning])
        return
    if stored := _dictionary(options, route):
        options = replace(options, glossary={**stored.terms, **options.glossary})
    pivot, unused = Collector(), list(_unused(options, route))
    if len(route.steps) > 1:
        first = replace(options, alternatives=0, streamed=False, formality="default")
        pivot = await collect(_submit(first, route.steps[0], texts, tagged))
        texts = [text.versions()[0] for text in pivot.texts]
        # The terms are in the target's words by now, and have to stay so.
        options = replace(options, glossary={term: term for term in options.glossary.values()})
    async with aclosing(_submit(options, route.steps[-1], texts, tagged)) as chunks:
        async for chunk in chunks:
            if unused and chunk.is_last:
                chunk = replace(chunk, warnings=[*chunk.warnings, *unused])
            yield _with_pivot(chunk, pivot) if pivot.texts and chunk.is_last else chunk


def _submit(
    options: TranslationOptions, step: ServedPair, texts: Sequence[str], tagged: bool
) -> AsyncGenerator[TranslationChunk]:
    search = options.search
    if step.is_chat and not options.has_beam_size:
        search = replace(search, beam_size=options.alternatives + 1)
    request = TranslationRequest(
        texts=texts,
        pair=step.pair,
        search=search,
        alternatives=options.alternatives,
        split_sentences=options.split_sentences,
        deadline=options.deadline,
        streamed=options.streamed,
        glossary=options.glossary,
        tagged=tagged,
        context=options.context if step.is_chat else "",
        formality=options.formality,
    )
    return step.model.run(request)


def _with_pivot(chunk: TranslationChunk, pivot: Collector) -> TranslationChunk:
    """Add the pivot step's warnings to a text's last chunk, and its tokens to the first text's."""
    is_first = chunk.index == 0
    return replace(
        chunk,
        warnings=[*pivot.texts[chunk.index].warnings(), *chunk.warnings],
        prompt_tokens=chunk.prompt_tokens + is_first * pivot.prompt_tokens,
        completion_tokens=chunk.completion_tokens + is_first * pivot.completion_tokens,
    )
