"""The rerank route, which takes the fields of Cohere's API, in both versions, and of Jina's."""

import json
import uuid
from typing import Annotated, Any, ClassVar

import numpy as np
from fastapi import APIRouter, Request
from pydantic import BaseModel, BeforeValidator, Field, model_validator

from attendant.core.errors import InvalidRequestError, quote_all
from attendant.service.api.encoders.routes import run_encoder
from attendant.service.api.encoders.schemas import Count, EncoderResponse, EncoderTextBody
from attendant.service.api.errors import FAULTS
from attendant.service.api.fields import JsonObject, Text, whole_characters
from attendant.service.api.json_body import JsonRoute
from attendant.service.api.openai.base import OpenAIBody, is_absent
from attendant.service.tasks.encoders.postprocess import ACTIVATIONS

JINA_NAMES = {"truncation": "truncate", "max_doc_length": "max_tokens_per_doc"}


def _as_object(document: object) -> object:
    if not isinstance(document, str | dict):
        raise ValueError('should be a string, or an object such as {"text"}')
    return {"text": whole_characters(document)} if isinstance(document, str) else document


class RerankRequest(EncoderTextBody, OpenAIBody):
    IGNORED = ("priority",)
    UNSUPPORTED: ClassVar = {"return_embeddings": [False]}

    query: Text = Field(examples=["Where do otters live?"])
    documents: list[
        Annotated[
            JsonObject, BeforeValidator(_as_object, json_schema_input_type=str | dict[str, Any])
        ]
    ] = Field(examples=[["Otters live by rivers.", "The train is late."]])
    rank_fields: list[Text] = Field(
        default=["text"],
        min_length=1,
        max_length=64,
        description="The fields of each document that the model reads, in this order.",
    )
    raw_scores: bool = Field(default=False, description="Logits in place of scores from 0 to 1.")
    return_documents: bool = Field(default=False, description="Give each result its document.")
    top_n: Count | None = Field(default=None, description="By default, all documents.")
    max_tokens_per_doc: Count | None = Field(
        default=None, description="Cut each document to this many tokens, with a warning."
    )
    max_chunks_per_doc: Count | None = Field(
        default=None, description="Read only this many windows of a document, with a warning."
    )

    @model_validator(mode="before")
    @classmethod
    def _accept_jina_names(cls, body: object) -> object:
        if not isinstance(body, dict):
            return body
        given = {name: value for name, value in body.items() if value is not None}
        for theirs, ours in JINA_NAMES.items():
            if theirs in given and given.setdefault(ours, given[theirs]) != given.pop(theirs):
                raise InvalidRequestError(f"{theirs} and {ours} differ; give only one", param=ours)
        return given

    def text_of(self, index: int) -> str:
        """One field is read as it is. Several get their names, a line for each."""
        document, fields = self.documents[index], dict.fromkeys(self.rank_fields)
        texts = {
            name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            for name in fields
            if (value := document.get(name)) is not None
        }
        if not texts:
            raise InvalidRequestError(
                f"documents[{index}] has none of the fields {quote_all(list(fields))}; "
                "name those to read in rank_fields",
                param=f"documents[{index}]",
            )
        if len(fields) == 1:
            return texts[self.rank_fields[0]]
        return "\n".join(f"{name}: {text}" for name, text in texts.items())


class RerankResult(BaseModel):
    index: int
    relevance_score: float = Field(description="From 0 to 1, or with `raw_scores` the logit.")
    document: dict[str, Any] | None = Field(
        default=None, exclude_if=is_absent, description="With `return_documents`."
    )


class RerankUsage(BaseModel):
    total_tokens: int


class RerankMeta(BaseModel):
    """The usage and the warnings, where Cohere's clients look for them."""

    tokens: dict[str, int]
    warnings: list[str]


class RerankResponse(EncoderResponse):
    id: str = Field(default_factory=lambda: str(uuid.uuid4()))
    results: list[RerankResult] = Field(description="Best first.")
    usage: RerankUsage
    meta: RerankMeta


router = APIRouter(tags=["Encoders"], route_class=JsonRoute, responses=FAULTS)


@router.post("/v2/rerank", include_in_schema=False)
@router.post("/v1/rerank")
async def rerank(body: RerankRequest, request: Request) -> RerankResponse:
    """Sort documents by relevance to a query. The size limit counts it once per document."""
    model, encoded = await run_encoder(
        request,
        body,
        "rerank",
        [(body.query, body.text_of(index)) for index in range(len(body.documents))],
        field="documents",
        max_document_tokens=body.max_tokens_per_doc,
        max_windows=body.max_chunks_per_doc,
    )
    logits = np.array(encoded.results, np.float32)
    scores = ACTIVATIONS["raw" if body.raw_scores else "sigmoid"](logits).tolist()
    ranked = [
        RerankResult(
            index=index,
            relevance_score=scores[index],
            document=body.documents[index] if body.return_documents else None,
        )
        for index in np.argsort(-logits, kind="stable")[: body.top_n].tolist()
    ]
    messages = [warning.message for warning in encoded.warnings]
    return RerankResponse(
        model=model,
        results=ranked,
        warnings=list(encoded.warnings),
        usage=RerankUsage(total_tokens=encoded.tokens),
        meta=RerankMeta(tokens={"input_tokens": encoded.tokens}, warnings=messages),
    )
