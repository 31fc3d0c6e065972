"""The OpenAI-compatible embeddings route."""

from base64 import b64encode
from dataclasses import replace
from typing import Annotated, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field, PlainValidator
from pydantic_core import to_json

from attendant.core.concurrency import offload
from attendant.core.errors import InvalidRequestError
from attendant.core.warnings import ResultWarning, Warnings
from attendant.runtime.backends.encoder import Floats, unit_length
from attendant.service.api.encoders.routes import run_encoder
from attendant.service.api.encoders.schemas import Count, EncoderTextBody
from attendant.service.api.errors import FAULTS
from attendant.service.api.fields import whole_characters
from attendant.service.api.openai.routes import PromptRoute
from attendant.service.api.state import services_of
from attendant.service.tasks.encoders.prompts import InputType, choose_prompt
from attendant.service.tasks.encoders.request import EncoderResult

INLINE_VECTORS = 16
"""A response with more vectors is serialized in a thread."""

router = APIRouter(prefix="/v1", tags=["Encoders"], route_class=PromptRoute)


def _parse_input(value: object) -> list[str] | list[list[int]]:
    def is_ids(item: object) -> bool:
        return isinstance(item, list) and all(type(token) is int for token in item)

    items = [value] if isinstance(value, str) or (value and is_ids(value)) else value
    if isinstance(items, list) and items:
        if all(isinstance(item, str) for item in items):
            return [whole_characters(text, f"text {index}") for index, text in enumerate(items)]
        if all(map(is_ids, items)):
            return items
    raise ValueError("should be a string, a list of token ids, or a list of one or more of either")


class EmbeddingRequest(EncoderTextBody):
    input: Annotated[
        list[str] | list[list[int]],
        PlainValidator(
            _parse_input, json_schema_input_type=str | list[str] | list[int] | list[list[int]]
        ),
        Field(examples=["The house is wonderful."]),
    ]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Count | None = Field(
        default=None, description="Keep this many leading dimensions, and normalize again."
    )
    prompt_name: str | None = Field(
        default=None, description="One of the model's named prompts, to put before each text."
    )
    input_type: InputType | None = Field(
        default=None, description="What the texts are. They get the model's prompt for it, if any."
    )
    user: str | None = Field(default=None, description="Not used.")


class EmbeddingData(BaseModel):
    object: Literal["embedding"]
    index: int
    embedding: list[float] | str = Field(description="As base64, it holds little-endian float32s.")


class EmbeddingUsage(BaseModel):
    prompt_tokens: int
    total_tokens: int


class EmbeddingResponse(BaseModel):
    object: Literal["list"]
    model: str
    data: list[EmbeddingData]
    usage: EmbeddingUsage
    warnings: list[ResultWarning]


@router.post("/embeddings", response_model=EmbeddingResponse, responses=FAULTS)
async def embed(body: EmbeddingRequest, request: Request) -> Response:
    """Embed each text as a vector, with the model's own pooling and normalization."""
    manifest = services_of(request).registry.find(body.model, "embedding").bundle.manifest
    prompt = choose_prompt(manifest, body.prompt_name, body.input_type, warnings := Warnings())
    model, encoded = await run_encoder(request, body, "embedding", body.input, prompt=prompt)
    if isinstance(body.input[0], str):
        encoded = replace(encoded, warnings=[*encoded.warnings, *warnings])
    if body.dimensions and body.dimensions > (width := len(encoded.results[0])):
        raise InvalidRequestError(f"{model} has only {width} dimensions", param="dimensions")
    inline = len(encoded.results) <= INLINE_VECTORS
    answer = await offload(lambda: _json(body, model, encoded), inline=inline)
    return Response(answer, media_type="application/json")


def _json(body: EmbeddingRequest, model: str, encoded: EncoderResult[Floats]) -> bytes:
    """Serialize an `EmbeddingResponse` without pydantic, which would validate every number."""

    def entry(index: int, vector: Floats) -> bytes:
        if body.dimensions:
            vector = unit_length(vector[: body.dimensions])
        is_base64 = body.encoding_format == "base64"
        value = b64encode(vector.astype("<f4").tobytes()) if is_base64 else vector.tolist()
        return to_json({"object": "embedding", "index": index, "embedding": value})

    usage = {"prompt_tokens": encoded.tokens, "total_tokens": encoded.tokens}
    rest = to_json({"model": model, "usage": usage, "warnings": encoded.warnings})
    data = b",".join(entry(*each) for each in enumerate(encoded.results))
    return b'{"object":"list","data":[%b],%b' % (data, rest[1:])
