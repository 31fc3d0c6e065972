"""The translation routes."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from fastapi import APIRouter, Request
from pydantic import BaseModel

from attendant.service.api.events import WHOLE_OR_STREAMED, EventStream
from attendant.service.api.json_body import JsonRoute
from attendant.service.api.state import limits_of, services_of
from attendant.service.api.translation import schemas
from attendant.service.api.translation.requests import checked_texts, collected, order_of
from attendant.service.tasks.documents.formats import FORMATS, check_markup
from attendant.service.tasks.documents.translation import translate_marked_up
from attendant.service.tasks.translation.collector import Collector
from attendant.service.tasks.translation.translator import Piece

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
    order = order_of(request, body, body.alternatives)
    texts, reader = checked_texts(request, "text", body.text), None
    if body.format != "text":
        check_markup(FORMATS[body.format], texts, limits_of(request), "text")
        reader = FORMATS[body.format].read
    translating = await translate_marked_up(order, texts, reader)
    if body.stream:
        return EventStream(_events(translating.model, translating.pieces))

    collector = await collected(translating)
    translations = [
        schemas.Translation(
            text=best,
            source=route.source,
            alternatives=alternatives,
            warnings=schemas.warnings_of(text.warnings()),
        )
        for text, route in zip(collector.texts, translating.routes, strict=True)
        for best, *alternatives in [text.versions()]
    ]
    return schemas.TranslateResponse(
        model=translating.model, translations=translations, usage=_usage(collector)
    )


@router.get("/languages")
async def languages(request: Request) -> schemas.LanguageList:
    """The pairs that are served. Where two models have one, the first answers by default."""
    return schemas.LanguageList(
        data=[
            schemas.LanguagePair(
                source=leg.pair.source, target=leg.pair.target, model=leg.model.name
            )
            for leg in services_of(request).registry.routes().legs
        ]
    )


async def _events(model: str, pieces: AsyncGenerator[Piece]) -> AsyncGenerator[BaseModel]:
    collector = Collector()
    async with aclosing(pieces):
        async for piece in pieces:
            collector.add(piece)
            yield schemas.DeltaEvent(index=piece.index, delta=piece.versions[0])
    warnings = [
        schemas.IndexedWarning(index=index, code=warning.code, message=warning.message)
        for index, text in enumerate(collector.texts)
        for warning in text.warnings()
    ]
    yield schemas.SummaryEvent(model=model, usage=_usage(collector), warnings=warnings)


def _usage(collector: Collector) -> schemas.Usage:
    return schemas.Usage(
        prompt_tokens=collector.prompt_tokens,
        completion_tokens=collector.completion_tokens,
        total_tokens=collector.prompt_tokens + collector.completion_tokens,
    )
