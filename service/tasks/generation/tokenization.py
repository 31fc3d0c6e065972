"""The tokenization task: from a text or a chat to the tokens that a model reads, and back."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from attendant.core.warnings import Warnings
from attendant.runtime.bundle.encoder import EncoderBundle
from attendant.runtime.bundle.transformer import Bundle
from attendant.runtime.chat_template import Conversation
from attendant.service.config.schema import ModelConfig
from attendant.service.tasks.encoders.preprocess import load_preprocessor
from attendant.service.tasks.generation.prompts import PromptTokenizer, check_token_ids
from attendant.service.tasks.generation.request import RawPrompt
from attendant.service.tasks.model import LoadedModel, Task, TaskRequest


@dataclass(frozen=True)
class Tokens:
    ids: Sequence[int]
    pieces: Sequence[str]
    text: str
    """Only if the request gave ids: their text, with the names of special tokens."""


@dataclass(frozen=True, kw_only=True)
class TokenizationRequest(TaskRequest[Tokens]):
    prompt: RawPrompt
    add_special_tokens: bool = True
    """For a text: whether it gets the tokens that the model expects around it, such as `<s>`."""


class TokenizationHandler:
    def __init__(self, model: LoadedModel[Any, Any]) -> None:
        self._model = model

    async def run(self, request: TokenizationRequest) -> AsyncGenerator[Tokens]:
        is_encoder = isinstance(self._model.bundle, EncoderBundle)
        with self._model.engine.queue.slot():
            tokens = await asyncio.to_thread(self._encoder if is_encoder else self._other, request)
        yield tokens

    @cached_property
    def _prompts(self) -> PromptTokenizer:
        return PromptTokenizer.of(self._model)

    def _other(self, request: TokenizationRequest) -> Tokens:
        prompt, vocabulary, text = request.prompt, self._prompts.vocabulary, ""
        if not isinstance(prompt, str | Conversation):
            check_token_ids(ids := prompt, vocabulary.size, "tokens")
            text = vocabulary.decode(ids)
        elif isinstance(prompt, str) and not (prompt and request.add_special_tokens):
            ids = vocabulary.encode(prompt, marks=request.add_special_tokens)
        else:
            ids = self._prompts.encode(prompt, Warnings())
        return Tokens(ids, vocabulary.pieces(ids), text)

    def _encoder(self, request: TokenizationRequest) -> Tokens:
        own, prompt, text = self._model.shared(load_preprocessor).tokenizer, request.prompt, ""
        assert not isinstance(prompt, Conversation)
        ids: Sequence[int]
        if isinstance(prompt, str):
            adds = request.add_special_tokens
            ids = own.tokenizer.encode_batch([prompt], add_special_tokens=adds)[0].ids
        else:
            check_token_ids(ids := prompt, self._model.bundle.manifest.inputs.vocabulary, "tokens")
            (text,) = own.tokenizer.decode_batch([ids], skip_special_tokens=False)
        return Tokens(ids, own.pieces(ids), text)


def _names(name: str, config: ModelConfig, bundle: Bundle | EncoderBundle) -> list[str]:
    return ["tokenization"] if bundle.manifest.reads_text else []


TOKENIZATION = Task(TokenizationRequest, _names, lambda model: TokenizationHandler(model).run)
