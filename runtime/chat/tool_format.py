"""Puts tools, calls and their results into a prompt, in the way of the model's own template.

No model family is named here. The syntax of a call is learned by rendering a probe call through
the template. A template that shows none gets a generic format, with Hermes's syntax.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, Protocol

from attendant.core.errors import ChatError

Message = Mapping[str, Any]
"""A message as in OpenAI's API, whose `content` is a string."""
Tool = Mapping[str, Any]
"""A function tool as in OpenAI's API, with its `name`, `description` and `parameters`."""

CALL_ID = "probe0id0"
"""Stands for the call's id in a `CallSyntax`. Mistral's templates demand nine letters or digits."""
CALL_ID_PATTERN = "[a-zA-Z0-9]{9}"
INSTRUCTIONS = """\
You are an expert in calling functions. You have no current information of your own. \
These functions are available:
<tools>
{tools}
</tools>

To call a function, start your reply with <tool_call>, in exactly this form:
<tool_call>
{{"name": "<function name>", "arguments": <arguments as a JSON object>}}
</tool_call>"""
RESULT = "The result of {name} is: {content}"
"""In words, since a model that was not trained on `<tool_response>` only echoes the tags."""
AFTER_RESULTS = "If you have what you need, now answer my question in {words}."
"""Without it, a small model makes the same call again. The smallest needs the word "English"."""
ENGLISH = re.compile(r"\b(the|and|what|how|which|who|it|you|please)\b", re.IGNORECASE)


class Render(Protocol):
    def __call__(
        self,
        messages: Sequence[Message],
        tools: Sequence[Tool] = (),
        *,
        add_generation_prompt: bool = True,
    ) -> str: ...


@dataclass(frozen=True)
class CallSyntax:
    """Calls are written as `opening NAME middle JSON (separator NAME middle JSON)* closing`."""

    opening: str
    middle: str
    closing: str
    separator: str | None = None
    """None if a message can hold only one call."""

    @property
    def tag(self) -> str:
        """What announces a call, such as `<tool_call>`. Empty if it is bare JSON, as Llama's is."""
        found = re.match(r"<[^<>]+>|\[[A-Z_]+\]", self.opening)
        return found[0] if found else ""

    @property
    def repeats(self) -> bool:
        """Whether parallel calls each have their own tag, and are not items of one list."""
        between = (self.separator or "").removeprefix(self.closing)
        return between.strip() == self.opening

    def write(self, calls: Sequence[Mapping[str, Any]]) -> str:
        functions = (call["function"] for call in calls)
        bodies = (each["name"] + self.middle + _json(each["arguments"]) for each in functions)
        return self.opening + (self.separator or "").join(bodies) + self.closing


GENERIC = CallSyntax(
    opening='<tool_call>\n{"name": "',
    middle='", "arguments": ',
    closing="}\n</tool_call>",
    separator='}\n</tool_call>\n<tool_call>\n{"name": "',
)


class ToolFormat:
    """What one template can show of tools, and how a chat is rewritten for what it cannot."""

    def __init__(self, render: Render) -> None:
        def shown(*messages: Message, tools: Sequence[Tool] = _TOOLS) -> str:
            try:
                return render(messages, tools, add_generation_prompt=False)
            except ChatError:
                return ""

        listing, call = shown(_USER), _calling(_NAMES[:1])
        tool_round = shown(_SYSTEM, _USER, call, _RESULT)
        self._takes_system = _SYSTEM["content"] in shown(_SYSTEM, _USER, tools=())
        self._keeps_system = _SYSTEM["content"] in tool_round
        lists_tools = _NAMES[0] in listing and _RESULT["content"] in shown(_USER, call, _RESULT)
        self.syntax = _learn_syntax(render) if lists_tools else None
        """The template's own syntax, if it has one with arguments in JSON."""
        # SmolLM3's template asks for calls in the generic syntax, but leaves out those of the past.
        shows_calls = _ARGUMENTS["probe_key"] in tool_round
        self._asks_for_generic = lists_tools and GENERIC.tag in listing and not shows_calls

    def render(
        self, render: Render, messages: Sequence[Message], tools: Sequence[Tool]
    ) -> tuple[str, CallSyntax]:
        """The prompt, and the syntax in which it asks for calls."""
        if tools or any(each["role"] == "tool" or "tool_calls" in each for each in messages):
            for rewritten in self._for_own_format(messages):
                with suppress(
                    ChatError
                ):  # Some templates fail on a schema that they do not expect.
                    return render(rewritten, tools), self.syntax or GENERIC
            messages = _alternating(_in_generic_format(messages, tools))
        return render(messages if self._takes_system else _without_system(messages)), GENERIC

    def _for_own_format(self, messages: Sequence[Message]) -> Iterator[Sequence[Message]]:
        """The chat as the template may take it, with the fewest changes first."""
        if self.syntax:
            messages = list(map(_with_short_ids, messages))
            messages = messages if self.syntax.separator else _one_call_each(messages)
        elif self._asks_for_generic:
            messages = list(map(_with_calls_as_text, messages))
        else:
            return
        for each in (messages, _alternating(messages)):
            # Mistral's puts the system message in the last user message, or after a call nowhere.
            yield each if self._keeps_system else _without_system(each, last=self._takes_system)


_NAMES = ("probe_first", "probe_second")
_ARGUMENTS = {"probe_key": "probe value"}
_PARAMETERS = {
    "type": "object",
    "properties": {"probe_key": {"type": "string", "description": "A key."}},
    "required": ["probe_key"],
}
_TOOLS = [
    {"type": "function", "function": {"name": n, "description": "Do.", "parameters": _PARAMETERS}}
    for n in _NAMES
]
_SYSTEM = {"role": "system", "content": "probe rule"}
_USER = {"role": "user", "content": "probe question"}
_ANSWER = {"role": "assistant", "content": "probe answer"}
_RESULT = {"role": "tool", "content": "probe result", "tool_call_id": CALL_ID, "name": _NAMES[0]}


def _calling(names: Sequence[str]) -> Message:
    calls = [
        {"id": CALL_ID, "type": "function", "function": {"name": name, "arguments": _ARGUMENTS}}
        for name in names
    ]
    return {"role": "assistant", "content": "", "tool_calls": calls}


def _learn_syntax(render: Render) -> CallSyntax | None:
    """Render an answer, one call and two calls, and see what stands in the answer's place."""

    def turn(message: Message) -> str:
        return render([_USER, message], _TOOLS, add_generation_prompt=False)

    def parts(names: Sequence[str]) -> list[str]:
        try:
            before, _, after = map(str.strip, turn(_ANSWER).partition(_ANSWER["content"]))
            text = turn(_calling(names)).strip()
        except ChatError:
            return []
        if not (text.startswith(before) and text.endswith(after)):
            return []
        slots = map(re.escape, (slot for name in names for slot in (name, _json(_ARGUMENTS))))
        calls = text.removeprefix(before).removesuffix(after).strip()
        found = re.fullmatch("(.*?)".join(["", *slots, ""]), calls, re.DOTALL)
        return list(found.groups()) if found else []

    if not (one := parts(_NAMES[:1])) or not one[0] or _NAMES[0] in "".join(one):
        return None
    syntax = CallSyntax(*one)
    if not syntax.tag and CALL_ID in syntax.opening + syntax.middle:
        return None  # No fixed text would tell that a call has begun.
    match parts(_NAMES):
        case [opening, middle, separator, again, closing] if [
            opening,
            middle,
            closing,
        ] == one and again == middle:
            return replace(syntax, separator=separator)
    return syntax


def _with_short_ids(message: Message) -> Message:
    def short(call_id: str) -> str:
        if re.fullmatch(CALL_ID_PATTERN, call_id):
            return call_id
        return hashlib.sha256(call_id.encode()).hexdigest()[: len(CALL_ID)]

    if calls := message.get("tool_calls"):
        return {**message, "tool_calls": [{**call, "id": short(call["id"])} for call in calls]}
    if "tool_call_id" in message:
        return {**message, "tool_call_id": short(message["tool_call_id"])}
    return message


def _one_call_each(messages: Sequence[Message]) -> list[Message]:
    """Parallel calls as a turn for each, which is followed by its result."""
    turns: list[Message] = []
    rest = list(messages)
    while rest:
        message = rest.pop(0)
        if len(calls := message.get("tool_calls", ())) < 2:
            turns.append(message)
            continue
        for call in calls:
            turns.append({**message, "tool_calls": [call]})
            message = {"role": "assistant", "content": ""}
            for at, result in enumerate(rest):
                if result["role"] != "tool":
                    break
                if result["tool_call_id"] == call["id"]:
                    turns.append(rest.pop(at))
                    break
    return turns


def _with_calls_as_text(message: Message) -> Message:
    if "tool_calls" not in message:
        return message
    rest = {key: value for key, value in message.items() if key != "tool_calls"}
    return rest | {"content": _joined(message["content"], GENERIC.write(message["tool_calls"]))}


def _in_generic_format(messages: Sequence[Message], tools: Sequence[Tool]) -> list[Message]:
    """The chat in plain messages, with the tools at the end of its system message."""
    question = next((each["content"] for each in messages if each["role"] == "user"), "")
    words = "a plain English sentence" if ENGLISH.search(question) else "the language that I used"
    plain: list[Message] = []
    for is_result, group in groupby(messages, key=lambda each: each["role"] == "tool"):
        if is_result:
            results = (RESULT.format_map({"name": "the call", **each}) for each in group)
            content = _joined(*results, AFTER_RESULTS.format(words=words))
            plain.append({"role": "user", "content": content})
        else:
            plain += map(_with_calls_as_text, group)
    if tools:
        listing = INSTRUCTIONS.format(tools="\n".join(_json(tool["function"]) for tool in tools))
        at = next((at for at, each in enumerate(plain) if each["role"] != "system"), len(plain))
        plain.insert(at, {"role": "system", "content": listing})
    return plain


def _alternating(messages: Sequence[Message]) -> list[Message]:
    """The chat with at most one system message, and with the user and the assistant in turns."""
    turns: list[Message] = []
    for message in messages:
        last: Message = turns[-1] if turns else {"role": None}
        if message["role"] == "system" and last["role"] not in (None, "system"):
            message = {**message, "role": "user"}
        if message["role"] == last["role"] != "tool" and "tool_calls" not in last:
            turns[-1] = {**last, **message, "content": _joined(last["content"], message["content"])}
            continue
        if (last["role"], message["role"]) == ("tool", "user"):
            turns.append({"role": "assistant", "content": ""})
        turns.append(message)
    return turns


def _without_system(messages: Sequence[Message], *, last: bool = False) -> Sequence[Message]:
    """Move the system message to the start of the first user message, or of the last one."""
    if not messages or messages[0]["role"] != "system":
        return messages
    system, *rest = messages
    users = [at for at, each in enumerate(rest) if each["role"] == "user"]
    if not users or (users[0] > 0 and not last):
        return [{**system, "role": "user"}, *rest]
    at = users[-1 if last else 0]
    rest[at] = {**rest[at], "content": _joined(system["content"], rest[at]["content"])}
    return rest


def _joined(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
