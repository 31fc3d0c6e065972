"""The form of a chat's reply: reasoning, then text or JSON, then calls.

The grammar (`reply_grammar.py`) and the parser (`reply_parser.py`) both follow one `ReplyFormat`.
"""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, field

from attendant.runtime.chat.tool_format import CallSyntax

BLANK = " \n"
"""The white space that is dropped between the parts of a reply."""
FIRST_MARKER = 0xD800
"""Markers are lone surrogates. Decoded text has none, so a model cannot spell one."""
BARE_OPENING = '{"name": "'
TYPED_OPENING = '{"type": "function", "name": "'
"""Llama often opens a call so, although its template never does."""


@dataclass(frozen=True)
class ChatPrompt:
    """A conversation's tokens, and what they lead the model to write."""

    tokens: list[int]
    syntax: CallSyntax
    reasoning_tags: tuple[str, str] | None
    """Around any reasoning at the reply's start. The first is empty if the prompt ends with it."""


@dataclass(frozen=True)
class ToolChoice:
    """The calls that a reply may make."""

    names: tuple[str, ...] = ()
    required: bool = False
    parallel: bool = True


@dataclass(frozen=True)
class ReplyFormat:
    """In its texts, a special token such as `[TOOL_CALLS]` is one character, its marker."""

    reasoning_tags: tuple[str, str] | None
    syntax: CallSyntax
    tag: str
    choice: ToolChoice
    is_json: bool
    markers: Mapping[int, str] = field(default_factory=dict)
    """By token id."""

    @classmethod
    def after(
        cls, prompt: ChatPrompt, choice: ToolChoice, is_json: bool, special: Mapping[int, str]
    ) -> "ReplyFormat":
        syntax, tags = prompt.syntax, prompt.reasoning_tags
        texts = "".join(filter(None, (*astuple(syntax), *(tags or ()))))
        used = (token for token, name in special.items() if name in texts)
        markers = {token: chr(FIRST_MARKER + number) for number, token in enumerate(used)}

        def marked(text: str) -> str:
            for token, marker in markers.items():
                text = text.replace(special[token], marker)
            return text

        return cls(
            tags and (marked(tags[0]), marked(tags[1])),
            CallSyntax(*(text and marked(text) for text in astuple(syntax))),
            marked(syntax.tag),
            choice,
            is_json,
            markers,
        )

    @property
    def openings(self) -> tuple[str, ...]:
        """What may come before the name in the first call."""
        opening = self.syntax.opening
        return (opening, TYPED_OPENING) if opening == BARE_OPENING else (opening,)

    @property
    def is_open_ended(self) -> bool:
        """Whether the model is free after a call, and ends the reply with anything but another.

        Left only the choice of a call or an end token, a model that wants to go on in words would
        make one call after another.
        """
        return bool(self.tag) and self.syntax.repeats and self.choice.parallel

    def heads(self, name: str) -> list[str]:
        """What may come before the arguments, if the first call is of this tool."""
        return [opening + name + self.syntax.middle for opening in self.openings]

    @property
    def triggers(self) -> list[str]:
        """The texts that begin a call. Without a tag, only a tool's name tells one from JSON."""
        if self.tag and self.choice.names:
            return [self.tag]
        return [head for name in self.choice.names for head in self.heads(name)]
