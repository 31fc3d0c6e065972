"""Chat templates: from the messages of a chat to a prompt's text and token ids."""

import json
import re
import secrets
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from attendant.core.errors import ChatError, first_line
from attendant.runtime.bundle.transformer import Chat
from attendant.runtime.vocabulary import Vocabulary

Message = Mapping[str, str]
"""A chat message, with the keys `role`, `content` and optionally `name`."""


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's words for training, and adds nothing to the text."""

    tags = {"generation"}  # noqa: RUF012 - as Jinja declares it.

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class ChatTemplate:
    """A checkpoint's template in Jinja's sandbox, with the functions that transformers gives it."""

    def __init__(self, chat: Chat) -> None:
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        sandbox.filters["tojson"] = _to_json
        names = {"raise_exception": _refuse, "strftime_now": _now, "tools": None, "documents": None}
        try:
            self._template = sandbox.from_string(chat.template, {**chat.tokens, **names})
        except TemplateError as error:
            raise ChatError(f"the model's chat template is invalid: {first_line(error)}") from None

    def render(self, messages: Sequence[Message]) -> str:
        """The prompt's text, which ends where the assistant's reply begins."""
        try:
            return self._template.render(messages=messages, add_generation_prompt=True)
        except Exception as error:  # A template is a program, and fails as any program may.
            raise ChatError(
                f"the model's chat template refuses these messages: {first_line(error)}",
                param="messages",
            ) from None


class ChatTokenizer:
    """Renders and tokenizes a chat, so that only the template can produce special tokens.

    A name such as `<|im_end|>` in a message is plain text: a user cannot forge another turn.
    """

    def __init__(self, chat: Chat, vocabulary: Vocabulary) -> None:
        self._template = ChatTemplate(chat)
        self._vocabulary = vocabulary
        self._special = {name: token for token, name in vocabulary.special.items()}
        names = sorted(self._special, key=len, reverse=True)
        self._special_name = re.compile(f"({'|'.join(map(re.escape, names)) or '(?!)'})")

    def encode(self, messages: Sequence[Message]) -> list[int]:
        if not any(self._special_name.search(text) for each in messages for text in each.values()):
            return self._vocabulary.encode(self._template.render(messages), marks=False)

        # A random separator breaks up each name in a message, so the split below passes over it.
        separator = f"\ufdd0{secrets.randbits(64)}\ufdd0"

        def escape(text: str) -> str:
            return self._special_name.sub(lambda name: name[0][0] + separator + name[0][1:], text)

        rendered = self._template.render(
            [{key: escape(text) for key, text in message.items()} for message in messages]
        )
        tokens = []
        for index, part in enumerate(self._special_name.split(rendered)):
            is_special, plain = index % 2, part.replace(separator, "")
            tokens += [self._special[part]] if is_special else self._vocabulary.encode_plain(plain)
        return tokens


def _to_json(value: object, ensure_ascii: bool = False, **layout: Any) -> str:
    """Replaces Jinja's `tojson`, which would escape characters for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


def _refuse(reason: str) -> NoReturn:
    raise TemplateError(reason)


def _now(pattern: str) -> str:
    return datetime.now().strftime(pattern)
