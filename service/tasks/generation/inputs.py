"""Turn a text, token ids or a conversation into the tokens that a model reads."""

import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from attendant.core.errors import InvalidRequestError, quote_all, shorten
from attendant.core.warnings import ResultWarning
from attendant.runtime.bundle.transformer import Manifest
from attendant.runtime.chat_template import ChatTemplate, Message
from attendant.runtime.tokenizer import Tokenizer
from attendant.runtime.vocabulary import Vocabulary


@dataclass(frozen=True)
class Conversation:
    messages: Sequence[Message]


Given = str | Sequence[int] | Conversation


@dataclass(frozen=True)
class Input:
    tokens: tuple[int, ...]
    warnings: Sequence[ResultWarning] = ()


def check_ids(tokens: Sequence[int], vocabulary: Vocabulary, field: str) -> None:
    for token in (min(tokens, default=0), max(tokens, default=0)):
        if not 0 <= token < vocabulary.size:
            raise InvalidRequestError(
                f"{field} holds the token id {shorten(str(token))}; "
                f"the model's ids are 0 to {vocabulary.size - 1}",
                param=field,
            )


class InputReader:
    def __init__(self, manifest: Manifest, tokenizer: Tokenizer, vocabulary: Vocabulary) -> None:
        self._manifest = manifest
        self._tokenizer = tokenizer
        self._vocabulary = vocabulary
        self._template = ChatTemplate(manifest.chat) if manifest.chat else None
        self._special = {name: token for token, name in vocabulary.special.items()}
        names = sorted(self._special, key=len, reverse=True)
        self._special_name = re.compile(f"({'|'.join(map(re.escape, names)) or '(?!)'})")

    def read(self, given: Given) -> Input:
        unknown = ""
        if isinstance(given, Conversation):
            tokens = self._conversation(given.messages)
            unknown = self._vocabulary.unreadable("".join(m["content"] for m in given.messages))
        elif not isinstance(given, str):
            tokens = list(given)
            check_ids(tokens, self._vocabulary, "prompt")
        elif self._manifest.kind == "decoder":
            tokens = self._vocabulary.encode(given, marks=True)
            unknown = self._vocabulary.unreadable(given)
        else:
            tokenized = self._tokenizer.encode(given)
            tokens, unknown = tokenized.ids, tokenized.unknown
        lacking = quote_all(list(dict.fromkeys(unknown)))
        warnings = [ResultWarning("unknown_characters", f"the model cannot read {lacking}")] * bool(
            unknown
        )
        # With nothing to go on, a model starts where a document has just ended.
        return Input(tuple(tokens) or (self._manifest.end_token,), warnings)

    def _conversation(self, messages: Sequence[Message]) -> list[int]:
        """Only the template writes special tokens. In a message, `<|im_end|>` is text."""
        assert self._template is not None
        if not any(self._special_name.search(text) for each in messages for text in each.values()):
            return self._vocabulary.encode(self._template.render(messages), marks=False)

        wedge = f"\ufdd0{secrets.randbits(64)}\ufdd0"

        def broken(text: str) -> str:
            return self._special_name.sub(lambda name: name[0][0] + wedge + name[0][1:], text)

        rendered = self._template.render(
            [{key: broken(text) for key, text in message.items()} for message in messages]
        )
        tokens = []
        for index, part in enumerate(self._special_name.split(rendered)):
            is_special = index % 2
            plain = part.replace(wedge, "")
            tokens += [self._special[part]] if is_special else self._vocabulary.encode_plain(plain)
        return tokens
