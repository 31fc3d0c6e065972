"""From a body to a job, refusing fields that contradict each other."""

from fastapi import Request

from attendant.service.engine.request import Sampling
from attendant.service.errors import InvalidRequestError
from attendant.service.generation.generator import size_of
from attendant.service.generation.job import Job
from attendant.service.http.fields import check_beam_size, check_sizes
from attendant.service.http.openai.requests import (
    DEFAULT_COMPLETION_TOKENS,
    ChatRequest,
    CompletionRequest,
)
from attendant.service.http.state import deadline_of, services_of, tenant_of

Body = CompletionRequest | ChatRequest

NOT_WITH_BEAMS = (
    "presence_penalty",
    "frequency_penalty",
    "repetition_penalty",
    "logit_bias",
    "top_p",
    "min_p",
    "min_tokens",
    "ignore_eos",
    "stop",
    "logprobs",
    "response_format",
)
DEFAULT_BEAM_TOKENS = 256
"""For a chat. Beams reserve their cache at the start, and a whole context would be too much."""
NOT_WITH_JSON = ("min_tokens", "ignore_eos")


def make_job(body: Body, request: Request) -> Job:
    limits, inputs = services_of(request).limits, body.inputs()
    is_chat = isinstance(body, ChatRequest)
    field = "messages" if is_chat else "prompt"
    check_sizes(limits, field, len(inputs) * body.n, sum(map(size_of, inputs)))
    check_beam_size(limits, body.beam_size)
    max_tokens, log_probs = _max_tokens(body), _log_probs(body)
    echo = isinstance(body, CompletionRequest) and body.echo
    if body.beam_size > 1:
        _check_beams(body, max_tokens)
    if (schema := body.response_format.enforced()) is not None:
        _refuse_changed(body, NOT_WITH_JSON, "response_format")
    chat_tokens = DEFAULT_BEAM_TOKENS if body.beam_size > 1 else None
    sampling = Sampling(
        temperature=body.temperature,
        top_k=body.top_k,
        top_p=body.top_p,
        min_p=body.min_p,
        presence_penalty=body.presence_penalty,
        frequency_penalty=body.frequency_penalty,
        repetition_penalty=body.repetition_penalty,
        logit_bias={int(token): bias for token, bias in body.logit_bias.items()},
        min_tokens=body.min_tokens,
        ignore_eos=body.ignore_eos,
        log_probs=log_probs,
        score_prompt=echo and log_probs is not None,
    )
    return Job(
        inputs=inputs,
        replies=body.n,
        sampling=sampling,
        beam_size=body.beam_size,
        seed=body.seed,
        max_tokens=max_tokens,
        default_max_tokens=chat_tokens if is_chat else DEFAULT_COMPLETION_TOKENS,
        stops=body.stop,
        schema=schema,
        echo=echo,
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


def _log_probs(body: Body) -> int | None:
    if isinstance(body, CompletionRequest):
        return body.logprobs
    if body.top_logprobs and not body.logprobs:
        raise InvalidRequestError("top_logprobs needs logprobs to be true", param="top_logprobs")
    return body.top_logprobs if body.logprobs else None


def _check_beams(body: Body, max_tokens: int | None) -> None:
    _refuse_changed(body, NOT_WITH_BEAMS, "beam_size")
    if body.temperature and "temperature" in body.model_fields_set:
        raise _clash("temperature", "beam_size")
    if body.top_k > 0:
        raise _clash("top_k", "beam_size")
    if max_tokens == 0:
        raise InvalidRequestError("a beam search writes at least one token", param="max_tokens")
    if body.n > body.beam_size:
        raise InvalidRequestError(
            f"a beam_size of {body.beam_size} gives at most that many replies", param="n"
        )


def _refuse_changed(body: Body, names: tuple[str, ...], other: str) -> None:
    for name in names:
        if getattr(body, name) != type(body).model_fields[name].default:
            raise _clash(name, other)


def _clash(name: str, other: str) -> InvalidRequestError:
    return InvalidRequestError(
        f"{name} is not supported together with {other}; leave one of them out",
        param=name,
        code="unsupported_parameter",
    )
