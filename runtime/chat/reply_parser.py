"""Splits a reply into reasoning, content and tool calls, as its text comes."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from attendant.runtime.chat.arguments import Arguments
from attendant.runtime.chat.reply_format import BLANK, ReplyFormat
from attendant.runtime.chat.tool_format import CALL_ID, CALL_ID_PATTERN
from attendant.runtime.detokenizer import partial_match_start


@dataclass(frozen=True, slots=True)
class CallDelta:
    index: int
    name: str | None
    """Only in a call's first delta."""
    arguments: str


@dataclass(slots=True)
class ReplyDelta:
    """What each part of a reply has gained. The parts come in this order."""

    reasoning: str = ""
    content: str = ""
    calls: list[CallDelta] = field(default_factory=list)


class ReplyParser:
    """A state machine. Each state reads from `_text`, and names the next state when it is done.

    What it returns is never retracted, so it holds back text that could begin a tag. It takes the
    calls to be well formed, since the grammar has seen to that.
    """

    def __init__(self, form: ReplyFormat, stop: Sequence[str]) -> None:
        """The `stop` strings count only in the content."""
        self._form, self._stop, self._triggers = form, stop, form.triggers
        self._no_markers = dict.fromkeys(map(ord, form.markers.values()))
        self._head = _head_pattern(form)
        self._state: Callable[[], None] = self._start if form.reasoning_tags else self._answer
        self._text = ""
        self._delta = ReplyDelta()
        self._is_last = self._checks_stop = False
        self.called: list[str] = []
        self.arguments: Arguments | None = None
        """Those of the last call, until they are complete."""
        self.stopped = False

    @property
    def in_reasoning(self) -> bool:
        return self._state in (self._before_reasoning, self._reasoning)

    @property
    def in_call(self) -> bool:
        return self._state in (self._between_calls, self._arguments, self._closing)

    def add(self, text: str, *, check_stop: bool = True) -> None:
        self._text += text
        self._checks_stop = check_stop
        self._advance()

    def take(self, *, is_last: bool) -> ReplyDelta:
        """What has become final since the last call."""
        if is_last:
            self._is_last = True
            self._advance()
        delta, self._delta = self._delta, ReplyDelta()
        return delta

    def _advance(self) -> None:
        state = None
        while state != self._state:
            state = self._state
            state()

    def _start(self) -> None:
        assert self._form.reasoning_tags
        tag = self._form.reasoning_tags[0]
        if (found := self._starts_with([tag])) is None:
            return
        if found:
            self._text = self._text.lstrip(BLANK).removeprefix(tag)
        self._state = self._before_reasoning if found else self._answer

    def _before_reasoning(self) -> None:
        self._skip_blanks(then=self._reasoning)

    def _reasoning(self) -> None:
        assert self._form.reasoning_tags
        text, tag = self._read_until(self._form.reasoning_tags[1:])
        self._delta.reasoning += text
        if tag:
            self._text = self._text.lstrip(BLANK).removeprefix(tag)
            self._state = self._after_reasoning

    def _after_reasoning(self) -> None:
        self._skip_blanks(then=self._answer)

    def _answer(self) -> None:
        if self._form.choice.required:
            self._state = self._between_calls
        elif not self._form.is_json:
            self._state = self._content
        elif (is_call := self._starts_with(self._triggers)) is not None:
            self._triggers = []  # Inside JSON, a tag is part of a string.
            self._state = self._between_calls if is_call else self._content

    def _content(self) -> None:
        stops = self._stop if self._checks_stop else ()
        text, found = self._read_until([*self._triggers, *stops])
        self._delta.content += text
        if found in self._triggers:
            self._state = self._between_calls
        elif found:
            self._delta.content += self._text[: self._text.index(found)]
            self._text, self.stopped = "", True

    def _between_calls(self) -> None:
        if head := self._head.search(self._text):
            self._delta.calls.append(CallDelta(len(self.called), head["name"], ""))
            self.called.append(head["name"])
            self.arguments = Arguments()
            self._text, self._state = self._text[head.end() :], self._arguments

    def _arguments(self) -> None:
        assert self.arguments
        if part := self.arguments.read(self._text):
            self._delta.calls.append(CallDelta(len(self.called) - 1, None, part))
        self._text = self._text[len(part) :]
        if self.arguments.is_complete:
            self.arguments = None
            self._state = self._closing if self._form.is_open_ended else self._between_calls

    def _closing(self) -> None:
        closing, text = self._form.syntax.closing.lstrip(BLANK), self._text.lstrip(BLANK)
        if len(text) >= len(closing):
            self._text, self._state = text[len(closing) :], self._after_call

    def _after_call(self) -> None:
        if is_call := self._starts_with([self._form.tag]):
            self._state = self._between_calls
        elif is_call is not None and not self._is_last:
            self.stopped = True

    def _skip_blanks(self, then: Callable[[], None]) -> None:
        self._text = self._text.lstrip(BLANK)
        if self._text:
            self._state = then

    def _starts_with(self, tags: Collection[str]) -> bool | None:
        """Whether one of the tags comes next, after any blanks. None if it is too early to say."""
        text = self._text.lstrip(BLANK)
        if text.startswith(tuple(tags)):
            return True
        return None if not self._is_last and any(tag.startswith(text) for tag in tags) else False

    def _read_until(self, tags: Collection[str]) -> tuple[str, str | None]:
        """Consume the text up to the blanks before the first tag. Returns it, and any such tag."""
        text = self._text
        tag = min((each for each in tags if each in text), key=text.index, default=None)
        if tag:
            text = text[: text.index(tag)].rstrip(BLANK)
        elif not self._is_last:
            text = text[: partial_match_start(text, tags)].rstrip(BLANK)
        self._text = self._text[len(text) :]
        return text.translate(self._no_markers), tag


def _head_pattern(form: ReplyFormat) -> re.Pattern[str]:
    """Matches what comes before a call's arguments."""

    def any_of(*texts: str | None) -> str:
        patterns = (re.escape(text) for text in texts if text is not None)
        return "|".join(patterns).replace(CALL_ID, CALL_ID_PATTERN)

    leads, names = any_of(*form.openings, form.syntax.separator), any_of(*form.choice.names)
    return re.compile(rf"(?:{leads})(?P<name>{names}){any_of(form.syntax.middle)}\s*(?=\{{)")
