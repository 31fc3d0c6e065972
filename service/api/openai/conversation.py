"""The messages and tools of a chat request."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from attendant.core.errors import InvalidRequestError, quote, quote_all
from attendant.runtime.chat.reply_format import ToolChoice
from attendant.runtime.chat.tool_format import Message
from attendant.runtime.chat_template import Conversation
from attendant.service.api.fields import JsonObject, Text, whole_characters
from attendant.service.api.openai.base import OpenAIBody, unsupported

MAX_PARTS = 4096
MAX_TOOLS = 128
MODES = ("none", "auto", "required")
BAD_CHOICE = "should be 'none', 'auto', 'required' or an object that names a function"


TemplateVariables = Annotated[
    JsonObject, Field(description="Extension: for the chat template, such as `enable_thinking`.")
]
ToolName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:/-]{1,128}$")]


class TextPart(OpenAIBody):
    IGNORED = ("prompt_cache_breakpoint",)

    type: Literal["text"]
    text: Text


class FunctionCall(OpenAIBody):
    IGNORED = ("parsed_arguments",)

    name: Text
    arguments: Text = Field(default="", description="In JSON.")


class ToolCall(OpenAIBody):
    IGNORED = ("index",)

    id: Text
    type: Literal["function"] = "function"
    function: FunctionCall


class ChatMessage(OpenAIBody):
    IGNORED = ("annotations", "parsed")
    UNSUPPORTED: ClassVar = {"function_call": [], "audio": [], "refusal": []}

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: list[TextPart] = Field(
        default=[], description="Parts are joined by line breaks. An assistant's may be null."
    )
    name: Text | None = None
    tool_calls: list[ToolCall] = Field(default=[], description="An assistant's calls.")
    tool_call_id: Text | None = Field(default=None, description="The call that a tool answers.")
    reasoning_content: Text | None = Field(
        default=None, description="Extension: an assistant's reasoning."
    )

    @field_validator("content", mode="before", json_schema_input_type=str | list[TextPart])
    @classmethod
    def _parse_content(cls, content: object) -> object:
        if isinstance(content, str):
            return [{"type": "text", "text": whole_characters(content)}]
        if not isinstance(content, list):
            raise ValueError("should be a string or a list of text parts")
        for part in content:
            if isinstance(part, dict) and (kind := part.get("type", "text")) != "text":
                raise unsupported("messages", f"a content part of the type {quote(kind)}")
        return content

    @model_validator(mode="after")
    def _check_fields_suit_role(self) -> Self:
        if self.role != "assistant" and "content" not in self.model_fields_set:
            raise ValueError(f"content is required in a {self.role} message")
        if self.role != "assistant" and (self.tool_calls or self.reasoning_content):
            raise ValueError("only an assistant message has tool_calls or reasoning_content")
        if (self.role == "tool") != (self.tool_call_id is not None):
            raise ValueError("the role tool and the field tool_call_id go together")
        return self

    def for_template(self) -> Message:
        message: dict[str, Any] = {
            "role": "system" if self.role == "developer" else self.role,
            "content": "\n".join(part.text for part in self.content),
            "name": self.name,
            "tool_calls": [call.model_dump() for call in self.tool_calls] or None,
            "tool_call_id": self.tool_call_id,
            "reasoning_content": self.reasoning_content,
        }
        return {key: value for key, value in message.items() if value is not None}


class Function(OpenAIBody):
    name: ToolName
    description: Text = ""
    parameters: JsonObject = Field(default={}, description="A JSON schema. By default, none.")
    strict: bool = Field(default=True, description="The schema is enforced either way.")

    def for_template(self) -> dict[str, Any]:
        parameters = self.parameters or {"type": "object", "properties": {}}
        function = {"name": self.name, "description": self.description, "parameters": parameters}
        return {"type": "function", "function": function}


class FunctionBody(OpenAIBody):
    """An object of the type `function`. OpenAI's other types are tools that it runs itself."""

    type: Literal["function"]

    @model_validator(mode="before")
    @classmethod
    def _refuse_other_types(cls, body: object) -> object:
        if isinstance(body, dict) and (kind := body.get("type")) not in (None, "function"):
            advice = "the server runs no tools, so offer one of the type 'function'"
            raise unsupported("tools", f"a tool of the type {quote(kind)}", advice)
        return body


class Tool(FunctionBody):
    function: Function


class FunctionName(OpenAIBody):
    name: Text


class NamedTool(FunctionBody):
    function: FunctionName


class AllowedTools(OpenAIBody):
    mode: Literal["none", "auto", "required"]
    tools: list[NamedTool] | None = None


class ToolChoiceBody(OpenAIBody):
    type: Literal["function", "allowed_tools"]
    function: FunctionName | None = None
    allowed_tools: AllowedTools | None = None

    @model_validator(mode="after")
    def _check_type_matches_field(self) -> Self:
        if self.model_fields_set != {"type", self.type}:
            raise ValueError(f"the type {self.type} and the field {self.type} go together")
        return self


class ConversationBody(OpenAIBody):
    """The fields that make a chat's prompt."""

    messages: list[ChatMessage] = Field(min_length=1, fail_fast=True)
    tools: list[Tool] = Field(default=[], max_length=MAX_TOOLS, fail_fast=True)
    chat_template_kwargs: TemplateVariables = Field(default={})

    @field_validator("messages", mode="before")
    @classmethod
    def _check_message_count(cls, messages: object) -> object:
        check_part_count(messages, ("content", "tool_calls"))
        return messages

    def conversation(self) -> Conversation:
        messages: list[Message] = []
        called: dict[str, str] = {}
        for message in self.messages:
            called |= {call.id: call.function.name for call in message.tool_calls}
            if (call_id := message.tool_call_id) is None:
                messages.append(message.for_template())
            elif call_id in called:  # Some templates name the tool beside its result.
                messages.append({"name": called[call_id], **message.for_template()})
            else:
                raise InvalidRequestError(
                    f"a tool's result answers the call {quote(call_id)}, but no such call comes "
                    "before it; send the assistant's call too",
                    param="messages",
                )
        names = [tool.function.name for tool in self.tools]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InvalidRequestError(
                f"two tools have the name {quote(repeated[0])}", param="tools"
            )
        tools = [tool.function.for_template() for tool in self.tools]
        return Conversation(messages, tools, self.chat_template_kwargs)


def check_part_count(messages: object, keys: tuple[str, ...]) -> None:
    """Count messages and the parts under `keys` before validation, which blocks the event loop."""
    if isinstance(messages, list):
        lists = (each.get(key) for each in messages if isinstance(each, dict) for key in keys)
        parts = sum(len(each[1:]) for each in lists if isinstance(each, list))
        if len(messages) + parts > MAX_PARTS:
            raise ValueError(f"takes at most {MAX_PARTS:,} messages or parts of them")


def resolve_tool_choice(body: ToolChoiceBody, tools: list[Tool], parallel: bool) -> ToolChoice:
    names = offered = [tool.function.name for tool in tools]
    if body.function:
        mode, names, parallel = "required", [body.function.name], False
    else:
        assert body.allowed_tools
        mode = body.allowed_tools.mode
        if body.allowed_tools.tools is not None:
            names = [tool.function.name for tool in body.allowed_tools.tools]
    if unknown := [name for name in names if name not in offered]:
        raise InvalidRequestError(
            f"tool_choice names {quote(unknown[0])}, but the tools are: {quote_all(offered)}",
            param="tool_choice",
        )
    if mode == "required" and not names:
        raise InvalidRequestError("tool_choice needs a tool to call", param="tool_choice")
    if mode == "none":
        return ToolChoice()
    return ToolChoice(tuple(dict.fromkeys(names)), mode == "required", parallel)
