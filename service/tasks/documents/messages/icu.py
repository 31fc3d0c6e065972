"""ICU's MessageFormat, and Java's: parse a message, and expand its branches to whole sentences."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal, cast

from attendant.service.tasks.translation.sentences import Span, sentences, trimmed

MAX_DEPTH = 8

ArgumentType = Literal["plural", "selectordinal", "select", "choice"]

_TAG_PAIR = re.compile(r"<([\w-]{1,40})[^<>]{0,500}>.{0,1000}?</\1>", re.S)
_ENDS = re.compile(r"[.!?…。！？\t\r\n]")
_WRAPPING = re.compile(r"(?<![.!?:\s])[ \t]*+\r?\n[ \t]*+(?=\S)")
_CHOICE_SYNTAX = re.compile(r"[#<≤|']")


@dataclass(frozen=True, slots=True)
class Verbatim:
    """Syntax that is copied into the translation, such as `{total, number}` or a quoted `'{'`."""

    written: str


@dataclass(frozen=True, slots=True)
class Pound:
    """A `#`, which prints the number of the enclosing plural, less its offset."""

    name: str
    offset: int


@dataclass(frozen=True, slots=True)
class Branch:
    """One alternative of an argument, such as `one {# file}`."""

    selector: str
    """Such as `one`, `=0`, `female`, or ChoiceFormat's `1<`."""
    nodes: Sequence["Node"]
    count: int | None = None
    """A sample number that selects this branch, for the model to see."""
    category: str = "other"
    """For an exact selector such as `=1`, the plural category of its number."""


@dataclass(frozen=True, slots=True, eq=False)
class Argument:
    """A plural, selectordinal, select or choice argument, which picks one of its branches."""

    name: str
    type: ArgumentType
    branches: Sequence[Branch]
    opening: str
    """The source up to the first selector, such as `{n, plural, `."""
    offset: int = 0
    gap: str = " "
    """The white space between a selector and its branch."""
    is_sentence: bool = False
    """Whether its branches are whole sentences, and not parts of the sentence around it."""

    @property
    def is_plural(self) -> bool:
        return self.type in ("plural", "selectordinal")


Node = str | Verbatim | Pound | Argument
"""A string is unquoted text, which may hold simple arguments such as `{name}`."""

COMPLEX_ARGUMENT = re.compile(
    r"\{\s*+(?P<name>[\w.]++)\s*+,\s*+(?P<type>plural|selectordinal|select|choice)\s*+,\s*+"
    r"(?:offset\s*+:\s*+(?P<offset>\d{1,9})\s*+)?"
)
_SIMPLE_ARGUMENT = re.compile(r"\{\{[^{}]{1,200}\}\}|\{\s*+[\w.-]++\s*+\}")
"""`{name}`, or Angular's `{{name}}`."""
NAME = re.compile(r"\{\{?\s*+([\w.]++)\s*+[,}]")
_FORMATTED = re.compile(r"\{\s*+[\w.]++\s*+,\s*+\w++\s*+(?:,(?:'[^']*+'|[^{}'])*+)?\}")
_SELECTOR = re.compile(r"\s*+(?P<selector>=-?\d{1,9}(?:\.\d{1,9})?|[\w-]++)(?P<gap>\s*+)\{")
_LIMIT = re.compile(r"\s*+(?P<selector>-?(?:\d{1,9}(?:\.\d{1,9})?|∞|\\u221[eE])\s*+[#<≤])")
_END = re.compile(r"\s*+\}")
_WORDS = re.compile(r"(?:\\['\\]|[^{}#|'])++")
_QUOTED = re.compile(r"'((?!<)(?:[^']|'')++|<(?:[^']{0,200}>)?)'")
"""Text quoted with apostrophes, or a tag quoted as FormatJS allows."""
_SYNTAX = re.compile(r"(#*+[{}<](?:.*[{}>])?#*+)", re.S)


class _InvalidError(Exception):
    pass


def parse(text: str) -> list[Node] | None:
    """Parse a message, or return None if it is not valid with quoting, or without as in Flutter."""
    for has_quoting in (True, False):
        parser = _Parser(text, has_quoting)
        try:
            nodes = parser.message()
        except _InvalidError:
            continue
        if parser.at == len(text):
            return nodes
    return None


def format_argument(argument: Argument, texts: Sequence[str]) -> str:
    """Write an argument in its source's layout, with one text for each branch."""
    pairs = zip((branch.selector for branch in argument.branches), texts, strict=True)
    if argument.type == "choice":
        return argument.opening + "|".join(selector + text for selector, text in pairs) + "}"
    indent = re.search(r"\r?\n[ \t]*\Z", argument.opening[-200:])
    between = indent[0] if indent else " "
    written = between.join(f"{selector}{argument.gap}{{{text}}}" for selector, text in pairs)
    return f"{argument.opening}{written}}}"


def quoted(words: str, *, in_plural: bool) -> str:
    """Quote each brace that is not a simple argument's, and inside a plural each `#`."""
    signs = "[{}#]" if in_plural else "[{}]"
    pattern = rf"{_SIMPLE_ARGUMENT.pattern}|((?:(?!{_SIMPLE_ARGUMENT.pattern}){signs})++)"
    return re.sub(pattern, lambda found: f"'{found[0]}'" if found[1] else found[0], words)


def merge_text(nodes: Sequence[Node]) -> list[Node]:
    """Join adjacent strings, and drop empty ones."""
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
        """Parse up to the end of the text, or of the current branch."""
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
        return merge_text(nodes)

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self.at):
            self.at = found.end()
        return found

    def _apostrophe(self, parent: Argument | None) -> list[Node]:
        """Parse an apostrophe: two stand for one, and one before a syntax character quotes."""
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
        if found := self._take(_SIMPLE_ARGUMENT):
            return found[0]
        if not (found := self._take(COMPLEX_ARGUMENT)):
            return Verbatim(self._expect(_FORMATTED)[0])
        if depth == MAX_DEPTH:
            raise _InvalidError
        kind, offset = cast(ArgumentType, found["type"]), int(found["offset"] or 0)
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


def expand_to_sentences(nodes: Sequence[Node], limit: int) -> list[Node]:
    """Move the rest of each sentence into the branches of its plurals and selects.

    `{g, select, male {He} other {They}} left.` becomes `{g, select, male {He left.} other {They
    left.}}`, so that each verb can agree with its subject. An argument stays where it is if its
    sentence would have more than `limit` variants.
    """
    if limit < 2 or not any(isinstance(node, Argument) for node in nodes):
        return list(nodes)
    units = [unit for node in nodes for unit in (node if isinstance(node, str) else [node])]
    result: list[Node] = []
    done = 0
    for start, stop in _sentence_spans(units):
        result += *units[done:start], *_expanded(merge_text(units[start:stop]), limit)
        done = stop
    return merge_text([*result, *units[done:]])


def _sentence_spans(units: Sequence[Node]) -> Iterator[Span]:
    """Split a list of characters and arguments into sentences, never inside a pair of tags."""
    view = "".join(unit if isinstance(unit, str) else "#" for unit in units)
    view = _TAG_PAIR.sub(lambda found: _ENDS.sub(",", found[0]), view).replace("\\n", "\n\n")
    view = _WRAPPING.sub(lambda found: " " * len(found[0]), view)
    return (trimmed(view, span) for span in sentences(view, "en") if view[slice(*span)].strip())


def _expanded(sentence: Sequence[Node], limit: int) -> Sequence[Node]:
    """Expand one sentence. Selects go outermost and offsets innermost, since `#` cannot nest."""
    arguments = [node for node in sentence if isinstance(node, Argument)]
    if not arguments:
        return sentence
    outer = min(arguments, key=lambda each: (each.type != "select", each.offset != 0))
    alike = [each for each in arguments if _selection_key(each) == _selection_key(outer)]
    choices = {branch.selector: branch for each in alike[::-1] for branch in each.branches}
    selectors = list(dict.fromkeys(branch.selector for each in alike for branch in each.branches))
    if len(selectors) > limit or not _can_hold(outer, [n for n in sentence if n not in alike]):
        return sentence
    if outer.type != "choice" and alike[1:]:
        selectors.sort(key=lambda each: (not each.startswith("="), each == "other"))
    branches = []
    for selector in selectors:
        nodes = merge_text(
            [
                inner
                for node in sentence
                for inner in (_chosen(node, choices[selector]) if node in alike else [node])
            ]
        )
        nodes = expand_to_sentences(nodes, limit // max(len(selectors), 2))
        branches.append(replace(choices[selector], nodes=nodes))
    return [replace(outer, branches=branches, is_sentence=True)]


def _selection_key(argument: Argument) -> object:
    """Arguments with equal keys always pick the same branch, as in `# file(s) was/were`."""
    limits = [branch.selector for branch in argument.branches if argument.type == "choice"]
    return argument.name, argument.type, argument.offset, limits


def _chosen(argument: Node, choice: Branch) -> Sequence[Node]:
    assert isinstance(argument, Argument)
    given = {branch.selector: branch.nodes for branch in argument.branches}
    keys = (choice.selector, choice.category, "other")
    return next((given[key] for key in keys if key in given), [])


def _can_hold(argument: Argument, rest: Sequence[Node]) -> bool:
    """Whether the rest of the sentence would keep its meaning inside the argument's branches."""
    for node in rest:
        if isinstance(node, Pound) and node.offset:
            return False
        if isinstance(node, Verbatim) and node.written.startswith("'#") and not argument.is_plural:
            return False
        if argument.type == "choice" and _has_choice_syntax(node):
            return False
    return True


def _has_choice_syntax(node: Node) -> bool:
    """Whether Java would misread a node in a choice: it sees `#`, `<` and `|` even in braces."""
    if isinstance(node, Argument | Pound):
        return True
    text = node.written if isinstance(node, Verbatim) else node.replace("'", "")
    return _CHOICE_SYNTAX.search(text) is not None
