"""The routes that score texts, or find spans in them."""

import numpy as np
from fastapi import APIRouter, Request

from attendant.service.api.encoders import schemas
from attendant.service.api.encoders.jobs import encode
from attendant.service.api.errors import FAULTS
from attendant.service.api.json_body import JsonRoute
from attendant.service.tasks.encoders.scores import SCORINGS

router = APIRouter(prefix="/v1", tags=["Encoders"], route_class=JsonRoute, responses=FAULTS)


@router.post("/classify")
async def classify(body: schemas.ClassifyRequest, request: Request) -> schemas.ClassifyResponse:
    """Classify texts, or pairs of texts."""
    inputs = [i.text if i.text_pair is None else (i.text, i.text_pair) for i in body.input]
    model, encoded = await encode(request, body, "classification", inputs, top_k=body.top_k)
    answer = {"model": model, "results": encoded.results, "warnings": encoded.warnings}
    return schemas.ClassifyResponse.model_validate(answer, from_attributes=True)


@router.post("/rerank")
async def rerank(body: schemas.RerankRequest, request: Request) -> schemas.RerankResponse:
    """Order documents by how well they suit a query. The query counts once for each."""
    pairs = [(body.query, document) for document in body.documents]
    model, encoded = await encode(request, body, "rerank", pairs, field="documents")
    logits = np.array(encoded.results, np.float32)
    scores = SCORINGS["raw" if body.raw_scores else "sigmoid"](logits).tolist()
    ranked = [
        schemas.Ranked(
            index=index,
            relevance_score=scores[index],
            document=schemas.Document(text=pairs[index][1]) if body.return_documents else None,
        )
        for index in np.argsort(-logits, kind="stable")[: body.top_n].tolist()
    ]
    return schemas.RerankResponse(model=model, results=ranked, warnings=list(encoded.warnings))


@router.post("/fill-mask")
async def fill_mask(body: schemas.FillMaskRequest, request: Request) -> schemas.FillMaskResponse:
    """The likeliest tokens for each mask of a text."""
    model, encoded = await encode(request, body, "fill-mask", [body.input], top_k=body.top_k)
    results = [
        [schemas.Filler(token=each.label, score=each.score) for each in mask]
        for mask in encoded.results[0]
    ]
    return schemas.FillMaskResponse(model=model, results=results, warnings=list(encoded.warnings))


@router.post("/entities")
async def entities(body: schemas.EntitiesRequest, request: Request) -> schemas.EntitiesResponse:
    """Find the names of people, places, and whatever else the model labels."""
    model, encoded = await encode(request, body, "entities", body.input)
    answer = {"model": model, "results": encoded.results, "warnings": encoded.warnings}
    return schemas.EntitiesResponse.model_validate(answer, from_attributes=True)


@router.post("/answer")
async def answer(body: schemas.AnswerRequest, request: Request) -> schemas.AnswerResponse:
    """Find the words of a context that answer a question. A long one is read in windows."""
    pair = (body.question, body.context)
    model, encoded = await encode(request, body, "answer", [pair], field="context")
    (found,) = encoded.results
    return schemas.AnswerResponse(
        model=model,
        answer=found.text,
        start=found.start,
        end=found.end,
        score=found.score,
        warnings=list(encoded.warnings),
    )
