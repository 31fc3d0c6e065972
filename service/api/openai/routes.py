"""The completion and chat routes, and the writers that give their outputs OpenAI's shapes."""

import time
import uuid
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from dataclasses import replace
from itertools import groupby
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from attendant.core.concurrency import offload
from attendant.runtime.bundle.transformer import Bundle
from attendant.runtime.chat.reply_parser import CallDelta
from attendant.runtime.engine.request import SampledToken
from attendant.service.api.json_body import VALUES_BESIDE_TEXTS, JsonRoute, ValueLimit
from attendant.service.api.openai import schemas
from attendant.service.api.openai.base import new_id
from attendant.service.api.openai.params import Body, to_generation_request
from attendant.service.api.responses import WHOLE_OR_STREAMED, EventStream
from attendant.service.api.state import services_of
from attendant.service.config.schema import Limits
from attendant.service.tasks.generation.request import ChoiceDelta, GenerationOutput, TokenCounts
from attendant.service.tasks.model import Model

CHARACTERS_PER_TOKEN = 4


class PromptRoute(JsonRoute):
    """A route whose body may hold token ids, as many as the longest allowed text would have."""

    def value_limit(self, limits: Limits) -> ValueLimit:
        most = limits.characters // CHARACTERS_PER_TOKEN + VALUES_BESIDE_TEXTS
        return ValueLimit(most, "send it in parts", "too_many_values")


router = APIRouter(prefix="/v1", tags=["Generation"], route_class=PromptRoute)


@router.post("/completions", response_model=schemas.Completion, responses=WHOLE_OR_STREAMED)
async def complete(body: schemas.CompletionRequest, request: Request) -> Response:
    """Continue a text. An encoder-decoder model takes it as its source instead."""
    model = services_of(request).registry.find(body.model, "completion")
    return await _generate(body, request, model, CompletionWriter)


@router.post(
    "/chat/completions", response_model=schemas.ChatCompletion, responses=WHOLE_OR_STREAMED
)
async def chat(body: schemas.ChatRequest, request: Request) -> Response:
    """Reply to a conversation. The model's chat template turns the messages into a prompt."""
    model = services_of(request).registry.find(body.model, "chat")
    return await _generate(body, request, model, ChatWriter)


async def _generate(
    body: Body, request: Request, model: Model[Bundle], writer_type: type["ResponseWriter"]
) -> Response:
    generation = to_generation_request(body, request, model.bundle.manifest)
    writer = writer_type(model.name, generation.wants_logprobs)
    outputs = model.run(generation)
    if body.stream:
        return EventStream(writer.stream(outputs, body.stream_options.include_usage))
    return Response(await writer.collect(outputs), media_type="application/json")


class ResponseWriter(ABC):
    """Turns the outputs of one request into a stream of chunks, or into one JSON response."""

    id_prefix: str
    response_type: type[schemas.Completion | schemas.ChatCompletion]
    chunk_type: type[schemas.Completion | schemas.ChatCompletionChunk]

    def __init__(self, model: str, with_logprobs: bool) -> None:
        response_id, now = f"{self.id_prefix}-{uuid.uuid4().hex}", int(time.time())
        self._header: dict[str, Any] = {"id": response_id, "created": now, "model": model}
        self._with_logprobs = with_logprobs

    async def stream(
        self, outputs: AsyncGenerator[GenerationOutput], include_usage: bool
    ) -> AsyncGenerator[BaseModel]:
        async with aclosing(outputs):
            while isinstance(output := await anext(outputs), ChoiceDelta):
                for choice in self._chunk_choices(output):
                    yield self.chunk_type(**self._header, usage=None, choices=[choice])
        if include_usage:
            yield self.chunk_type(**self._header, usage=_usage(output), choices=[])

    async def collect(self, outputs: AsyncGenerator[GenerationOutput]) -> str:
        deltas: dict[int, list[ChoiceDelta]] = defaultdict(list)
        async with aclosing(outputs):
            while isinstance(output := await anext(outputs), ChoiceDelta):
                deltas[output.index].append(output)
        choices = [_concatenate(deltas[index]) for index in sorted(deltas)]
        usage = _usage(output)
        return await offload(lambda: self._json(choices, usage), inline=not self._with_logprobs)

    def _json(self, choices: Sequence[ChoiceDelta], usage: schemas.CompletionUsage) -> str:
        """Serialize a choice at a time: logprobs take far more memory as objects than as JSON."""
        items = ",".join(self._choice(choice).model_dump_json() for choice in choices)
        empty = self.response_type(**self._header, usage=usage, choices=[])
        header = empty.model_dump_json(exclude={"choices"}).removesuffix("}")
        return f'{header},"choices":[{items}]}}'

    def _has_content(self, delta: ChoiceDelta) -> bool:
        has_logprobs = self._with_logprobs and delta.tokens
        return bool(delta.text or delta.reasoning or delta.calls or has_logprobs)

    @abstractmethod
    def _choice(self, delta: ChoiceDelta) -> BaseModel:
        """A whole choice, for a response that is not streamed."""

    @abstractmethod
    def _chunk_choices(self, delta: ChoiceDelta) -> Iterator[Any]:
        """What to stream for a delta. Each item is sent as a chunk of its own."""


class CompletionWriter(ResponseWriter):
    id_prefix = "cmpl"
    response_type = chunk_type = schemas.Completion

    def _chunk_choices(self, delta: ChoiceDelta) -> Iterator[schemas.CompletionChoice]:
        if self._has_content(delta) or delta.finish_reason:
            yield self._choice(delta)

    def _choice(self, delta: ChoiceDelta) -> schemas.CompletionChoice:
        return schemas.CompletionChoice(
            index=delta.index,
            text=delta.text,
            logprobs=_completion_logprobs(delta) if self._with_logprobs else None,
            finish_reason=delta.finish_reason,
            warnings=list(delta.warnings),
        )


class ChatWriter(ResponseWriter):
    id_prefix = "chatcmpl"
    response_type = schemas.ChatCompletion
    chunk_type = schemas.ChatCompletionChunk

    def __init__(self, model: str, with_logprobs: bool) -> None:
        super().__init__(model, with_logprobs)
        self._started: set[int] = set()

    def _chunk_choices(self, delta: ChoiceDelta) -> Iterator[schemas.ChunkChoice]:
        """The role and the finish reason get their own chunks, where some clients read no text."""
        if (index := delta.index) not in self._started:
            self._started.add(index)
            role = schemas.MessageDelta(role="assistant", content="")
            yield schemas.ChunkChoice(index=index, delta=role)
        if self._has_content(delta):
            content = schemas.MessageDelta(
                content=delta.text if delta.text or not (delta.reasoning or delta.calls) else None,
                reasoning_content=delta.reasoning or None,
                tool_calls=list(map(_call_delta, _merged(delta.calls))),
            )
            logprobs = _chat_logprobs(delta) if self._with_logprobs else None
            yield schemas.ChunkChoice(index=index, delta=content, logprobs=logprobs)
        if reason := delta.finish_reason:
            warnings = list(delta.warnings)
            yield schemas.ChunkChoice(
                index=index, delta=schemas.MessageDelta(), finish_reason=reason, warnings=warnings
            )

    def _choice(self, delta: ChoiceDelta) -> schemas.ChatChoice:
        calls = [_call_delta(call).model_dump() for call in _merged(delta.calls)]
        message = schemas.AssistantMessage(
            content=(delta.text or None) if calls else delta.text,
            reasoning_content=delta.reasoning or None,
            tool_calls=list(map(schemas.MessageToolCall.model_validate, calls)),
        )
        return schemas.ChatChoice(
            index=delta.index,
            message=message,
            logprobs=_chat_logprobs(delta) if self._with_logprobs else None,
            finish_reason=delta.finish_reason,
            warnings=list(delta.warnings),
        )


def _concatenate(deltas: Sequence[ChoiceDelta]) -> ChoiceDelta:
    return replace(
        deltas[-1],
        text="".join(delta.text for delta in deltas),
        tokens=[token for delta in deltas for token in delta.tokens],
        token_bytes=dict(item for delta in deltas for item in delta.token_bytes.items()),
        reasoning="".join(delta.reasoning for delta in deltas),
        calls=[call for delta in deltas for call in delta.calls],
    )


def _merged(calls: Sequence[CallDelta]) -> Iterator[CallDelta]:
    """One delta for each call."""
    for _, group in groupby(calls, key=lambda call: call.index):
        parts = list(group)
        yield replace(parts[0], arguments="".join(part.arguments for part in parts))


def _call_delta(call: CallDelta) -> schemas.ToolCallDelta:
    function = schemas.FunctionDelta(name=call.name, arguments=call.arguments)
    if call.name is None:
        return schemas.ToolCallDelta(index=call.index, function=function)
    call_id = new_id("call")
    return schemas.ToolCallDelta(index=call.index, id=call_id, type="function", function=function)


def _usage(counts: TokenCounts) -> schemas.CompletionUsage:
    return schemas.CompletionUsage(
        prompt_tokens=counts.prompt_tokens,
        completion_tokens=counts.completion_tokens,
        total_tokens=counts.prompt_tokens + counts.completion_tokens,
        prompt_tokens_details=schemas.PromptTokensDetails(cached_tokens=counts.cached_tokens),
        completion_tokens_details=schemas.CompletionTokensDetails(
            reasoning_tokens=counts.reasoning_tokens
        ),
    )


def _completion_logprobs(delta: ChoiceDelta) -> schemas.CompletionLogprobs:
    def name(token: int) -> str:
        try:
            return delta.token_bytes[token].decode()
        except UnicodeDecodeError:
            return "bytes:" + delta.token_bytes[token].decode("ascii", "backslashreplace")

    def top_logprobs(token: SampledToken) -> dict[str, float] | None:
        if token.log_prob is None:
            return None
        entries = (*token.alternatives, (token.id, token.log_prob))  # Always with the chosen one.
        return {name(each): log_prob for each, log_prob in entries}

    tokens = [each.token for each in delta.tokens]
    return schemas.CompletionLogprobs(
        tokens=[name(token.id) for token in tokens],
        token_logprobs=[token.log_prob for token in tokens],
        top_logprobs=[top_logprobs(token) for token in tokens],
        text_offset=[each.offset for each in delta.tokens],
    )


def _chat_logprobs(delta: ChoiceDelta) -> schemas.ChatLogprobs:
    def entry(token: int, log_prob: float) -> schemas.TopLogprob:
        data = delta.token_bytes[token]
        name = data.decode(errors="backslashreplace")
        return schemas.TopLogprob(token=name, logprob=log_prob, bytes=list(data))

    content = [
        schemas.TokenLogprob(
            **dict(entry(token.id, token.log_prob or 0.0)),
            top_logprobs=[entry(*alternative) for alternative in token.alternatives],
        )
        for token in (each.token for each in delta.tokens)
    ]
    return schemas.ChatLogprobs(content=content)
