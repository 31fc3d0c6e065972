"""The request body of `/v1/responses`, and the chat request that it amounts to."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from attendant.core.errors import quote
from attendant.service.api.fields import JsonObject, Text, whole_characters
from attendant.service.api.openai import conversation as chat
from attendant.service.api.openai import schemas
from attendant.service.api.openai.base import OpenAIBody, unsupported

STATELESS = "the server stores no responses, so send the whole conversation in input"
NEEDS_STATE = ("previous_response_id", "conversation", "prompt", "store", "background")
ITEM_TYPES = ("message", "function_call", "function_call_output", "reasoning")
PART_TYPES = ("input_text", "output_text", "reasoning_text", "summary_text")


class InputPart(OpenAIBody):
    IGNORED = ("annotations", "logprobs", "parsed", "prompt_cache_breakpoint")

    type: Literal["input_text", "output_text", "reasoning_text", "summary_text"]
    text: Text


class InputItem(OpenAIBody):
    """A message, a call, a call's output, or reasoning. An output item is an input item too."""

    IGNORED = ("id", "status", "phase", "summary", "parsed_arguments", "encrypted_content")
    REQUIRED: ClassVar = {
        "message": {"role", "content"},
        "function_call": {"call_id", "name", "arguments"},
        "function_call_output": {"call_id", "output"},
        "reasoning": set(),
    }

    type: Literal["message", "function_call", "function_call_output", "reasoning"] = "message"
    role: Literal["system", "developer", "user", "assistant"] = "assistant"
    content: list[InputPart] = Field(default=[])
    call_id: Text = ""
    name: Text = ""
    arguments: Text = ""
    output: list[InputPart] = Field(default=[])

    @model_validator(mode="before")
    @classmethod
    def _refuse_other_types(cls, item: object) -> object:
        kind = item.get("type") if isinstance(item, dict) else None
        if kind not in (None, *ITEM_TYPES):
            advice = STATELESS if kind == "item_reference" else f"send {', '.join(ITEM_TYPES)}"
            raise unsupported("input", f"an item of the type {quote(kind)}", advice)
        return item

    @field_validator(
        "content", "output", mode="before", json_schema_input_type=str | list[InputPart]
    )
    @classmethod
    def _parse_parts(cls, parts: object) -> object:
        if isinstance(parts, str):
            return [{"type": "input_text", "text": whole_characters(parts)}]
        for part in parts if isinstance(parts, list) else ():
            if isinstance(part, dict) and (kind := part.get("type")) not in (None, *PART_TYPES):
                raise unsupported("input", f"a content part of the type {quote(kind)}")
        return parts

    @model_validator(mode="after")
    def _check_fields_suit_type(self) -> Self:
        required, given = self.REQUIRED[self.type], self.model_fields_set - {"type"}
        if missing := required - given:
            raise ValueError(f"{min(missing)} is required in an item of the type {self.type}")
        optional = {"reasoning": {"content"}, "function_call_output": {"name"}}.get(self.type, ())
        if extra := given.difference(required, optional):
            raise ValueError(f"an item of the type {self.type} has no {min(extra)}")
        return self

    def as_message(self) -> chat.ChatMessage:
        text = "\n".join(part.text for part in (*self.content, *self.output))
        fields: dict[str, object] = {"role": self.role, "content": text}
        if self.type == "reasoning":
            fields = {"role": "assistant", "reasoning_content": text}
        elif self.type == "function_call":
            function = {"name": self.name, "arguments": self.arguments}
            fields = {
                "role": "assistant",
                "tool_calls": [{"id": self.call_id, "function": function}],
            }
        elif self.type == "function_call_output":
            fields = {"role": "tool", "tool_call_id": self.call_id, "content": text}
        return chat.ChatMessage.model_validate(fields)


class FunctionTool(chat.Function, chat.FunctionBody):
    IGNORED = ("output_schema",)
    UNSUPPORTED: ClassVar = {"defer_loading": [False], "allowed_callers": [["direct"]]}


class NamedFunction(chat.FunctionName, chat.FunctionBody):
    pass


class AllowedFunctions(OpenAIBody):
    type: Literal["allowed_tools"]
    mode: Literal["auto", "required"]
    tools: list[NamedFunction]


class TextFormat(OpenAIBody):
    type: Literal["text", "json_object", "json_schema"]
    name: Text | None = None
    description: Text | None = None
    strict: bool | None = None
    definition: JsonObject | None = Field(default=None, alias="schema")

    @model_validator(mode="after")
    def _check_type_matches_schema(self) -> Self:
        if (self.type == "json_schema") != (self.definition is not None):
            raise ValueError("the type json_schema and the field schema go together")
        return self

    def for_chat(self) -> schemas.ResponseFormat:
        schema = None if self.definition is None else {"schema": self.definition}
        return schemas.ResponseFormat.model_validate({"type": self.type, "json_schema": schema})


class TextOptions(OpenAIBody):
    UNSUPPORTED: ClassVar = {"verbosity": ["medium"]}

    format: TextFormat = TextFormat(type="text")


class ReasoningOptions(OpenAIBody):
    IGNORED = ("summary", "generate_summary")  # The reasoning is returned whole.

    effort: schemas.Effort | None = None


class ResponseRequest(schemas.DecodingOptions):
    IGNORED = (
        "user",
        "safety_identifier",
        "service_tier",
        "stream_options",
        "prompt_cache_key",
        "prompt_cache_options",
        "prompt_cache_retention",
        "max_tool_calls",  # It counts only the tools that OpenAI runs.
    )
    UNSUPPORTED: ClassVar = {
        "include": [[], ["reasoning.encrypted_content"]],
        "top_logprobs": [0],
        "truncation": ["disabled"],
        "context_management": [[]],
        "moderation": [],
    }
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"input": "Hello!", "max_output_tokens": 32}]}
    )

    input: list[InputItem] = Field(min_length=1, max_length=chat.MAX_PARTS, fail_fast=True)
    instructions: Text | None = Field(default=None, description="A system message.")
    max_output_tokens: schemas.Length | None = None
    tools: list[FunctionTool] = Field(default=[], max_length=chat.MAX_TOOLS, fail_fast=True)
    tool_choice: (
        Literal["none", "auto", "required"]
        | Annotated[NamedFunction | AllowedFunctions, Field(discriminator="type")]
    ) = "auto"
    parallel_tool_calls: bool = True
    text: TextOptions = TextOptions()
    reasoning: ReasoningOptions = ReasoningOptions()
    metadata: dict[Text, Text] = Field(default={}, description="Returned as it is.")
    chat_template_kwargs: chat.TemplateVariables = Field(default={})

    @model_validator(mode="before")
    @classmethod
    def _refuse_state(cls, body: object) -> object:
        if not isinstance(body, dict):
            return body
        for name in NEEDS_STATE:
            if body.get(name) not in (None, False):
                raise unsupported(name, name, STATELESS)
        return {name: value for name, value in body.items() if name not in NEEDS_STATE}

    @field_validator("input", mode="before", json_schema_input_type=str | list[InputItem])
    @classmethod
    def _parse_input(cls, items: object) -> object:
        if isinstance(items, str):
            return [{"role": "user", "content": whole_characters(items)}]
        chat.check_part_count(items, ("content", "output"))
        return items

    @field_validator("tool_choice", mode="before")
    @classmethod
    def _check_tool_choice(cls, choice: object) -> object:
        """Say what is wrong once, where pydantic would for each member of the union."""
        kind = choice.get("type") if isinstance(choice, dict) else None
        if kind == "function":
            return NamedFunction.model_validate(choice)
        if kind == "allowed_tools":
            return AllowedFunctions.model_validate(choice)
        if choice not in chat.MODES:
            raise ValueError(chat.BAD_CHOICE)
        return choice

    def as_chat(self) -> schemas.ChatRequest:
        """Its fields are validated, so the chat request is only put together."""
        decoding = self.model_fields_set & schemas.DecodingOptions.model_fields.keys()
        return schemas.ChatRequest.model_construct(
            **{name: getattr(self, name) for name in decoding},
            messages=self._messages(),
            tools=[
                chat.Tool.model_construct(type="function", function=tool) for tool in self.tools
            ],
            tool_choice=chat.ToolChoiceBody.model_validate(self._tool_choice()),
            parallel_tool_calls=self.parallel_tool_calls,
            max_tokens=self.max_output_tokens,
            response_format=self.text.format.for_chat(),
            reasoning_effort=self.reasoning.effort,
            chat_template_kwargs=self.chat_template_kwargs,
        )

    def _messages(self) -> list[chat.ChatMessage]:
        """The reasoning, the text and the calls of one reply are items, but make one message."""
        messages = [item.as_message() for item in self.input]
        if self.instructions:
            system = {"role": "system", "content": self.instructions}
            messages.insert(0, chat.ChatMessage.model_validate(system))
        joined = messages[:1]
        for message in messages[1:]:
            last = joined[-1]
            is_one_reply = last.role == message.role == "assistant" and not (
                message.reasoning_content or (message.content and (last.content or last.tool_calls))
            )
            if is_one_reply or {last.role, message.role} <= {"system", "developer"}:
                last.content += message.content
                last.tool_calls += message.tool_calls
            else:
                joined.append(message)
        return joined

    def _tool_choice(self) -> dict[str, Any]:
        if isinstance(choice := self.tool_choice, NamedFunction):
            return {"type": "function", "function": {"name": choice.name}}
        if isinstance(choice, str):
            return {"type": "allowed_tools", "allowed_tools": {"mode": choice}}
        tools = [{"type": "function", "function": {"name": tool.name}} for tool in choice.tools]
        return {"type": "allowed_tools", "allowed_tools": {"mode": choice.mode, "tools": tools}}
