"""Turns any kind of prompt into token ids, and warns of characters that the model lacks."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, Self

from attendant.core.errors import InvalidRequestError, quote_all, shorten
from attendant.core.warnings import Warnings
from attendant.runtime.bundle.transformer import Bundle, Manifest
from attendant.runtime.chat.reply_format import ChatPrompt
from attendant.runtime.chat_template import ChatTokenizer, Conversation
from attendant.runtime.tokenizer import Tokenizer
from attendant.runtime.vocabulary import Vocabulary
from attendant.service.tasks.generation.request import RawPrompt
from attendant.service.tasks.model import LoadedModel


class PromptTokenizer:
    def __init__(self, manifest: Manifest, tokenizer: Tokenizer, vocabulary: Vocabulary) -> None:
        self._manifest = manifest
        self._tokenizer = tokenizer
        self._chat = ChatTokenizer(manifest.chat, vocabulary) if manifest.chat else None
        self.vocabulary = vocabulary

    @classmethod
    def of(cls, model: LoadedModel[Bundle, Any]) -> Self:
        manifest, vocabulary = model.bundle.manifest, model.shared(Vocabulary)
        if manifest.target_tokenizer or manifest.shape.source_vocabulary:
            vocabulary = model.shared(_source_vocabulary)
        return cls(manifest, model.shared(Tokenizer), vocabulary)

    def encode(self, prompt: RawPrompt, warnings: Warnings) -> tuple[int, ...]:
        if isinstance(prompt, Conversation):
            return tuple(self.encode_chat(prompt, warnings).tokens)
        if not isinstance(prompt, str):
            tokens = list(prompt)
            check_token_ids(tokens, self.vocabulary.size, "prompt")
        elif self._manifest.kind == "decoder":
            tokens = self.vocabulary.encode(prompt, marks=True)
            _warn_of_unknown(self.vocabulary.unknown_in(prompt), warnings)
        else:
            tokenized = self._tokenizer.encode(prompt)
            tokens = tokenized.ids
            _warn_of_unknown(tokenized.unknown, warnings)
        return self._or_end_token(tokens)

    def encode_chat(self, conversation: Conversation, warnings: Warnings) -> ChatPrompt:
        assert self._chat is not None
        if "reasoning_effort" in conversation.variables and not self._chat.reasons:
            raise InvalidRequestError(
                "reasoning_effort is not supported, since the model does not reason; leave it out",
                param="reasoning_effort",
                code="unsupported_parameter",
            )
        _warn_of_unknown(self.vocabulary.unknown_in(conversation.text()), warnings)
        prompt = self._chat.prompt(conversation)
        return replace(prompt, tokens=list(self._or_end_token(prompt.tokens)))

    def _or_end_token(self, tokens: list[int]) -> tuple[int, ...]:
        """After an empty prompt, the model starts where a document has just ended."""
        return tuple(tokens) or (self._manifest.end_token,)


def check_token_ids(tokens: Collection[int], vocabulary: int, field: str) -> None:
    for token in (min(tokens, default=0), max(tokens, default=0)):
        if not 0 <= token < vocabulary:
            raise InvalidRequestError(
                f"{field} holds the token id {shorten(str(token))}; "
                f"the model's ids are 0 to {vocabulary - 1}",
                param=field,
            )


def _source_vocabulary(bundle: Bundle) -> Vocabulary:
    return Vocabulary(bundle, source=True)


def _warn_of_unknown(unknown: str, warnings: Warnings) -> None:
    if unknown:
        characters = quote_all(list(dict.fromkeys(unknown)))
        warnings.add("unknown_characters", f"the model cannot read {characters}")
