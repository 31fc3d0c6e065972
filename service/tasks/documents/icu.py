"""Parse ICU's MessageFormat, and Java's, from which it grew."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal, cast

MOST_DEPTH = 8

Type = Literal["plural", "selectordinal", "select", "choice"]


@dataclass(frozen=True, slots=True)
class Verbatim:
    """Syntax that a translation has as it is: `{total, number}`, or the quoted `'{'`."""

    written: str


@dataclass(frozen=True, slots=True)
class Pound:
    """A `#`, which shows the number of the plural that it is directly in, less the offset."""

    name: str
    offset: int


@dataclass(frozen=True, slots=True)
class Branch:
    selector: str
    """As `one`, `=0`, `female`, or ChoiceFormat's `1<`."""
    nodes: Sequence["Node"]
    count: int | None = None
    """A value of the argument that selects it, once one has been chosen."""
    category: str = "other"
    """For an exact one, such as `=1`, the plural form that its number would otherwise take."""


@dataclass(frozen=True, slots=True, eq=False)
class Argument:
    """One that chooses among branches."""

    name: str
    type: Type
    branches: Sequence[Branch]
    opening: str
    """All that is written before the first selector."""
    offset: int = 0
    gap: str = " "
    """Between a selector and its branch."""
    is_sentence: bool = False
    """Whether its branches are whole sentences, and not words of the one around it."""

    @property
    def is_plural(self) -> bool:
        return self.type in ("plural", "selectordinal")


Node = str | Verbatim | Pound | Argument
"""A string is words without their quoting, and holds the arguments that are only a `{name}`."""

CHOOSES = re.compile(
    r"\{\s*+(?P<name>[\w.]++)\s*+,\s*+(?P<type>plural|selectordinal|select|choice)\s*+,\s*+"
    r"(?:offset\s*+:\s*+(?P<offset>\d{1,9})\s*+)?"
)
SIMPLE = re.compile(r"\{\{[^{}]{1,200}\}\}|\{\s*+[\w.-]++\s*+\}")
"""The first is Angular's."""
NAME = re.compile(r"\{\{?\s*+([\w.]++)\s*+[,}]")
_FORMATTED = re.compile(r"\{\s*+[\w.]++\s*+,\s*+\w++\s*+(?:,(?:'[^']*+'|[^{}'])*+)?\}")
_SELECTOR = re.compile(r"\s*+(?P<selector>=-?\d{1,9}(?:\.\d{1,9})?|[\w-]++)(?P<gap>\s*+)\{")
_LIMIT = re.compile(r"\s*+(?P<selector>-?(?:\d{1,9}(?:\.\d{1,9})?|∞|\\u221[eE])\s*+[#<≤])")
_END = re.compile(r"\s*+\}")
_WORDS = re.compile(r"(?:\\['\\]|[^{}#|'])++")
_QUOTED = re.compile(r"'((?!<)(?:[^']|'')++|<(?:[^']{0,200}>)?)'")
"""The second is FormatJS's, for a tag."""
_SYNTAX = re.compile(r"(#*+[{}<](?:.*[{}>])?#*+)", re.S)


class _InvalidError(Exception):
    pass


def parse(text: str) -> list[Node] | None:
    """None if it is not valid. Flutter's messages have no quoting, so it is tried without too."""
    for has_quoting in (True, False):
        parser = _Parser(text, has_quoting)
        try:
            nodes = parser.message()
        except _InvalidError:
            continue
        if parser.at == len(text):
            return nodes
    return None


def with_branches(argument: Argument, texts: Sequence[str]) -> str:
    """The argument as it is written, with a text for each of its branches."""
    pairs = zip((branch.selector for branch in argument.branches), texts, strict=True)
    if argument.type == "choice":
        return argument.opening + "|".join(selector + text for selector, text in pairs) + "}"
    indent = re.search(r"\r?\n[ \t]*\Z", argument.opening[-200:])
    between = indent[0] if indent else " "
    written = between.join(f"{selector}{argument.gap}{{{text}}}" for selector, text in pairs)
    return f"{argument.opening}{written}}}"


def quoted(words: str, *, in_plural: bool) -> str:
    """With quotes around each brace that is no argument's, and in a plural around each `#`."""
    signs = "[{}#]" if in_plural else "[{}]"
    pattern = rf"{SIMPLE.pattern}|((?:(?!{SIMPLE.pattern}){signs})++)"
    return re.sub(pattern, lambda found: f"'{found[0]}'" if found[1] else found[0], words)


def merged(nodes: Sequence[Node]) -> list[Node]:
    """With no two strings in a row, and no empty one."""
    result: list[Node] = []
    for is_text, group in groupby(nodes, lambda node: isinstance(node, str)):
        if not is_text:
            result += group
        elif text := "".join(map(str, group)):
            result.append(text)
    return result


class _Parser:
    def __init__(self, text: str, has_quoting: bool) -> None:
        self._text, self._has_quoting = text, has_quoting
        self.at = 0

    def message(self, parent: Argument | None = None, depth: int = 0) -> list[Node]:
        """Up to the end of the text, or of the branch."""
        nodes: list[Node] = []
        ends = "}|" if parent and parent.type == "choice" else "}"
        while self.at < len(self._text) and (sign := self._text[self.at]) not in ends:
            if found := self._take(_WORDS):
                nodes.append(found[0])
            elif sign == "'":
                nodes += self._apostrophe(parent)
            elif sign == "{":
                nodes.append(self._argument(depth))
            else:
                self.at += 1
                is_number = sign == "#" and parent and parent.is_plural
                nodes.append(Pound(parent.name, parent.offset) if parent and is_number else sign)
        return merged(nodes)

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self.at):
            self.at = found.end()
        return found

    def _apostrophe(self, parent: Argument | None) -> list[Node]:
        """Two are one. One before a sign of the syntax begins a quotation, and another is plain."""
        in_choice = parent is not None and parent.type == "choice"
        # Java reads a choice's branch a second time if it has an argument.
        for doubled in ("''''", "''") if in_choice else ("''",):
            if self._text.startswith(doubled, self.at):
                self.at += len(doubled)
                return ["'"]
        signs = "{}<" + "|#" * in_choice + "#" * (parent is not None and parent.is_plural)
        is_quoting = self._has_quoting and self._text[self.at + 1 : self.at + 2] in tuple(signs)
        if not (is_quoting and (found := self._take(_QUOTED))):
            self.at += 1
            return ["'"]
        if in_choice:
            return [Verbatim(found[0])]
        parts = enumerate(_SYNTAX.split(found[1]))
        return [Verbatim(f"'{part}'") if at % 2 else part.replace("''", "'") for at, part in parts]

    def _argument(self, depth: int) -> Node:
        if found := self._take(SIMPLE):
            return found[0]
        if not (found := self._take(CHOOSES)):
            return Verbatim(self._expect(_FORMATTED)[0])
        if depth == MOST_DEPTH:
            raise _InvalidError
        kind, offset = cast(Type, found["type"]), int(found["offset"] or 0)
        argument = Argument(found["name"], kind, [], found[0], offset)
        if kind == "choice":
            return replace(argument, branches=self._choices(argument, depth + 1))
        branches, gap = [], ""
        while not self._take(_END):
            selector, gap = self._expect(_SELECTOR).groups()
            branches.append(Branch(selector, self.message(argument, depth + 1)))
            self._expect(_END)
        if not branches:
            raise _InvalidError
        return replace(argument, branches=branches, gap=gap)

    def _choices(self, argument: Argument, depth: int) -> list[Branch]:
        branches = []
        while True:
            branches.append(Branch(self._expect(_LIMIT)["selector"], self.message(argument, depth)))
            if self._take(_END):
                return branches
            self.at += 1

    def _expect(self, pattern: re.Pattern[str]) -> re.Match[str]:
        if not (found := self._take(pattern)):
            raise _InvalidError
        return found
