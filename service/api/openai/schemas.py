"""The request and response bodies of `/v1/completions` and `/v1/chat/completions`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from attendant.core.errors import quote
from attendant.core.warnings import ResultWarning
from attendant.runtime.chat.reply_format import ToolChoice
from attendant.service.api.fields import StrictBody, Whole, whole_characters
from attendant.service.api.openai.base import OpenAIBody, is_absent
from attendant.service.api.openai.conversation import (
    BAD_CHOICE,
    MODES,
    ConversationBody,
    ToolChoiceBody,
    resolve_tool_choice,
)
from attendant.service.tasks.generation.request import FinishReason, RawPrompt

DEFAULT_COMPLETION_TOKENS = 16
MAX_STOPS = 32
MAX_STOP_CHARACTERS = 256
MAX_CHOICES = 128
MAX_BIAS = 100
TOKEN_ID = re.compile("0|[1-9][0-9]{0,9}")

LogprobCount = Annotated[int, Field(ge=0, le=20), Whole]
Length = Annotated[int, Field(ge=1), Whole]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh"]


class StreamOptions(OpenAIBody):
    IGNORED = ("include_obfuscation",)

    include_usage: bool = Field(default=False, description="End with a chunk that has the usage.")


class JsonSchema(StrictBody):
    name: str = ""
    description: str = ""
    strict: bool = Field(default=True, description="The schema is enforced either way.")
    definition: dict[str, Any] = Field(alias="schema")


class ResponseFormat(StrictBody):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None

    @model_validator(mode="after")
    def _check_type_matches_schema(self) -> Self:
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError("the type json_schema and the field json_schema go together")
        return self

    def enforced_schema(self) -> Mapping[str, object] | None:
        if self.json_schema:
            return self.json_schema.definition
        return {"type": "object"} if self.type == "json_object" else None


class DecodingOptions(OpenAIBody):
    """The fields that all generation routes share. A model's defaults override those here."""

    model: str | None = Field(
        default=None,
        description="By default, the first suitable decoder-only model.",
        examples=["smollm2-135m-instruct"],
    )
    stream: bool = Field(default=False, description="Send server-sent events as tokens come.")
    stop: str | list[str] = Field(
        default=[], description="A choice ends before the first of these strings."
    )
    stop_token_ids: list[Annotated[int, Whole]] = Field(
        default=[],
        max_length=MAX_STOPS,
        description="Extension: a choice ends before the first of these tokens.",
    )
    seed: Annotated[int, Whole] | None = Field(
        default=None, description="The same seed and request give the same choices."
    )
    temperature: float = Field(default=1, ge=0, le=2, description="0 is greedy.")
    top_p: float = Field(
        default=1, ge=0, le=1, description="Keep the fewest tokens that hold this much probability."
    )
    presence_penalty: float = Field(
        default=0, ge=-2, le=2, description="Subtracted from the logit of each token generated."
    )
    frequency_penalty: float = Field(
        default=0, ge=-2, le=2, description="Subtracted each time that a token is generated."
    )
    logit_bias: dict[str, Annotated[float, Field(ge=-MAX_BIAS, le=MAX_BIAS)]] = Field(
        default={}, description="Added to the logits, by token id."
    )
    top_k: Annotated[int, Field(ge=-1), Whole] = Field(
        default=0, description="Extension: keep the k likeliest tokens. 0 and -1 keep all."
    )
    min_p: float = Field(
        default=0, ge=0, le=1, description="Extension: the least probability, relative to the best."
    )
    repetition_penalty: float = Field(
        default=1,
        ge=0.01,
        le=100,
        description="Extension: above 1, tokens that have already occurred become less likely.",
    )
    ignore_eos: bool = Field(default=False, description="Extension: generate past an end token.")
    min_tokens: Annotated[int, Field(ge=0), Whole] = Field(
        default=0,
        description="Extension: until this many are generated, no end token or stop string counts.",
    )
    min_length: Annotated[int, Field(ge=0), Whole] = Field(
        default=0,
        description="Extension: no end token comes until the decoder's text, which includes a "
        "decoder's prompt, has this many tokens.",
    )
    no_repeat_ngram_size: Annotated[int, Field(ge=0), Whole] = Field(
        default=0, description="Extension: no n-gram of this size occurs twice in that text."
    )
    length_penalty: float = Field(
        default=1,
        ge=-10,
        le=10,
        description="Extension: beams rank by log-probability over length to this power.",
    )
    beam_size: Annotated[int, Field(ge=1), Whole] = Field(
        default=1,
        description="Extension: above 1, the `n` best of a beam search, without sampling.",
    )

    @field_validator("stop", mode="before")
    @classmethod
    def _parse_stop(cls, stop: object) -> list[str]:
        stops: list[Any] = stop if isinstance(stop, list) else [stop]
        if not all(isinstance(each, str) for each in stops):
            raise ValueError("should be a string or a list of strings")
        if len(stops) > MAX_STOPS or any(len(each) > MAX_STOP_CHARACTERS for each in stops):
            raise ValueError(
                f"takes at most {MAX_STOPS} strings of {MAX_STOP_CHARACTERS} characters"
            )
        return [whole_characters(each) for each in stops if each]

    @field_validator("logit_bias", mode="before")
    @classmethod
    def _check_logit_bias(cls, biases: object) -> object:
        """Stop at the first invalid entry, where pydantic would build an error for each."""
        for key, bias in biases.items() if isinstance(biases, dict) else ():
            if not TOKEN_ID.fullmatch(key):
                raise ValueError(f"{quote(key)} is not a token id")
            if type(bias) not in (int, float) or abs(bias) > MAX_BIAS:
                raise ValueError(f"the bias of {key} should be from -{MAX_BIAS} to {MAX_BIAS}")
        return biases


class GenerationOptions(DecodingOptions):
    """The fields that completions and chats share."""

    n: Annotated[int, Field(ge=1, le=MAX_CHOICES), Whole] = Field(
        default=1, description="How many choices to generate for each prompt."
    )
    stream_options: StreamOptions = StreamOptions()
    response_format: ResponseFormat = Field(
        default=ResponseFormat(type="text"),
        description="Allow only JSON. The model does not see the schema: ask in the prompt.",
    )


class CompletionRequest(GenerationOptions):
    IGNORED = ("user",)
    UNSUPPORTED: ClassVar = {"suffix": [""], "best_of": [1]}
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"prompt": "Once upon a time", "max_tokens": 32}]}
    )

    prompt: str | list[str] | list[int] | list[list[int]] = Field(
        description="A text or token ids, or a list of either."
    )
    max_tokens: Annotated[int, Field(ge=0), Whole] | None = Field(
        default=None, description=f"By default the model's, or {DEFAULT_COMPLETION_TOKENS}."
    )
    echo: bool = Field(default=False, description="Put the prompt before each completion.")
    logprobs: LogprobCount | None = Field(
        default=None, description="Return each token's logprob, and this many alternatives."
    )

    @model_validator(mode="before")
    @classmethod
    def _allow_best_of_n(cls, body: object) -> object:
        """A `best_of` that equals `n` asks for no selection, so it can be dropped."""
        if isinstance(body, dict) and body.get("best_of") == body.get("n"):
            return body | {"best_of": None}
        return body

    @field_validator("prompt", mode="before")
    @classmethod
    def _check_prompt(cls, prompt: object) -> object:
        items: list[Any] = prompt if isinstance(prompt, list) else [prompt]
        if not items:
            raise ValueError("should not be an empty list")
        if all(isinstance(item, str) for item in items):
            for index, text in enumerate(items):
                whole_characters(text, f"text {index}")
        elif not (_are_ids(prompt) or all(map(_are_ids, items))):
            raise ValueError("should be a string or a list of token ids, or a list of either kind")
        return prompt

    def allowed_calls(self) -> ToolChoice:
        return ToolChoice()

    def prompts(self) -> Sequence[RawPrompt]:
        is_one = isinstance(self.prompt, str) or isinstance(self.prompt[0], int)
        return [self.prompt] if is_one else self.prompt  # type: ignore[list-item, return-value]


class ChatRequest(GenerationOptions, ConversationBody):
    IGNORED = (
        "user",
        "metadata",
        "safety_identifier",
        "service_tier",
        "prediction",
        "prompt_cache_key",
        "prompt_cache_options",
        "prompt_cache_retention",
    )
    UNSUPPORTED: ClassVar = {
        "functions": [[]],
        "function_call": ["none", "auto"],
        "modalities": [["text"]],
        "audio": [],
        "store": [False],
        "verbosity": ["medium"],
        "web_search_options": [],
        "moderation": [],
    }
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"messages": [{"role": "user", "content": "Hello!"}], "max_tokens": 32}]
        }
    )

    tool_choice: ToolChoiceBody = Field(default="auto", validate_default=True)
    parallel_tool_calls: bool = Field(default=True, description="Allow several calls in a reply.")
    reasoning_effort: Effort | None = Field(
        default=None, description="For a model that reasons. `none` turns its reasoning off."
    )
    max_completion_tokens: Length | None = Field(
        default=None, description="By default the model's, or what the context has room for."
    )
    max_tokens: Length | None = Field(default=None, description="The older name of that field.")
    logprobs: bool = Field(default=False, description="Return each token's logprob.")
    top_logprobs: LogprobCount = Field(default=0, description="Add this many alternatives.")

    @field_validator(
        "tool_choice",
        mode="before",
        json_schema_input_type=Literal["none", "auto", "required"] | ToolChoiceBody,
    )
    @classmethod
    def _parse_tool_choice(cls, choice: object) -> object:
        if choice in MODES:
            return {"type": "allowed_tools", "allowed_tools": {"mode": choice}}
        if not isinstance(choice, dict):
            raise ValueError(BAD_CHOICE)
        return choice

    def allowed_calls(self) -> ToolChoice:
        return resolve_tool_choice(self.tool_choice, self.tools, self.parallel_tool_calls)

    def prompts(self) -> Sequence[RawPrompt]:
        conversation = self.conversation()
        variables: dict[str, object] = {}
        if effort := self.reasoning_effort:
            variables = {"enable_thinking": effort != "none"}
            variables |= {} if effort == "none" else {"reasoning_effort": effort}
        # A model that sees tools which it may not call writes calls as text.
        tools = conversation.tools if self.allowed_calls().names else ()
        return [replace(conversation, tools=tools, variables=variables | self.chat_template_kwargs)]


def _are_ids(value: object) -> bool:
    return isinstance(value, list) and set(map(type, value)) <= {int}


class PromptTokensDetails(BaseModel):
    cached_tokens: int = Field(description="Prompt tokens that came from the prefix cache.")


class CompletionTokensDetails(BaseModel):
    reasoning_tokens: int


class CompletionUsage(BaseModel):
    prompt_tokens: int
    completion_tokens: int = Field(description="Summed over all choices, with their end tokens.")
    total_tokens: int
    prompt_tokens_details: PromptTokensDetails
    completion_tokens_details: CompletionTokensDetails


class GenerationResponse(BaseModel):
    id: str
    created: int = Field(description="In seconds since 1970.")
    model: str
    usage: CompletionUsage | None = Field(description="In a stream, only in the last chunk.")


class CompletionLogprobs(BaseModel):
    """One item for each token. The first token of an echoed prompt has no logprob."""

    tokens: list[str]
    token_logprobs: list[float | None]
    top_logprobs: list[dict[str, float] | None]
    text_offset: list[int]


class BaseChoice(BaseModel):
    index: int
    finish_reason: FinishReason | None = None
    warnings: list[ResultWarning] = Field(
        default=[], exclude_if=is_absent, description="Extension."
    )


class CompletionChoice(BaseChoice):
    text: str
    logprobs: CompletionLogprobs | None


class Completion(GenerationResponse):
    object: Literal["text_completion"] = "text_completion"
    choices: list[CompletionChoice]


class TopLogprob(BaseModel):
    token: str
    logprob: float
    bytes: list[int] = Field(description="The token in UTF-8. It may be part of a character.")


class TokenLogprob(TopLogprob):
    top_logprobs: list[TopLogprob]


class ChatLogprobs(BaseModel):
    content: list[TokenLogprob]
    refusal: None = None


class CalledFunction(BaseModel):
    name: str
    arguments: str = Field(description="In JSON.")


class MessageToolCall(BaseModel):
    id: str
    type: Literal["function"] = "function"
    function: CalledFunction


class AssistantMessage(BaseModel):
    role: Literal["assistant"] = "assistant"
    content: str | None = Field(description="Null if the reply has only tool calls.")
    refusal: None = None
    reasoning_content: str | None = Field(
        default=None, exclude_if=is_absent, description="Extension."
    )
    tool_calls: list[MessageToolCall] = Field(default=[], exclude_if=is_absent)


class ChatChoice(BaseChoice):
    message: AssistantMessage
    logprobs: ChatLogprobs | None


class ChatCompletion(GenerationResponse):
    object: Literal["chat.completion"] = "chat.completion"
    choices: list[ChatChoice]


class FunctionDelta(BaseModel):
    name: str | None = Field(default=None, exclude_if=is_absent)
    arguments: str


class ToolCallDelta(BaseModel):
    """Only a call's first delta has its id, type and name."""

    index: int
    id: str | None = Field(default=None, exclude_if=is_absent)
    type: Literal["function"] | None = Field(default=None, exclude_if=is_absent)
    function: FunctionDelta


class MessageDelta(BaseModel):
    role: Literal["assistant"] | None = Field(default=None, exclude_if=is_absent)
    content: str | None = Field(default=None, exclude_if=is_absent)
    reasoning_content: str | None = Field(default=None, exclude_if=is_absent)
    tool_calls: list[ToolCallDelta] = Field(default=[], exclude_if=is_absent)


class ChunkChoice(BaseChoice):
    delta: MessageDelta
    logprobs: ChatLogprobs | None = None


class ChatCompletionChunk(GenerationResponse):
    object: Literal["chat.completion.chunk"] = "chat.completion.chunk"
    choices: list[ChunkChoice]
