"""YAML locale files: those of Rails, under a language's key, and Symfony's, without one."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import yaml

from attendant.core.languages import is_known, tag_of
from attendant.service.tasks.documents.document import (
    MAX_DEPTH,
    Document,
    Entry,
    MalformedDocumentError,
    Replacement,
    entry,
    indentation,
    kept_entry,
    postprocess,
    splice,
)
from attendant.service.tasks.documents.messages.plurals import CATEGORIES, TargetForm, target_forms
from attendant.service.tasks.documents.messages.reader import read_message
from attendant.service.tasks.documents.untranslated import forbids_translation

_LOCALE = re.compile(r"[a-z]{2}(?:[-_][A-Za-z0-9]{2,4}){0,2}|fil|yue")
_PROPERTIES = re.compile(r"(?:[&!]\S*+\s++)*+")
"""The anchor and the tag before a scalar."""
_SETTING = re.compile(r"i18n\.|(?:date|time)\.(?:formats|order)|number\.(?:.*\.)?format\b")
"""The keys whose values tell Rails how to format, and are no messages."""
_PLAIN = re.compile(r"(?!(?i:yes|no|on|off|true|false|null|[yn])\Z)[^\W\d_](?:[^:#]|:\S)*+(?<! )")
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_COMMENT = re.compile(r"[ \t]++(#[^\r\n]*+)")


def read_yaml(text: str, target: str) -> Document:
    reader, language = _Reader(text, target), None
    replacements: list[Replacement] = []
    for root in _parse(text):
        if locale := _locale_of(root):
            (key, root), language = locale, tag_of(locale[0].value)
            replacements.append((*reader.span(key), _scalar(target, key, "", in_flow=False)))
        replacements += reader.walk(root, [], in_flow=False)
    return Document(splice(text, replacements), language=language)


def _parse(text: str) -> list[yaml.Node]:
    try:
        return list(yaml.compose_all(text, yaml.SafeLoader))
    except yaml.MarkedYAMLError as error:
        at = error.problem_mark.index if error.problem_mark else 0
        raise MalformedDocumentError.at(text, at, error.problem or "it is not YAML") from None
    except yaml.reader.ReaderError as error:
        raise MalformedDocumentError.at(text, error.position, error.reason) from None
    except (RecursionError, ValueError, OverflowError):
        raise MalformedDocumentError("the whole", "it is nested too deeply, or damaged") from None


def _locale_of(root: yaml.Node) -> tuple[yaml.ScalarNode, yaml.Node] | None:
    match root:
        case yaml.MappingNode(value=[(yaml.ScalarNode() as key, yaml.MappingNode() as messages)]):
            if _LOCALE.fullmatch(key.value) and is_known(key.value):
                return key, messages
    return None


@dataclass(frozen=True)
class _Reader:
    text: str
    target: str
    seen: set[int] = field(default_factory=set)
    """An alias is the node of its anchor, and is translated there."""

    def walk(self, node: yaml.Node, path: Sequence[str], *, in_flow: bool) -> Iterator[Replacement]:
        if id(node) in self.seen:
            return
        if len(path) > MAX_DEPTH:
            fault = "it is nested too deeply"
            raise MalformedDocumentError.at(self.text, node.start_mark.index, fault)
        if isinstance(node, yaml.ScalarNode):
            start, stop = self.span(node)
            if self._is_message(node) and not _SETTING.match(".".join(path[:8])):
                yield start, stop, self._entry(path, node, node, None, in_flow)
            elif start < stop:
                yield (
                    start,
                    stop,
                    self._placed(kept_entry(path, self.text[start:stop]), node, in_flow),
                )
        elif isinstance(node, yaml.SequenceNode):
            self.seen.add(id(node))
            for each in node.value:
                yield from self.walk(each, [*path, ""], in_flow=bool(node.flow_style))
        elif isinstance(node, yaml.MappingNode):
            self.seen.add(id(node))
            if given := self._plural_forms(node):
                yield from self._plural(node, given, path)
            for key, value in node.value:
                self.seen.add(id(key))
                name = key.value if isinstance(key, yaml.ScalarNode) else ""
                yield from self.walk(value, [*path, name], in_flow=bool(node.flow_style))
        self.seen.add(id(node))

    def span(self, node: yaml.Node) -> tuple[int, int]:
        """Where a scalar is written, without its anchor, and the empty lines after a block."""
        properties = _PROPERTIES.match(self.text, node.start_mark.index, node.end_mark.index)
        assert properties is not None
        written = self.text[properties.end() : node.end_mark.index].rstrip(" \t\r\n")
        return properties.end(), properties.end() + len(written)

    def _is_message(self, node: yaml.Node) -> bool:
        """Whether it is a string, but no Ruby symbol, and has no comment that forbids it."""
        if not isinstance(node, yaml.ScalarNode) or node.tag != "tag:yaml.org,2002:str":
            return False
        if re.search("[\ud800-\udfff]", node.value):
            fault = "a string holds half of a character"
            raise MalformedDocumentError.at(self.text, node.start_mark.index, fault)
        comment = _COMMENT.match(self.text, node.end_mark.index)
        is_symbol = node.style is None and re.fullmatch(r":[\w.]+|:['\"].*", node.value)
        return not (is_symbol or (comment and forbids_translation(comment[1])))

    def _plural_forms(self, node: yaml.MappingNode) -> dict[str, yaml.ScalarNode]:
        if not all(
            key.value in CATEGORIES and id(each) not in self.seen for key, each in node.value
        ):
            return {}
        given = {key.value: each for key, each in node.value if self._is_message(each)}
        is_whole = (
            len({id(each) for each in given.values()}) == len(node.value) and "other" in given
        )
        return given if is_whole and (len(given) > 1 or "%{count}" in given["other"].value) else {}

    def _plural(
        self, node: yaml.MappingNode, given: Mapping[str, yaml.ScalarNode], path: Sequence[str]
    ) -> Iterator[Replacement]:
        """Translate a plural's forms, and put those that the target adds before `other`."""
        forms = target_forms({name: each.value for name, each in given.items()}, self.target)
        in_flow = bool(node.flow_style)

        def form_entry(name: str) -> Entry:
            form = forms[name]
            return self._entry([*path, name], given.get(name), given[form.source], form, in_flow)

        for key, value in node.value:
            at = key.start_mark.index
            for name in (each for each in forms if key.value == "other" and each not in given):
                after = ", " if in_flow else indentation(self.text, at)
                after = after if in_flow or "\n" in after else "\n" + " " * key.start_mark.column
                yield from ((at, at, each) for each in (f"{name}: ", form_entry(name), after))
            self.seen.add(id(value))
            yield *self.span(value), form_entry(key.value)

    def _entry(
        self,
        path: Sequence[str],
        own: yaml.ScalarNode | None,
        source: yaml.ScalarNode,
        form: TargetForm | None,
        in_flow: bool,
    ) -> Entry:
        """The entry that is translated from `source`, in place of `own` if the file has it."""
        count, counter = (form.count, form.counter) if form else (None, "")
        original = self.text[slice(*self.span(source))]
        write = partial(_scalar, like=source, original=original, in_flow=in_flow)
        item = postprocess(
            read_message(source.value, self.target, count, counter, ""), write, original
        )
        written = self.text[slice(*self.span(own))] if own else None
        return self._placed(entry(path, item, source.value, written), own or source, in_flow)

    def _placed(self, made: Entry, node: yaml.ScalarNode, in_flow: bool) -> Entry:
        """Add what an update needs to move the scalar into another file."""
        at = node.start_mark
        line = self.text[max(at.index - at.column, 0) : at.index][:200]
        has_comment = bool(_COMMENT.match(self.text, node.end_mark.index))
        context = f"{in_flow} {has_comment} {len(line) - len(line.lstrip())}"
        is_text = node.tag == "tag:yaml.org,2002:str" and not node.value.startswith(":")
        return replace(made, context=context, quoted=_quoted(node.value) if is_text else node.value)


def _scalar(value: str, like: yaml.ScalarNode, original: str, *, in_flow: bool) -> str:
    """Write a value in the style of another, or in double quotes if that cannot hold it."""
    if like.style in ("|", ">") and (block := re.match(r"(.*?)(\r?\n)\s*?( *)\S", original)):
        header, newline, indent = block.groups()
        lines = value.rstrip("\n").split("\n")
        if all(map(str.isprintable, "".join(lines).split())) and not value[:1].isspace():
            header = f"|{header[1:]}" if lines[1:] else header
            return newline.join([header, *(line and indent + line for line in lines)])
    if all(sign.isprintable() or sign in "\xa0\u202f" for sign in value):
        if like.style is None and not in_flow and _PLAIN.fullmatch(value):
            return value
        if like.style == "'":
            return "'" + value.replace("'", "''") + "'"
    return _quoted(value)


def _quoted(value: str) -> str:
    quoted = json.dumps(value, ensure_ascii=False)
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", quoted)
