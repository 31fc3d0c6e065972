"""The answers of the generation routes, whole and in chunks."""

from typing import Literal

from pydantic import BaseModel, Field

from attendant.core.warnings import ResultWarning
from attendant.service.tasks.generation.request import FinishReason


def _is_absent(value: object) -> bool:
    return value is None or value == []


class PromptTokensDetails(BaseModel):
    cached_tokens: int = Field(description="Those that an earlier request had read already.")


class CompletionUsage(BaseModel):
    prompt_tokens: int
    completion_tokens: int = Field(description="Of all replies, with their end tokens.")
    total_tokens: int
    prompt_tokens_details: PromptTokensDetails


class Answer(BaseModel):
    id: str
    created: int = Field(description="In seconds since 1970.")
    model: str
    usage: CompletionUsage | None = Field(description="In a stream, only in the last chunk.")


class TextLogprobs(BaseModel):
    """One item for each token. The first token of an echoed prompt has no score."""

    tokens: list[str]
    token_logprobs: list[float | None]
    top_logprobs: list[dict[str, float] | None]
    text_offset: list[int]


class Choice(BaseModel):
    index: int
    finish_reason: FinishReason | None = None
    warnings: list[ResultWarning] = Field(
        default=[], exclude_if=_is_absent, description="Extension."
    )


class TextChoice(Choice):
    text: str
    logprobs: TextLogprobs | None


class Completion(Answer):
    object: Literal["text_completion"] = "text_completion"
    choices: list[TextChoice]


class Alternative(BaseModel):
    token: str
    logprob: float
    bytes: list[int] = Field(description="The token in UTF-8. It may be part of a character.")


class TokenLogprob(Alternative):
    top_logprobs: list[Alternative]


class ChatLogprobs(BaseModel):
    content: list[TokenLogprob]
    refusal: None = None


class ReplyMessage(BaseModel):
    role: Literal["assistant"] = "assistant"
    content: str
    refusal: None = None


class ChatChoice(Choice):
    message: ReplyMessage
    logprobs: ChatLogprobs | None


class ChatCompletion(Answer):
    object: Literal["chat.completion"] = "chat.completion"
    choices: list[ChatChoice]


class Delta(BaseModel):
    role: Literal["assistant"] | None = Field(default=None, exclude_if=_is_absent)
    content: str | None = Field(default=None, exclude_if=_is_absent)


class DeltaChoice(Choice):
    delta: Delta
    logprobs: ChatLogprobs | None = None


class ChatChunk(Answer):
    object: Literal["chat.completion.chunk"] = "chat.completion.chunk"
    choices: list[DeltaChoice]
