"""XLIFF 1.2 and 2.x: give each unit that lacks a translation a target, for a person to review."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from attendant.core.errors import InvalidRequestError, quote
from attendant.core.languages import are_one_variety, are_written_alike, tag_of
from attendant.service.tasks.documents.document import (
    Document,
    Item,
    Replacement,
    concat,
    entry,
    indentation,
    splice,
)
from attendant.service.tasks.documents.messages.inline import Half, InlineMessage, Placeholder, Role
from attendant.service.tasks.documents.messages.plurals import CATEGORIES, sample_count
from attendant.service.tasks.documents.xml_tree import Element, parse_xml, with_attribute

_UNTRANSLATED = ("new", "needs-translation")
_STARTS, _ENDS = ("bx", "bpt", "sc", "sm"), ("ex", "ept", "ec", "em")
_ANGULAR_HALF = re.compile(r"(START|CLOSE)_(\w+?)(?:_\d+)?")
_PLURAL_ID = re.compile(rf"(?:plural\.|:dict/)({'|'.join(CATEGORIES)})(?::dict/:string)?\Z")
"""How Xcode names the unit of a plural form."""


def read_xliff(text: str, target: str) -> Document:
    root = parse_xml(text, "xliff", "XLIFF")
    is_second = root.attributes.get("version", "").startswith("2")
    source_name, target_name = (
        ("srcLang", "trgLang") if is_second else ("source-language", "target-language")
    )
    replacements: list[Replacement] = []
    languages = set()
    for scope in [root] if is_second else root.all("file"):
        source, own = (_tag(scope.attributes.get(name)) for name in (source_name, target_name))
        languages.add(source)
        is_target = own is not None and are_one_variety(own, target)
        is_source = not is_target and own is not None and are_written_alike(own, source or target)
        reader = _Reader(target, is_second, is_source)
        units = list(_units(scope, [], is_wanted=True))
        if (
            own
            and not (is_target or is_source)
            and any(reader.is_filled(each) for _, each in units)
        ):
            fault = f"the file has translations into {quote(own)}, not {target}; send its source"
            raise InvalidRequestError(fault, param="target")
        if not is_target:
            start_tag = with_attribute(scope.start_tag, target_name, target)
            replacements.append((scope.start, scope.content_start, start_tag))
        replacements += ((unit.start, unit.stop, reader.entry(key, unit)) for key, unit in units)
    language = languages.pop() if len(languages) == 1 else None
    return Document(splice(text, replacements), language=language)


def _tag(code: str | None) -> str | None:
    with suppress(ValueError):
        return tag_of(code or "")
    return None


def _units(
    element: Element, path: Sequence[str], *, is_wanted: bool
) -> Iterator[tuple[Sequence[str], Element]]:
    """The units that are to be translated, with their keys. `translate` is inherited."""
    attributes = element.attributes
    is_wanted = attributes.get("translate", "yes" if is_wanted else "no") != "no"
    if element.name in ("trans-unit", "unit"):
        if is_wanted:
            yield [*path, attributes.get("resname") or attributes.get("id", "")], element
        return
    if element.name == "file":
        path = [attributes.get("original") or attributes.get("id", "")]
    for child in element.children:
        if child.name in ("file", "body", "group", "trans-unit", "unit"):
            yield from _units(child, path, is_wanted=is_wanted)


@dataclass(frozen=True)
class _Reader:
    target: str
    is_second: bool
    """Whether it is XLIFF 2, whose units have segments."""
    is_source: bool
    """Whether the targets are in the source language, as in Symfony, whose sources are keys."""

    def entry(self, key: Sequence[str], unit: Element) -> Item:
        form = _PLURAL_ID.search(unit.attributes.get("id", ""))
        count = sample_count(form[1], self.target) if form else None
        replacements: list[Replacement] = []
        sources = []
        for segment in self._segments(unit):
            source, own = (
                segment.first("seg-source") or segment.first("source"),
                segment.first("target"),
            )
            if source is None:
                continue
            original = own if self.is_source and own and own.content else source
            sources.append(original.content)
            if original.content and not self._is_translated(segment):
                content = InlineMessage(original, _role_of).read(self.target, count)
                replacements += self._fill(segment, source, own, content)
        item = concat(splice(unit.text, replacements, unit.start, unit.stop))
        return entry(key, item, "\n".join(sources), None if replacements else unit.written)

    def is_filled(self, unit: Element) -> bool:
        return any(map(self._is_translated, self._segments(unit)))

    def _segments(self, unit: Element) -> list[Element]:
        return unit.all("segment") if self.is_second else [unit]

    def _is_translated(self, segment: Element) -> bool:
        """A target that is marked as new counts only if someone has changed it."""
        source, own = segment.first("source"), segment.first("target")
        if self.is_source or source is None or own is None or not own.content.strip():
            return False
        if self.is_second:
            is_new = segment.attributes.get("state") == "initial"
        else:
            is_new = own.attributes.get("state") in _UNTRANSLATED
        return not (is_new and own.plain() in (source.plain(), ""))

    def _fill(
        self, segment: Element, source: Element, own: Element | None, content: Item
    ) -> Iterator[Replacement]:
        tag = own.tag if own else source.tag.removesuffix(source.name) + "target"
        start_tag = re.sub(r"\s*/>\Z", ">", own.start_tag) if own else f"<{tag}>"
        if own and "xml:lang" in own.attributes:
            start_tag = with_attribute(start_tag, "xml:lang", self.target)
        if not own and (space := source.attributes.get("xml:space")):
            start_tag = with_attribute(start_tag, "xml:space", space)
        if self.is_second:
            marked = with_attribute(segment.start_tag, "state", "translated")
            yield segment.start, segment.content_start, marked
        else:
            start_tag = with_attribute(start_tag, "state", "needs-review-translation")
            if segment.attributes.get("approved") == "yes":
                marked = with_attribute(segment.start_tag, "approved", "no")
                yield segment.start, segment.content_start, marked
        before = "" if own else indentation(source.text, source.start)
        span = (own.start, own.stop) if own else (source.stop, source.stop)
        yield *span, concat([before + start_tag, content, f"</{tag}>"])


def _role_of(element: Element) -> Role:
    name, attributes = element.name, element.attributes
    if name in _STARTS or name in _ENDS:
        span = attributes.get("rid") or attributes.get("startRef") or attributes.get("id", "")
        return Half(span, name in _STARTS)
    if name == "x" and (half := _ANGULAR_HALF.fullmatch(attributes.get("id", ""))):
        return Half(half[2], half[1] == "START")
    is_protected = attributes.get("translate") == "no" or attributes.get("mtype") == "protected"
    if name in ("g", "pc", "mrk") and not is_protected:
        return None
    return Placeholder(attributes.get("equiv-text") or attributes.get("disp") or element.plain())
