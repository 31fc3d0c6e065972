"""Writes the Lark grammar that holds a reply to its `ReplyFormat`."""

import json
import re
from collections.abc import Mapping

from attendant.runtime.chat.reply_format import BLANK, ReplyFormat
from attendant.runtime.chat.tool_format import CALL_ID, CALL_ID_PATTERN

PYTHON_TAG = "<|python_tag|>"
"""Llama may put this special token before a call."""


def reply_grammars(
    form: ReplyFormat, arguments: Mapping[str, str], answer: str | None, special: Mapping[int, str]
) -> list[str]:
    """The grammars of which the reply has to match one.

    `arguments` has the JSON schema of each tool that may be called, and `answer` that of a reply
    without calls.
    """
    lark = _Lark(form, arguments, special)
    if form.choice.required:
        return [lark.calls()]
    if answer is None:
        return [lark.text_and_calls()]
    # In one grammar, the greedy lexer would take any `{"` for the start of a call without a tag.
    return [lark.json(answer), *([lark.calls()] if arguments else [])]


class _Lark:
    def __init__(
        self, form: ReplyFormat, arguments: Mapping[str, str], special: Mapping[int, str]
    ) -> None:
        self._form, self._arguments = form, arguments
        self._tokens = {marker: f"<[{token}]>" for token, marker in form.markers.items()}
        self._lead = "".join(f"<[{t}]>? " for t, name in special.items() if name == PYTHON_TAG)

    def json(self, schema: str) -> str:
        return self._grammar(f"answer: BLANKS? value\nvalue: %json {schema}")

    def calls(self) -> str:
        opening = self._literal(self._form.syntax.opening)
        return self._grammar(f"answer: BLANKS? {opening} call more", *self._call_rules())

    def text_and_calls(self) -> str:
        form, rules = self._form, self._call_rules()
        if form.tag:
            return self._grammar("answer: TEXT | tagged_call more", *rules)
        firsts = []
        for number, name in enumerate(self._arguments):
            heads = " | ".join(map(self._literal, form.heads(name)))
            rules.append(f"head_{number}[lazy]: TEXT ({heads})")
            firsts.append(f"head_{number} arguments_{number}")
        return self._grammar(f"answer: {self._lead}(TEXT | ({' | '.join(firsts)}) more)", *rules)

    def _call_rules(self) -> list[str]:
        form, syntax, calls, rules = self._form, self._form.syntax, [], []
        for number, (name, schema) in enumerate(self._arguments.items()):
            calls.append(f"{self._literal(name + syntax.middle)} arguments_{number}")
            rules.append(f"arguments_{number}: %json {schema}")
        if form.tag:
            rest = self._literal(syntax.opening.removeprefix(form.tag))
            rules += [self._until("tag", "TEXT", form.tag), f"tagged_call: tag {rest} call"]
        more = closing = self._literal(syntax.closing)
        if form.is_open_ended:
            more = f"{closing} (tagged_call {closing})* TEXT"
        elif syntax.separator is not None and form.choice.parallel:
            more = f"({self._literal(syntax.separator)} call)* {closing}"
        return [f"call: {' | '.join(calls)}", f"more: {more}", *rules]

    def _grammar(self, *rules: str) -> str:
        """A whole grammar, in which any reasoning comes before the rule `answer`."""
        start, text = ["start: answer"], "ANY"
        if self._form.reasoning_tags:
            opening, closing = self._form.reasoning_tags
            if not opening:
                start = ["start: reasoning answer", self._until("reasoning", "ANY", closing)]
            elif opening in self._tokens:
                start = [f"start: ({self._tokens[opening]} reasoning)? answer"]
                start.append(self._until("reasoning", "ANY", closing))
            else:
                start = ["start: reasoning? answer", self._until("reasoning", "THOUGHT", closing)]
                start.append(f"THOUGHT: /[{_BLANKS}]*/ {self._literal(opening)} ANY")
                text = "ANY & ~THOUGHT"  # Or a call that is only thought of would be made.
        terminals = ["ANY: /(?s:.*)/", f"TEXT: {text}", f"BLANKS: /[{_BLANKS}]{{1,4}}/"]
        return "\n".join([*start, *rules, *terminals])

    def _until(self, rule: str, text: str, tag: str) -> str:
        """A rule for a text up to the first tag. A special token ends any text."""
        return f"{rule}{'' if tag in self._tokens else '[lazy]'}: {text} {self._literal(tag)}"

    def _literal(self, text: str) -> str:
        slots = {CALL_ID: f"/{CALL_ID_PATTERN}/", **self._tokens}
        parts = filter(None, re.split(f"({'|'.join(slots)})", text))
        return " ".join(slots.get(part) or json.dumps(part, ensure_ascii=False) for part in parts)


_BLANKS = json.dumps(BLANK)[1:-1]
