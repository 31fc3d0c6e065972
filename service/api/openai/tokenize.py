"""The routes `/tokenize` and `/detokenize`, as vLLM has them."""

from dataclasses import replace
from typing import Annotated, ClassVar, Self

from fastapi import APIRouter, Request
from pydantic import BaseModel, ConfigDict, Field, model_validator

from attendant.core.errors import InvalidRequestError
from attendant.service.api.errors import FAULTS
from attendant.service.api.fields import StrictBody, Text, Whole, check_sizes
from attendant.service.api.openai.conversation import ChatMessage, ConversationBody
from attendant.service.api.openai.routes import PromptRoute
from attendant.service.api.state import deadline_of, services_of
from attendant.service.tasks.generation.request import RawPrompt, prompt_size
from attendant.service.tasks.generation.tokenization import TokenizationRequest

ModelName = Annotated[
    str | None, Field(description="By default, the model that would complete it or reply to it.")
]


class TokenizeRequest(ConversationBody):
    UNSUPPORTED: ClassVar = {"continue_final_message": [False], "chat_template": []}
    model_config = ConfigDict(json_schema_extra={"examples": [{"prompt": "Once upon a time"}]})

    model: ModelName = None
    prompt: Text | None = None
    messages: list[ChatMessage] = Field(default=[], fail_fast=True)
    add_special_tokens: bool = Field(
        default=True, description="Add the tokens that the model expects around a `prompt`."
    )
    add_generation_prompt: bool = Field(
        default=True, description="End `messages` with the start of the assistant's turn."
    )
    return_token_strs: bool = False

    @model_validator(mode="after")
    def _check_one_is_given(self) -> Self:
        if (self.prompt is None) != bool(self.messages):
            raise InvalidRequestError("give either prompt or messages", param="prompt")
        if self.prompt is not None and (self.tools or self.chat_template_kwargs):
            raise InvalidRequestError(
                "tools and chat_template_kwargs go with messages, not with prompt", param="prompt"
            )
        if (
            self.messages
            and self.add_special_tokens
            and "add_special_tokens" in self.model_fields_set
        ):
            raise InvalidRequestError(
                "add_special_tokens goes with prompt; a chat's template adds its own",
                param="add_special_tokens",
            )
        return self

    def raw_prompt(self) -> RawPrompt:
        if self.prompt is not None:
            return self.prompt
        return replace(self.conversation(), add_generation_prompt=self.add_generation_prompt)


class TokenizeResponse(BaseModel):
    count: int
    max_model_len: int | None = Field(description="The model's context length.")
    tokens: list[int]
    token_strs: list[str] | None = Field(description="With `return_token_strs`.")


class DetokenizeRequest(StrictBody):
    model: ModelName = None
    tokens: list[Annotated[int, Whole]] = Field(fail_fast=True, examples=[[6403, 1980]])


class DetokenizeResponse(BaseModel):
    prompt: str


router = APIRouter(tags=["Generation"], route_class=PromptRoute, responses=FAULTS)


@router.post("/tokenize")
async def tokenize(body: TokenizeRequest, request: Request) -> TokenizeResponse:
    """The tokens that a model reads for a text or a chat, which may be longer than its context."""
    services, prompt = services_of(request), body.raw_prompt()
    registry = services.registry
    model = registry.find(body.model, "chat") if body.messages else registry.tokenizer(body.model)
    check_sizes(services.limits, "messages" if body.messages else "prompt", 1, prompt_size(prompt))
    tokens = await model.answer(
        TokenizationRequest(
            prompt=prompt, add_special_tokens=body.add_special_tokens, deadline=deadline_of(request)
        )
    )
    return TokenizeResponse(
        count=len(tokens.ids),
        max_model_len=model.context,
        tokens=list(tokens.ids),
        token_strs=list(tokens.pieces) if body.return_token_strs else None,
    )


@router.post("/detokenize")
async def detokenize(body: DetokenizeRequest, request: Request) -> DetokenizeResponse:
    """The text of token ids, with the names of any special tokens."""
    model = services_of(request).registry.tokenizer(body.model)
    task_request = TokenizationRequest(prompt=body.tokens, deadline=deadline_of(request))
    return DetokenizeResponse(prompt=(await model.answer(task_request)).text)
