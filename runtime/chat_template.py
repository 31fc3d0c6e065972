"""A checkpoint's chat template, run in Jinja's sandbox with what transformers offers a template."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from attendant.core.errors import ChatError, first_line
from attendant.runtime.bundle.transformer import Chat

Message = Mapping[str, str]
"""`role`, `content`, and perhaps `name`."""


class _Generation(Extension):
    """`{% generation %}` marks the assistant's words for training, and adds nothing to the text."""

    tags = {"generation"}  # noqa: RUF012 - as Jinja declares it.

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class ChatTemplate:
    def __init__(self, chat: Chat) -> None:
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _Generation]
        )
        sandbox.filters["tojson"] = _to_json
        names = {"raise_exception": _refuse, "strftime_now": _now, "tools": None, "documents": None}
        try:
            self._template = sandbox.from_string(chat.template, {**chat.tokens, **names})
        except TemplateError as error:
            raise ChatError(f"the model's chat template is invalid: {first_line(error)}") from None

    def render(self, messages: Sequence[Message]) -> str:
        """The conversation as the model reads it, up to where its reply begins."""
        try:
            return self._template.render(messages=messages, add_generation_prompt=True)
        except Exception as error:  # A template is a program, and fails as any program may.
            raise ChatError(
                f"the model's chat template refuses these messages: {first_line(error)}",
                param="messages",
            ) from None


def _to_json(value: object, ensure_ascii: bool = False, **layout: Any) -> str:
    """Jinja's own filter escapes for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


def _refuse(reason: str) -> NoReturn:
    raise TemplateError(reason)


def _now(pattern: str) -> str:
    return datetime.now().strftime(pattern)
