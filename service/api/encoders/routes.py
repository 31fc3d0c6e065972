"""The routes that classify texts, fill masks, and find entities or answers."""

from collections.abc import Sequence
from typing import Any

from fastapi import APIRouter, Request

from attendant.service.api.encoders import schemas
from attendant.service.api.errors import FAULTS
from attendant.service.api.fields import check_sizes
from attendant.service.api.json_body import JsonRoute
from attendant.service.api.state import deadline_of, services_of
from attendant.service.tasks.encoders.request import (
    EncoderRequest,
    EncoderResult,
    RawInput,
    RequestedTask,
    input_size,
)

router = APIRouter(prefix="/v1", tags=["Encoders"], route_class=JsonRoute, responses=FAULTS)


async def run_encoder(
    request: Request,
    body: schemas.EncoderTextBody,
    task: RequestedTask,
    inputs: Sequence[RawInput],
    *,
    field: str = "input",
    top_k: int | None = None,
    prompt: str | None = None,
    max_document_tokens: int | None = None,
    max_windows: int | None = None,
) -> tuple[str, EncoderResult[Any]]:
    """Find the model, check the limits and run the task. Returns the model's name and result."""
    services = services_of(request)
    model = services.registry.find(body.model, task)
    check_sizes(services.limits, field, len(inputs), sum(map(input_size, inputs)))
    task_request = EncoderRequest(
        task=task,
        inputs=inputs,
        field=field,
        truncate=body.truncate,
        top_k=top_k,
        prompt=prompt,
        max_document_tokens=max_document_tokens,
        max_windows=max_windows,
        deadline=deadline_of(request),
    )
    return model.name, await model.answer(task_request)


@router.post("/classify")
async def classify(body: schemas.ClassifyRequest, request: Request) -> schemas.ClassifyResponse:
    """Classify texts, or pairs of texts."""
    inputs = [i.text if i.text_pair is None else (i.text, i.text_pair) for i in body.input]
    model, encoded = await run_encoder(request, body, "classification", inputs, top_k=body.top_k)
    answer = {"model": model, "results": encoded.results, "warnings": encoded.warnings}
    return schemas.ClassifyResponse.model_validate(answer, from_attributes=True)


@router.post("/fill-mask")
async def fill_mask(body: schemas.FillMaskRequest, request: Request) -> schemas.FillMaskResponse:
    """The likeliest tokens for each mask of a text."""
    model, encoded = await run_encoder(request, body, "fill-mask", [body.input], top_k=body.top_k)
    results = [
        [schemas.MaskCandidate(token=each.label, score=each.score) for each in mask]
        for mask in encoded.results[0]
    ]
    return schemas.FillMaskResponse(model=model, results=results, warnings=list(encoded.warnings))


@router.post("/entities")
async def entities(body: schemas.EntitiesRequest, request: Request) -> schemas.EntitiesResponse:
    """Find named entities: people, places, and whatever else the model labels."""
    model, encoded = await run_encoder(request, body, "entities", body.input)
    answer = {"model": model, "results": encoded.results, "warnings": encoded.warnings}
    return schemas.EntitiesResponse.model_validate(answer, from_attributes=True)


@router.post("/answer")
async def answer(body: schemas.AnswerRequest, request: Request) -> schemas.AnswerResponse:
    """Extract the answer to a question from a context, which may be of any length."""
    pair = (body.question, body.context)
    model, encoded = await run_encoder(request, body, "answer", [pair], field="context")
    (span,) = encoded.results
    return schemas.AnswerResponse(
        model=model,
        answer=span.text,
        start=span.start,
        end=span.end,
        score=span.score,
        warnings=list(encoded.warnings),
    )
