"""From a body and a model's defaults to a job."""

from fastapi import Request

from attendant.core.errors import InvalidRequestError
from attendant.runtime.bundle.transformer import Bundle
from attendant.service.api.fields import check_beam_size, check_sizes
from attendant.service.api.openai.decoding import Body, search_options
from attendant.service.api.openai.requests import (
    DEFAULT_COMPLETION_TOKENS,
    ChatRequest,
    CompletionRequest,
)
from attendant.service.api.state import deadline_of, services_of, tenant_of
from attendant.service.tasks.generation.generator import size_of
from attendant.service.tasks.generation.request import GenerationRequest, Lengths
from attendant.service.tasks.model import Model

DEFAULT_BEAM_TOKENS = 256
"""For a chat. Beams reserve their cache at the start, and a whole context would be too much."""


def make_job(body: Body, request: Request, model: Model[Bundle]) -> GenerationRequest:
    limits, inputs = services_of(request).limits, body.inputs()
    is_chat = isinstance(body, ChatRequest)
    field = "messages" if is_chat else "prompt"
    check_sizes(limits, field, len(inputs) * body.n, sum(map(size_of, inputs)))
    check_beam_size(limits, body.beam_size)
    max_tokens, schema = _max_tokens(body), body.response_format.enforced()
    if isinstance(body, ChatRequest) and body.top_logprobs and not body.logprobs:
        raise InvalidRequestError("top_logprobs needs logprobs to be true", param="top_logprobs")
    search = search_options(body, model, max_tokens)
    chat_tokens = None if search.sampling else DEFAULT_BEAM_TOKENS
    usual_tokens = chat_tokens if is_chat else DEFAULT_COMPLETION_TOKENS
    return GenerationRequest(
        inputs=inputs,
        replies=body.n,
        search=search,
        seed=body.seed,
        lengths=Lengths(body.min_tokens, body.min_length, max_tokens, usual_tokens),
        # JSON ends where its schema does. Cut anywhere else, it would be invalid.
        stops=body.stop if schema is None else (),
        schema=schema,
        echo=isinstance(body, CompletionRequest) and body.echo,
        deadline=deadline_of(request),
        streamed=body.stream,
        tenant=tenant_of(request),
    )


def _max_tokens(body: Body) -> int | None:
    most = body.max_tokens
    if isinstance(body, ChatRequest) and body.max_completion_tokens:
        if most not in (None, body.max_completion_tokens):
            raise InvalidRequestError(
                "max_tokens and max_completion_tokens differ; give only one", param="max_tokens"
            )
        most = body.max_completion_tokens
    if most is not None and body.min_tokens > most:
        raise InvalidRequestError(
            f"min_tokens is more than the {most} tokens that a reply may have", param="min_tokens"
        )
    return most
