"""The route `/v1/responses`, which writes a chat's reply as OpenAI's output items and events."""

import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from itertools import count
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from attendant.core.errors import AttendantError
from attendant.core.warnings import ResultWarning
from attendant.service.api.errors import describe
from attendant.service.api.openai.base import is_absent, new_id
from attendant.service.api.openai.params import to_generation_request
from attendant.service.api.openai.responses_request import ResponseRequest
from attendant.service.api.openai.routes import PromptRoute
from attendant.service.api.responses import WHOLE_OR_STREAMED, NamedEventStream
from attendant.service.api.state import services_of
from attendant.service.tasks.generation.request import ChoiceDelta, GenerationOutput, TokenCounts

FIELD_NAMES = {
    "messages": "input",
    "max_tokens": "max_output_tokens",
    "response_format": "text.format",
    "reasoning_effort": "reasoning.effort",
}
"""What a chat's fields are called here."""

Status = Literal["in_progress", "completed", "incomplete"]


class OutputText(BaseModel):
    type: Literal["output_text"] = "output_text"
    text: str = ""
    annotations: tuple[()] = ()
    logprobs: tuple[()] = ()


class ReasoningText(BaseModel):
    type: Literal["reasoning_text"] = "reasoning_text"
    text: str = ""


class MessageItem(BaseModel):
    type: Literal["message"] = "message"
    id: str = Field(default_factory=lambda: new_id("msg"))
    status: Status = "in_progress"
    role: Literal["assistant"] = "assistant"
    content: list[OutputText] = []


class ReasoningItem(BaseModel):
    type: Literal["reasoning"] = "reasoning"
    id: str = Field(default_factory=lambda: new_id("rs"))
    status: Status = "in_progress"
    summary: tuple[()] = ()
    content: list[ReasoningText] = []


class FunctionCallItem(BaseModel):
    type: Literal["function_call"] = "function_call"
    id: str = Field(default_factory=lambda: new_id("fc"))
    status: Status = "in_progress"
    call_id: str = Field(default_factory=lambda: new_id("call"))
    name: str
    arguments: str = Field(default="", description="In JSON.")


OutputItem = MessageItem | ReasoningItem | FunctionCallItem


class ResponseUsage(BaseModel):
    input_tokens: int
    input_tokens_details: dict[str, int]
    output_tokens: int
    output_tokens_details: dict[str, int]
    total_tokens: int


class ResponseObject(BaseModel):
    """It also repeats the request's settings, such as `tools` and `temperature`."""

    model_config = ConfigDict(extra="allow")

    id: str = Field(default_factory=lambda: new_id("resp"))
    object: Literal["response"] = "response"
    created_at: int = Field(default_factory=lambda: int(time.time()))
    model: str
    status: Status | Literal["failed"] = "in_progress"
    error: dict[str, str] | None = None
    incomplete_details: dict[str, str] | None = None
    output: list[OutputItem] = []
    usage: ResponseUsage | None = None
    warnings: list[ResultWarning] = Field(
        default=[], exclude_if=is_absent, description="Extension."
    )


class Event(BaseModel):
    model_config = ConfigDict(extra="allow")

    type: str
    sequence_number: int


router = APIRouter(prefix="/v1", tags=["Generation"], route_class=PromptRoute)


@router.post("/responses", response_model=ResponseObject, responses=WHOLE_OR_STREAMED)
async def respond(body: ResponseRequest, request: Request) -> Response | ResponseObject:
    """Reply to a conversation, as OpenAI's Responses API does. Nothing is stored."""
    model = services_of(request).registry.find(body.model, "chat")
    with _own_field_names():
        generation = to_generation_request(body.as_chat(), request, model.bundle.manifest)
    sampling = generation.search.sampling
    settings = body.model_dump(
        include={"instructions", "tools", "tool_choice", "text", "reasoning"},
        by_alias=True,
        exclude_none=True,
    )
    response = ResponseObject(
        model=model.name,
        **settings,
        **body.model_dump(include={"max_output_tokens", "parallel_tool_calls", "metadata"}),
        **{
            "temperature": sampling.temperature if sampling else 0,
            "top_p": sampling.top_p if sampling else 1,
            "store": False,
        },
    )
    events = EventWriter(response).events(model.run(generation))
    if body.stream:
        return NamedEventStream(events)
    async with aclosing(events):
        async for _ in events:
            pass
    return response


class EventWriter:
    """Builds a response, and tells of each step in an event.

    An event refers to the response's own items, so it has to be sent before the next is asked for.
    """

    def __init__(self, response: ResponseObject) -> None:
        self._response = response
        self._numbers = count()
        self._item: OutputItem | None = None

    async def events(self, outputs: AsyncGenerator[GenerationOutput]) -> AsyncGenerator[Event]:
        async with aclosing(outputs):
            with _own_field_names():
                output = await anext(outputs)  # Before any event, so that a refusal is a 4xx.
            yield self._event("created", response=self._response)
            yield self._event("in_progress", response=self._response)
            status: Status = "completed"
            try:
                while isinstance(output, ChoiceDelta):
                    for event in self._add(output):
                        yield event
                    status = "incomplete" if output.finish_reason == "length" else "completed"
                    output = await anext(outputs)
            except Exception as failure:
                for event in self._fail(failure):
                    yield event
                raise
        for event in self._finish(status, output):
            yield event

    def _add(self, delta: ChoiceDelta) -> Iterator[Event]:
        self._response.warnings += delta.warnings
        if delta.reasoning:
            yield from self._add_text(ReasoningItem, delta.reasoning)
        if delta.text:
            yield from self._add_text(MessageItem, delta.text)
        for call in delta.calls:
            if call.name is not None:
                yield from self._open(FunctionCallItem(name=call.name))
            if call.arguments:
                assert isinstance(self._item, FunctionCallItem)
                self._item.arguments += call.arguments
                yield self._item_event("function_call_arguments.delta", delta=call.arguments)

    def _add_text(self, kind: type[MessageItem | ReasoningItem], text: str) -> Iterator[Event]:
        if not isinstance(self._item, kind):
            yield from self._open(kind())
        assert isinstance(self._item, MessageItem | ReasoningItem)
        self._item.content[0].text += text
        yield self._text_event(self._item.content[0], "delta", delta=text)

    def _open(self, item: OutputItem) -> Iterator[Event]:
        yield from self._close("completed")
        self._item = item
        self._response.output.append(item)
        yield self._event("output_item.added", output_index=self._index, item=item)
        if isinstance(item, MessageItem):
            item.content.append(OutputText())
        elif isinstance(item, ReasoningItem):
            item.content.append(ReasoningText())
        else:
            return
        yield self._item_event("content_part.added", content_index=0, part=item.content[0])

    def _close(self, status: Status) -> Iterator[Event]:
        if (item := self._item) is None:
            return
        if isinstance(item, FunctionCallItem):
            fields = {"name": item.name, "arguments": item.arguments}
            yield self._item_event("function_call_arguments.done", **fields)
        else:
            yield self._text_event(part := item.content[0], "done", text=part.text)
            yield self._item_event("content_part.done", content_index=0, part=part)
        item.status = status
        yield self._event("output_item.done", output_index=self._index, item=item)

    def _finish(self, status: Status, counts: TokenCounts) -> Iterator[Event]:
        if status == "completed" and not isinstance(self._item, MessageItem | FunctionCallItem):
            yield from self._open(MessageItem())  # An empty reply is a reply too.
        yield from self._close(status)
        self._response.status, self._response.usage = status, _usage(counts)
        if status == "incomplete":
            self._response.incomplete_details = {"reason": "max_output_tokens"}
        yield self._event(status, response=self._response)

    def _fail(self, failure: Exception) -> Iterator[Event]:
        error = describe(failure)[1].error
        fields = error.model_dump(exclude={"type"})
        # OpenAI's client raises only for an event that has the key `error`.
        yield self._event("error", prefix="", error=error, **fields)
        self._response.status = "failed"
        self._response.error = {"code": "server_error", "message": error.message}
        yield self._event("failed", response=self._response)

    @property
    def _index(self) -> int:
        return len(self._response.output) - 1

    def _text_event(self, part: OutputText | ReasoningText, step: str, **fields: Any) -> Event:
        fields |= {"logprobs": []} if isinstance(part, OutputText) else {}
        return self._item_event(f"{part.type}.{step}", content_index=0, **fields)

    def _item_event(self, kind: str, **fields: Any) -> Event:
        assert self._item is not None
        return self._event(kind, item_id=self._item.id, output_index=self._index, **fields)

    def _event(self, kind: str, prefix: str = "response.", **fields: Any) -> Event:
        return Event(type=prefix + kind, sequence_number=next(self._numbers), **fields)


def _usage(counts: TokenCounts) -> ResponseUsage:
    return ResponseUsage(
        input_tokens=counts.prompt_tokens,
        input_tokens_details={"cached_tokens": counts.cached_tokens, "cache_write_tokens": 0},
        output_tokens=counts.completion_tokens,
        output_tokens_details={"reasoning_tokens": counts.reasoning_tokens},
        total_tokens=counts.prompt_tokens + counts.completion_tokens,
    )


@contextmanager
def _own_field_names() -> Iterator[None]:
    """Have an error about the chat speak of the fields that the user sent."""
    try:
        yield
    except AttendantError as error:
        message = str(error).replace("shorten the messages", "shorten the input")
        for name in FIELD_NAMES.keys() - {"messages"}:
            message = message.replace(name, FIELD_NAMES[name])
        error.args, error.param = (message,), FIELD_NAMES.get(error.param or "", error.param)
        raise
