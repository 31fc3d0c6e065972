"""The routes that translate texts, and what the file and compat routes share with them."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from fastapi import APIRouter, Request
from pydantic import BaseModel

from attendant.core.errors import InvalidRequestError
from attendant.runtime.engine.request import SearchOptions
from attendant.service.api.fields import check_beam_size, check_sizes
from attendant.service.api.json_body import JsonRoute
from attendant.service.api.responses import WHOLE_OR_STREAMED, EventStream
from attendant.service.api.state import deadline_of, limits_of, services_of
from attendant.service.api.translation import schemas
from attendant.service.api.translation.schemas import AUTO, TranslationFields
from attendant.service.tasks.documents.formats import FORMATS, Reader, check_markup
from attendant.service.tasks.documents.translation import translate_marked_up
from attendant.service.tasks.registry import ModelRegistry
from attendant.service.tasks.translation.memory import Recall
from attendant.service.tasks.translation.patterns import MESSAGE_SYNTAX
from attendant.service.tasks.translation.results import Collector, TranslationChunk, collect
from attendant.service.tasks.translation.router import Router
from attendant.service.tasks.translation.routing import (
    RoutedTranslation,
    TranslationOptions,
    translate_texts,
)

router = APIRouter(prefix="/v1", tags=["Translation"], route_class=JsonRoute)


@router.post(
    "/translate",
    response_model=schemas.TranslateResponse,
    responses=WHOLE_OR_STREAMED,
)
async def translate(
    body: schemas.TranslateRequest, request: Request
) -> schemas.TranslateResponse | EventStream:
    """Translate a text, or a list of texts.

    With `stream`, the events are `{"index", "delta"}` for each sentence or block in order, then one
    `{"model", "usage", "warnings"}`, then `[DONE]`.
    """
    options = await options_of(request, body, body.alternatives)
    texts, reader = checked_texts(request, "text", body.text), None
    if body.format != "text":
        check_markup(FORMATS[body.format], texts, limits_of(request), "text")
        reader = FORMATS[body.format].read
    translation = await start_translation(options, texts, reader)
    if body.stream:
        return EventStream(_events(translation.model, translation.chunks))

    collector = await collect(translation.chunks)
    translations = [
        schemas.Translation(
            text=best,
            source=route.source,
            alternatives=alternatives,
            warnings=schemas.warnings_of(text.warnings()),
        )
        for text, route in zip(collector.texts, translation.routes, strict=True)
        for best, *alternatives in [text.versions()]
    ]
    return schemas.TranslateResponse(
        model=translation.model, translations=translations, usage=_usage(collector)
    )


@router.get("/languages")
async def languages(request: Request) -> schemas.LanguageList:
    """The pairs that are served. Where two models have one, the first answers by default."""
    return schemas.LanguageList(
        data=[
            schemas.LanguagePair(**each.pair._asdict(), model=each.model.name)
            for each in services_of(request).registry.router().served
        ]
    )


async def options_of(
    request: Request, fields: TranslationFields, alternatives: int = 0
) -> TranslationOptions:
    """Check a request's fields against the limits and each other, and make its options."""
    services = services_of(request)
    beam_size, limits = fields.beam_size, services.limits
    router = _router(services.registry, fields.model)
    if not (has_beam_size := "beam_size" in fields.model_fields_set):
        beam_size = min(max(beam_size, alternatives + 1), limits.beam_size)
    check_beam_size(limits, beam_size)
    if alternatives >= beam_size:
        raise InvalidRequestError(
            f"a beam_size of {beam_size} gives at most {beam_size - 1} alternatives",
            param="alternatives",
        )
    if alternatives and fields.stream:
        raise InvalidRequestError(
            "a stream carries no alternatives; leave one of the two out", param="alternatives"
        )
    stored, recall = None, None
    if fields.glossary_id is not None:
        stored = await asyncio.to_thread(services.glossaries.get, fields.glossary_id)
    if fields.translation_memory:
        memory = await services.memories.of(services.store)
        if memory.units or memory.number is None:
            recall = Recall(memory, fields.target, fields.split_sentences)
    return TranslationOptions(
        router=router,
        source=None if fields.source == AUTO else fields.source,
        target=fields.target,
        search=SearchOptions(beam_size, fields.length_penalty),
        deadline=deadline_of(request),
        alternatives=alternatives,
        split_sentences=fields.split_sentences,
        glossary=fields.glossary,
        stored_glossary=stored,
        recall=recall,
        streamed=fields.stream,
        context=fields.context.strip(),
        formality=fields.formality,
        has_beam_size=has_beam_size,
    )


def _router(registry: ModelRegistry, name: str | None) -> Router:
    """The router for a request's `model`. A chat model's refusal says how to make it translate."""
    model = registry.models.get(registry.resolve(name)) if name else None
    if model and "chat" in model.tasks and "translation" not in model.tasks:
        raise InvalidRequestError(
            f"{model.name} translates only if the config gives it languages, such as [en-de]",
            param="model",
            code="unsupported_task",
        )
    return registry.router(name)


def checked_texts(request: Request, field: str, given: str | Sequence[str]) -> Sequence[str]:
    """The texts of a field as a list, once their number and size are within the limits."""
    texts = [given] if isinstance(given, str) else given
    check_sizes(limits_of(request), field, len(texts), sum(map(len, texts)))
    return texts


async def start_translation(
    options: TranslationOptions, texts: Sequence[str], reader: Reader | None
) -> RoutedTranslation:
    """Route a request's texts. Only those with markup or message syntax are read as documents."""
    if reader is None and not any(map(MESSAGE_SYNTAX.search, texts)):
        return await translate_texts(options, texts)
    return await translate_marked_up(options, texts, reader)


async def _events(
    model: str, chunks: AsyncGenerator[TranslationChunk]
) -> AsyncGenerator[BaseModel]:
    collector = Collector()
    async with aclosing(chunks):
        async for chunk in chunks:
            collector.add(chunk)
            yield schemas.DeltaEvent(index=chunk.index, delta=chunk.versions[0])
    warnings = [
        schemas.IndexedWarning(index=index, code=warning.code, message=warning.message)
        for index, text in enumerate(collector.texts)
        for warning in text.warnings()
    ]
    yield schemas.SummaryEvent(model=model, usage=_usage(collector), warnings=warnings)


def _usage(collector: Collector) -> schemas.TranslationUsage:
    return schemas.TranslationUsage(
        prompt_tokens=collector.prompt_tokens,
        completion_tokens=collector.completion_tokens,
        total_tokens=collector.prompt_tokens + collector.completion_tokens,
    )
