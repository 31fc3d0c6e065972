"""Chat templates: from the messages of a chat to a prompt's text and token ids."""

import json
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, partial
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from attendant.core.errors import ChatError, first_line, quote
from attendant.runtime.bundle.transformer import Chat
from attendant.runtime.chat.reply_format import ChatPrompt
from attendant.runtime.chat.tool_format import INSTRUCTIONS, Tool, ToolFormat
from attendant.runtime.chat.tool_format import Message as Message
from attendant.runtime.vocabulary import AliasedTokenizer, Vocabulary

REASONING_TAGS = (("<think>", "</think>"), ("[THINK]", "[/THINK]"))
RESULT_TAGS = "<tool_response></tool_response>"


@dataclass(frozen=True)
class Conversation:
    messages: Sequence[Message]
    tools: Sequence[Tool] = ()
    variables: Mapping[str, object] = field(default_factory=dict)
    """For the template, such as `enable_thinking`."""
    add_generation_prompt: bool = True

    def text(self) -> str:
        """All of its strings, joined."""
        texts: list[str] = []
        _map_texts(texts.append, [[*each.values()] for each in self.messages])
        _map_texts(texts.append, [self.tools, self.variables])
        return "".join(texts)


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

    def render(
        self,
        messages: Sequence[Message],
        tools: Sequence[Tool] = (),
        *,
        add_generation_prompt: bool = True,
        variables: Mapping[str, object] = {},
    ) -> str:
        """The prompt's text, which by default ends where the assistant's reply begins."""
        given = {
            "messages": messages,
            "tools": tools or None,
            "add_generation_prompt": add_generation_prompt,
        }
        for name in variables:
            is_own = name in given or name in self._template.globals or name.endswith("_token")
            if is_own and name != "documents":
                raise ChatError(
                    f"chat_template_kwargs cannot set {quote(name)}, which the server sets",
                    param="chat_template_kwargs",
                )
        try:
            return self._template.render({**variables, **given})
        except Exception as error:  # A template is a program, and fails as any program may.
            raise ChatError(
                f"the model's chat template refuses these messages: {first_line(error)}",
                param="messages",
            ) from None


class ChatTokenizer:
    """Renders and tokenizes a chat, so that only the template can produce control tokens.

    A name such as `<|im_end|>` or `<tool_call>` in a message or a tool is plain text: nobody can
    forge a turn, a call or a result.
    """

    def __init__(self, chat: Chat, vocabulary: Vocabulary) -> None:
        self._template = ChatTemplate(chat)
        self._vocabulary = vocabulary
        added = set(vocabulary.added.values())
        self._reasoning_tags = next(
            (tags for tags in REASONING_TAGS if tags[1] in chat.template or tags[1] in added), None
        )
        known = "".join([chat.template, INSTRUCTIONS, RESULT_TAGS, *sum(REASONING_TAGS, ())])
        # Qwen's `<tool_call>` is not marked special. Nor is Gemma's `<table>`, which is only text.
        self._controls = {
            *vocabulary.special.values(),
            *(name for name in added if re.fullmatch(r"[<\[].+[>\]]", name) and name in known),
            *(name for name in added if name.startswith("<|")),
        }
        names = sorted(self._controls, key=len, reverse=True)
        self._control = re.compile("|".join(map(re.escape, names)) or "(?!)")
        # Every bracket counts, since a template may join or edit texts into a name.
        unbracketed = (re.escape(name) for name in names if name[0] not in "<[")
        self._control_start = re.compile("|".join([r"[<\[]", *unbracketed]))

    @property
    def reasons(self) -> bool:
        return self._reasoning_tags is not None

    def encode(self, messages: Sequence[Message]) -> list[int]:
        return self.prompt(Conversation(messages)).tokens

    def prompt(self, conversation: Conversation) -> ChatPrompt:
        # A random number breaks up each name in the request. Digits survive `tojson` and `repr`.
        separator = str(10**24 + secrets.randbits(79))
        escape = partial(self._control_start.sub, lambda name: name[0][0] + separator + name[0][1:])
        variables = _map_texts(escape, conversation.variables)
        render = partial(
            self._template.render,
            add_generation_prompt=conversation.add_generation_prompt,
            variables=variables,
        )
        messages = _map_texts(escape, [self._parsed(each) for each in conversation.messages])
        try:
            tools = _map_texts(escape, conversation.tools)
            text, syntax = self._tool_format.render(render, messages, tools)
        except ChatError as error:
            raise ChatError(str(error).replace(separator, ""), param=error.param) from None
        return ChatPrompt(self._tokenize(text, separator), syntax, self._reasoning_after(text))

    @cached_property
    def _tool_format(self) -> ToolFormat:
        return ToolFormat(self._template.render)

    @cached_property
    def _aliased(self) -> AliasedTokenizer:
        return self._vocabulary.aliased(self._controls)

    def _tokenize(self, escaped: str, separator: str) -> list[int]:
        text = escaped.replace(separator, "")
        if self._control.findall(text) == self._control.findall(escaped):
            return self._vocabulary.encode(text, marks=False)
        marked = self._control.sub(lambda name: self._aliased.aliases[name[0]], escaped)
        return self._aliased.encode(marked.replace(separator, ""))

    def _parsed(self, message: Message) -> Message:
        """A message as templates take it: with arguments as objects, and its reasoning apart."""
        if "tool_calls" in message:
            message = {**message, "tool_calls": list(map(_parsed_call, message["tool_calls"]))}
        if self._reasoning_tags is None or message["role"] != "assistant":
            return message
        # Templates look for the tags in the content, but would not find them once escaped.
        start, end = self._reasoning_tags
        reasoning, found, content = message["content"].lstrip().partition(end)
        if not (found and reasoning.startswith(start)):
            return message
        reasoning = reasoning.removeprefix(start).strip()
        return {"reasoning_content": reasoning, **message, "content": content.lstrip()}

    def _reasoning_after(self, prompt: str) -> tuple[str, str] | None:
        if self._reasoning_tags is None:
            return None
        (start, end), prompt = self._reasoning_tags, prompt.rstrip()
        return None if prompt.endswith(end) else ("" if prompt.endswith(start) else start, end)


def _parsed_call(call: Mapping[str, Any]) -> Mapping[str, Any]:
    """Arguments that are not sound JSON, such as those of a call that was cut off, stay a text."""
    try:
        arguments = json.loads(call["function"]["arguments"] or "{}")
        _map_texts(str.encode, arguments)  # Fails on half a character, and on too deep a nesting.
    except (ValueError, RecursionError):
        return call
    return {**call, "function": {**call["function"], "arguments": arguments}}


def _map_texts(change: Callable[[str], object], value: Any) -> Any:
    """A JSON value with each of its strings changed, keys included."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, Mapping):
        return {change(key): _map_texts(change, inner) for key, inner in value.items()}
    return [_map_texts(change, each) for each in value] if isinstance(value, Sequence) else value


def _to_json(value: object, ensure_ascii: bool = False, **layout: Any) -> str:
    """Replaces Jinja's `tojson`, which would escape characters for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


def _refuse(reason: str) -> NoReturn:
    raise TemplateError(reason)


def _now(pattern: str) -> str:
    return datetime.now().strftime(pattern)
