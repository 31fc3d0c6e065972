"""How a request is decoded: by its own fields, then the model's defaults, then OpenAI's."""

from dataclasses import replace
from typing import Any

from attendant.core.errors import InvalidRequestError
from attendant.runtime.bundle.generation_config import SAMPLING, GenerationConfig
from attendant.runtime.bundle.transformer import Bundle
from attendant.runtime.engine.request import Bans, SamplingParams, SearchOptions
from attendant.service.api.openai.requests import ChatRequest, CompletionRequest
from attendant.service.tasks.model import Model

Body = CompletionRequest | ChatRequest

NOT_WITH_BEAMS = (
    "presence_penalty",
    "frequency_penalty",
    "logit_bias",
    "ignore_eos",
    "logprobs",
    "response_format",
)
NOT_WITH_JSON = ("min_tokens", "min_length", "no_repeat_ngram_size", "ignore_eos")


def search_options(body: Body, model: Model[Bundle], max_tokens: int | None) -> SearchOptions:
    """Refuses fields that contradict each other. A default that contradicts one gives way."""
    defaults, has_schema = (
        (model.bundle.manifest.generation or GenerationConfig()),
        body.response_format.enforced() is not None,
    )
    if has_schema and (changed := _changed(body, NOT_WITH_JSON)):
        raise _clash(changed[0], "response_format")
    # Most JSON repeats itself, and ends when its schema says so.
    bans = Bans() if has_schema else _bans(body, model)
    if (beam_size := _beam_size(body, defaults, max_tokens)) == 1:
        return SearchOptions(sampling=replace(_sampling(body, defaults), bans=bans))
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
    clashes = _asks_for_sampling(body) + _changed(body, NOT_WITH_BEAMS)
    if "beam_size" not in body.model_fields_set:
        usual = defaults.num_beams or 1
        return 1 if clashes or max_tokens == 0 or body.n > usual else usual
    if body.beam_size == 1:
        return 1
    if clashes:
        raise _clash(clashes[0], "beam_size")
    if max_tokens == 0:
        raise InvalidRequestError("a beam search writes at least one token", param="max_tokens")
    if body.n > body.beam_size:
        raise InvalidRequestError(
            f"a beam_size of {body.beam_size} gives at most that many replies", param="n"
        )
    return body.beam_size


def _asks_for_sampling(body: Body) -> list[str]:
    """The fields that do. Many clients send each filter with the value that turns it off."""
    asks = {
        "temperature": "temperature" in body.model_fields_set and body.temperature > 0,
        "top_k": body.top_k > 0,
        "top_p": body.top_p < 1,
        "min_p": body.min_p > 0,
    }
    return [name for name in SAMPLING if asks[name]]


def _sampling(body: Body, defaults: GenerationConfig) -> SamplingParams:
    settings = {name: _setting(body, defaults, name) for name in (*SAMPLING, "repetition_penalty")}
    is_greedy = defaults.do_sample is False or (defaults.num_beams or 1) > 1
    if is_greedy and not _asks_for_sampling(body) and body.n == 1:
        settings["temperature"] = 0
    log_probs = _log_probs(body)
    return SamplingParams(
        **settings,
        presence_penalty=body.presence_penalty,
        frequency_penalty=body.frequency_penalty,
        logit_bias={int(token): bias for token, bias in body.logit_bias.items()},
        ignore_eos=body.ignore_eos,
        log_probs=log_probs,
        score_prompt=isinstance(body, CompletionRequest) and body.echo and log_probs is not None,
    )


def _bans(body: Body, model: Model[Bundle]) -> Bans:
    defaults, manifest = (
        (model.bundle.manifest.generation or GenerationConfig()),
        model.bundle.manifest,
    )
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


def _log_probs(body: Body) -> int | None:
    if isinstance(body, CompletionRequest):
        return body.logprobs
    return body.top_logprobs if body.logprobs else None


def _setting(body: Body, defaults: GenerationConfig, name: str) -> Any:
    usual = None if name in body.model_fields_set else getattr(defaults, name)
    return getattr(body, name) if usual is None else usual


def _changed(body: Body, names: tuple[str, ...]) -> list[str]:
    fields = type(body).model_fields
    return [name for name in names if getattr(body, name) != fields[name].default]


def _clash(name: str, other: str) -> InvalidRequestError:
    return InvalidRequestError(
        f"{name} is not supported together with {other}; leave one of them out",
        param=name,
        code="unsupported_parameter",
    )
