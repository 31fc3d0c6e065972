"""The bodies of `/v1/completions` and `/v1/chat/completions`."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from attendant.core.errors import quote
from attendant.service.api.fields import Text, Whole, whole_characters
from attendant.service.api.openai import foreign
from attendant.service.api.openai.options import MAX_ALTERNATIVES, GenerationOptions, OpenAiBody
from attendant.service.tasks.generation.inputs import Conversation, Given

DEFAULT_COMPLETION_TOKENS = 16
MAX_PARTS = 4096

Alternatives = Annotated[int, Field(ge=0, le=MAX_ALTERNATIVES), Whole]
Length = Annotated[int, Field(ge=1), Whole]


class CompletionRequest(GenerationOptions):
    FOREIGN = foreign.COMPLETION
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"prompt": "Once upon a time", "max_tokens": 32}]}
    )

    prompt: str | list[str] | list[int] | list[list[int]] = Field(
        description="A text or token ids, or a list of either."
    )
    max_tokens: Annotated[int, Field(ge=0), Whole] | None = Field(
        default=None, description=f"By default the model's, or {DEFAULT_COMPLETION_TOKENS}."
    )
    echo: bool = Field(default=False, description="Put the prompt before each reply.")
    logprobs: Alternatives | None = Field(
        default=None, description="Score each token, and list so many of the likeliest."
    )

    @model_validator(mode="before")
    @classmethod
    def _best_of_all(cls, body: object) -> object:
        """To pick the n best of n is to pick nothing."""
        if isinstance(body, dict) and body.get("best_of") == body.get("n"):
            return body | {"best_of": None}
        return body

    @field_validator("prompt", mode="before")
    @classmethod
    def _is_prompt(cls, prompt: object) -> object:
        items: list[Any] = prompt if isinstance(prompt, list) else [prompt]
        if not items:
            raise ValueError("should not be an empty list")
        if all(isinstance(item, str) for item in items):
            for index, text in enumerate(items):
                whole_characters(text, f"text {index}")
        elif not (_are_ids(prompt) or all(map(_are_ids, items))):
            raise ValueError("should be a string or a list of token ids, or a list of either kind")
        return prompt

    def inputs(self) -> Sequence[Given]:
        is_one = isinstance(self.prompt, str) or isinstance(self.prompt[0], int)
        return [self.prompt] if is_one else self.prompt  # type: ignore[list-item, return-value]


class TextPart(OpenAiBody):
    FOREIGN = foreign.TEXT_PART

    type: Literal["text"]
    text: Text


class Message(OpenAiBody):
    FOREIGN = foreign.MESSAGE

    role: Literal["system", "developer", "user", "assistant"]
    content: list[TextPart] = Field(
        default=[], description="Parts are joined by line breaks. An assistant's may be null."
    )
    name: Text | None = None

    @field_validator("content", mode="before", json_schema_input_type=str | list[TextPart])
    @classmethod
    def _as_parts(cls, content: object) -> object:
        if isinstance(content, str):
            return [{"type": "text", "text": whole_characters(content)}]
        if not isinstance(content, list):
            raise ValueError("should be a string or a list of text parts")
        for part in content:
            if isinstance(part, dict) and (kind := part.get("type", "text")) != "text":
                raise foreign.unsupported("messages", f"a content part of the type {quote(kind)}")
        return content

    @model_validator(mode="after")
    def _only_an_assistant_is_silent(self) -> Self:
        if self.role != "assistant" and "content" not in self.model_fields_set:
            raise ValueError(f"content is required in a {self.role} message")
        return self

    def for_template(self) -> dict[str, str]:
        role = "system" if self.role == "developer" else self.role
        named = {} if self.name is None else {"name": self.name}
        return {"role": role, "content": "\n".join(part.text for part in self.content), **named}


class ChatRequest(GenerationOptions):
    FOREIGN = foreign.CHAT
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"messages": [{"role": "user", "content": "Hello!"}]}]}
    )

    messages: list[Message] = Field(min_length=1, fail_fast=True)
    max_completion_tokens: Length | None = Field(
        default=None, description="By default the model's, or what the context has room for."
    )
    max_tokens: Length | None = Field(default=None, description="Its older name.")
    logprobs: bool = Field(default=False, description="Score each token.")
    top_logprobs: Alternatives = Field(default=0, description="List so many of the likeliest too.")

    @field_validator("messages", mode="before")
    @classmethod
    def _are_few_enough(cls, messages: object) -> object:
        """Counted before each becomes an object, which takes the event loop's time."""
        if isinstance(messages, list):
            contents = (each.get("content") for each in messages if isinstance(each, dict))
            parts = sum(len(each[1:]) for each in contents if isinstance(each, list))
            if len(messages) + parts > MAX_PARTS:
                raise ValueError(f"takes at most {MAX_PARTS:,} messages or parts of them")
        return messages

    def inputs(self) -> Sequence[Given]:
        return [Conversation([message.for_template() for message in self.messages])]


def _are_ids(value: object) -> bool:
    return isinstance(value, list) and set(map(type, value)) <= {int}
