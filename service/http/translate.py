"""The translation routes."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from fastapi import APIRouter, Request
from pydantic import BaseModel

from attendant.service import errors
from attendant.service.config import Limits
from attendant.service.engine.request import SearchOptions
from attendant.service.http import translate_schemas as schemas
from attendant.service.http.events import WHOLE_OR_STREAMED, EventStream
from attendant.service.http.fields import check_beam_size, check_sizes
from attendant.service.http.json_body import JsonRoute
from attendant.service.http.state import deadline_of, services_of
from attendant.service.translation.collector import Collector
from attendant.service.translation.translator import Job, Piece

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

    With `stream`, the events are `{"index", "delta"}` for each sentence in order, then one
    `{"model", "usage", "warnings"}`, then `[DONE]`.
    """
    services = services_of(request)
    source = None if body.source == schemas.AUTO else body.source
    model, pair = services.catalog.for_translation(body.model, source, body.target)
    job = Job(
        texts=_checked_texts(body, services.limits),
        pair=pair,
        search=SearchOptions(_checked_beam_size(body, services.limits), body.length_penalty),
        alternatives=body.alternatives,
        split_sentences=body.split_sentences,
        deadline=deadline_of(request),
        streamed=body.stream,
    )
    pieces = model.translate(job)
    if body.stream:
        return EventStream(_events(model.name, pieces))

    collector = Collector()
    async with aclosing(pieces):
        async for piece in pieces:
            collector.add(piece)
    translations = [
        schemas.Translation(
            text=best,
            source=pair.source,
            alternatives=alternatives,
            warnings=[
                schemas.TranslationWarning(code=notice.code, message=notice.message)
                for notice in text.notices()
            ],
        )
        for text in collector.texts
        for best, *alternatives in [text.versions()]
    ]
    return schemas.TranslateResponse(
        model=model.name, translations=translations, usage=_usage(collector)
    )


@router.get("/languages")
async def languages(request: Request) -> schemas.LanguageList:
    """The pairs that are served. Where two models have one, the first answers by default."""
    return schemas.LanguageList(
        data=[
            schemas.LanguagePair(source=pair.source, target=pair.target, model=model.name)
            for model in services_of(request).catalog.models.values()
            for pair in model.pairs
        ]
    )


async def _events(model: str, pieces: AsyncGenerator[Piece]) -> AsyncGenerator[BaseModel]:
    collector = Collector()
    async with aclosing(pieces):
        async for piece in pieces:
            collector.add(piece)
            yield schemas.DeltaEvent(index=piece.index, delta=piece.versions[0])
    warnings = [
        schemas.IndexedWarning(index=index, code=notice.code, message=notice.message)
        for index, text in enumerate(collector.texts)
        for notice in text.notices()
    ]
    yield schemas.SummaryEvent(model=model, usage=_usage(collector), warnings=warnings)


def _usage(collector: Collector) -> schemas.Usage:
    return schemas.Usage(
        prompt_tokens=collector.prompt_tokens,
        completion_tokens=collector.completion_tokens,
        total_tokens=collector.prompt_tokens + collector.completion_tokens,
    )


def _checked_texts(body: schemas.TranslateRequest, limits: Limits) -> Sequence[str]:
    texts = [body.text] if isinstance(body.text, str) else body.text
    check_sizes(limits, "text", len(texts), sum(map(len, texts)))
    return texts


def _checked_beam_size(body: schemas.TranslateRequest, limits: Limits) -> int:
    beam_size = body.beam_size
    if "beam_size" not in body.model_fields_set:
        beam_size = min(max(beam_size, body.alternatives + 1), limits.beam_size)
    check_beam_size(limits, beam_size)
    if body.alternatives >= beam_size:
        raise errors.InvalidRequestError(
            f"a beam_size of {beam_size} gives at most {beam_size - 1} alternatives",
            param="alternatives",
        )
    if body.alternatives and body.stream:
        raise errors.InvalidRequestError(
            "a stream carries no alternatives; leave one of the two out", param="alternatives"
        )
    return beam_size
