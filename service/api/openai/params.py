"""Turns the body of a completion or a chat into a `GenerationRequest`.

Each setting comes from the body, or else from the model's defaults, or else from OpenAI's.
"""

from typing import Any

from fastapi import Request

from attendant.core.errors import InvalidRequestError
from attendant.runtime.bundle.generation_config import SAMPLING, GenerationConfig
from attendant.runtime.bundle.transformer import Manifest
from attendant.runtime.engine.request import Bans, SamplingParams, SearchOptions
from attendant.service.api.fields import check_beam_size, check_sizes
from attendant.service.api.openai.schemas import (
    DEFAULT_COMPLETION_TOKENS,
    ChatRequest,
    CompletionRequest,
)
from attendant.service.api.state import deadline_of, services_of, tenant_of
from attendant.service.tasks.generation.defaults import generation_defaults
from attendant.service.tasks.generation.request import GenerationRequest, prompt_size

Body = CompletionRequest | ChatRequest

DEFAULT_BEAM_CHAT_TOKENS = 256
"""A beam search reserves its KV cache at the start, so it cannot default to a full context."""
NOT_WITH_BEAMS = (
    "presence_penalty",
    "frequency_penalty",
    "logit_bias",
    "ignore_eos",
    "logprobs",
)
NOT_WITH_JSON = ("min_tokens", "min_length", "no_repeat_ngram_size", "ignore_eos")


def to_generation_request(body: Body, request: Request, manifest: Manifest) -> GenerationRequest:
    limits, prompts = services_of(request).limits, body.prompts()
    is_chat = isinstance(body, ChatRequest)
    field = "messages" if is_chat else "prompt"
    check_sizes(limits, field, len(prompts) * body.n, sum(map(prompt_size, prompts)))
    check_beam_size(limits, body.beam_size)
    max_tokens, json_schema = _max_tokens(body), body.response_format.enforced_schema()
    if isinstance(body, ChatRequest) and body.top_logprobs and not body.logprobs:
        raise InvalidRequestError("top_logprobs needs logprobs to be true", param="top_logprobs")
    search = _search_options(body, manifest, max_tokens)
    chat_tokens = None if search.sampling else DEFAULT_BEAM_CHAT_TOKENS
    return GenerationRequest(
        prompts=prompts,
        n=body.n,
        search=search,
        seed=body.seed,
        min_tokens=body.min_tokens,
        min_length=body.min_length,
        max_tokens=max_tokens,
        default_max_tokens=chat_tokens if is_chat else DEFAULT_COMPLETION_TOKENS,
        stop=body.stop if json_schema is None else (),  # A stop string would leave invalid JSON.
        stop_tokens=frozenset(body.stop_token_ids),
        json_schema=json_schema,
        tool_choice=body.allowed_calls(),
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


def _search_options(body: Body, manifest: Manifest, max_tokens: int | None) -> SearchOptions:
    """Choose between sampling and beam search.

    Fields that conflict with each other are refused. A default that conflicts with one is dropped.
    """
    defaults = generation_defaults(manifest)
    constraints = _constraining_fields(body)
    if constraints and (conflicts := _changed_fields(body, NOT_WITH_JSON)):
        raise _conflict(conflicts[0], constraints[0])
    # The model's bans do not suit JSON, which repeats itself and ends where its schema does.
    bans = Bans() if constraints else _bans(body, defaults, manifest)
    if (beam_size := _beam_size(body, defaults, max_tokens)) == 1:
        return SearchOptions(sampling=_sampling_params(body, defaults, bans))
    return SearchOptions(
        beam_size,
        _setting(body, defaults, "length_penalty"),
        bans=bans,
        repetition_penalty=_setting(body, defaults, "repetition_penalty"),
        renormalize=bool(defaults.renormalize_logits),
        early_stopping=True if defaults.early_stopping is None else defaults.early_stopping,
        forces_end=defaults.forces_end,
    )


def _beam_size(body: Body, defaults: GenerationConfig, max_tokens: int | None) -> int:
    conflicts = _sampling_fields(body) + _changed_fields(body, NOT_WITH_BEAMS)
    conflicts += _constraining_fields(body)
    if "beam_size" not in body.model_fields_set:
        default = defaults.num_beams or 1
        return 1 if conflicts or max_tokens == 0 or body.n > default else default
    if body.beam_size == 1:
        return 1
    if conflicts:
        raise _conflict(conflicts[0], "beam_size")
    if max_tokens == 0:
        raise InvalidRequestError("a beam search writes at least one token", param="max_tokens")
    if body.n > body.beam_size:
        raise InvalidRequestError(
            f"a beam_size of {body.beam_size} gives at most that many replies", param="n"
        )
    return body.beam_size


def _constraining_fields(body: Body) -> list[str]:
    """The fields that hold the reply to a grammar."""
    is_on = {
        "response_format": body.response_format.enforced_schema() is not None,
        "tools": bool(body.allowed_calls().names),
    }
    return [name for name in is_on if is_on[name]]


def _sampling_fields(body: Body) -> list[str]:
    """The fields that ask for sampling. Many clients send each with a value that turns it off."""
    is_on = {
        "temperature": "temperature" in body.model_fields_set and body.temperature > 0,
        "top_k": body.top_k > 0,
        "top_p": body.top_p < 1,
        "min_p": body.min_p > 0,
    }
    return [name for name in SAMPLING if is_on[name]]


def _sampling_params(body: Body, defaults: GenerationConfig, bans: Bans) -> SamplingParams:
    settings = {name: _setting(body, defaults, name) for name in (*SAMPLING, "repetition_penalty")}
    model_is_greedy = defaults.do_sample is False or (defaults.num_beams or 1) > 1
    if model_is_greedy and not _sampling_fields(body) and body.n == 1:
        settings["temperature"] = 0
    if isinstance(body, CompletionRequest):
        log_probs, echo = body.logprobs, body.echo
    else:
        log_probs, echo = body.top_logprobs if body.logprobs else None, False
    return SamplingParams(
        **settings,
        presence_penalty=body.presence_penalty,
        frequency_penalty=body.frequency_penalty,
        logit_bias={int(token): bias for token, bias in body.logit_bias.items()},
        bans=bans,
        ignore_eos=body.ignore_eos,
        log_probs=log_probs,
        score_prompt=echo and log_probs is not None,
    )


def _bans(body: Body, defaults: GenerationConfig, manifest: Manifest) -> Bans:
    if body.model_fields_set & {"min_length", "min_tokens"}:
        min_length, min_tokens = body.min_length, body.min_tokens
    elif defaults.min_new_tokens is None:
        min_length, min_tokens = defaults.min_length or 0, 0
    else:
        min_length, min_tokens = 0, max(defaults.min_new_tokens - defaults.forces_start, 0)
    words = defaults.bad_words_ids or ()
    single = {word[0] for word in words if len(word) == 1} - manifest.end_tokens
    return Bans(
        min_length=min_length,
        min_tokens=min_tokens,
        no_repeat_ngram_size=_setting(body, defaults, "no_repeat_ngram_size"),
        suppressed=tuple(single.union(defaults.tokens("suppress_tokens"), manifest.banned_tokens)),
        suppressed_first=defaults.tokens("begin_suppress_tokens"),
        bad_words=tuple(word for word in words if len(word) > 1),
    )


def _setting(body: Body, defaults: GenerationConfig, name: str) -> Any:
    default = None if name in body.model_fields_set else getattr(defaults, name)
    return getattr(body, name) if default is None else default


def _changed_fields(body: Body, names: tuple[str, ...]) -> list[str]:
    fields = type(body).model_fields
    return [name for name in names if getattr(body, name) != fields[name].default]


def _conflict(name: str, other: str) -> InvalidRequestError:
    return InvalidRequestError(
        f"{name} is not supported together with {other}; leave one of them out",
        param=name,
        code="unsupported_parameter",
    )
