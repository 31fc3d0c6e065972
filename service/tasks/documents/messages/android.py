"""Android's string resources: `<string>`, `<string-array>` and `<plurals>`."""

import re
from collections.abc import Iterator

from attendant.service.tasks.documents.document import (
    Document,
    Entry,
    Item,
    MalformedDocumentError,
    Replacement,
    entry,
    indentation,
    kept_entry,
    splice,
)
from attendant.service.tasks.documents.messages.escapes import escaped, map_between, unescaped
from attendant.service.tasks.documents.messages.inline import InlineMessage, Placeholder, Role
from attendant.service.tasks.documents.messages.plurals import CATEGORIES, TargetForm, target_forms
from attendant.service.tasks.documents.xml_tree import Element, parse_xml, with_attribute

_HTML_TAG = re.compile(r"</?[A-Za-z][^<>]{0,500}>")
"""In CDATA, or with `&lt;`. The quotes of its attributes are kept as they are written."""
_PIECE = re.compile(
    rf'(?P<tag>{_HTML_TAG.pattern})|(?P<quote>")|(?P<space>\s++)|(?:\\.)++|.', re.S | re.A
)
_REFERENCE = re.compile(r"\s*+[@?]")


def read_android(text: str, target: str) -> Document:
    root = parse_xml(text, "resources", "a file of Android's resources")
    replacements: list[Replacement] = []
    for resource in root.children:
        name = resource.attributes.get("name", "")
        key = [resource.name, name, *filter(None, [resource.attributes.get("product")])]
        is_text = resource.name in ("string", "string-array", "plurals")
        if not (is_text and _is_translatable(root) and _is_translatable(resource)):
            replacements.append(
                (resource.start, resource.stop, kept_entry([*key, "kept"], resource.written))
            )
        elif resource.name == "string":
            replacements.append(_replacement(key, resource, target))
        elif resource.name == "string-array":
            items = filter(_is_translatable, resource.all("item"))
            replacements += (_replacement(key, item, target) for item in items)
        else:
            replacements += _plural(key, resource, target)
    return Document(splice(text, replacements))


def _is_translatable(element: Element) -> bool:
    return element.attributes.get("translatable", "").strip().lower() != "false"


def _plural(key: list[str], plurals: Element, target: str) -> Iterator[Replacement]:
    """Translate a plural's items, and put those that the target adds before `other`."""
    items = plurals.all("item")
    given = {item.attributes.get("quantity", ""): item for item in items}
    if "other" not in given or len(given) < len(items) or given.keys() - set(CATEGORIES):
        yield from (_replacement(key, item, target) for item in items)
        return
    forms = target_forms({name: _message(item).text for name, item in given.items()}, target)
    for quantity, item in given.items():
        at = item.start
        for name in (each for each in forms if quantity == "other" and each not in given):
            if item.content:
                start_tag = with_attribute(item.start_tag, "quantity", name)
                added = _entry([*key, name], None, given[forms[name].source], forms[name], target)
                after = f"</{item.tag}>{indentation(item.text, at)}"
                yield from ((at, at, each) for each in (start_tag, added, after))
        form = forms[quantity]
        source = given[form.source] if item.content else item
        yield (
            item.content_start,
            item.content_stop,
            _entry([*key, quantity], item, source, form, target),
        )


def _replacement(key: list[str], element: Element, target: str) -> Replacement:
    return element.content_start, element.content_stop, _entry(key, element, element, None, target)


def _entry(
    key: list[str], own: Element | None, source: Element, form: TargetForm | None, target: str
) -> Entry:
    """The entry that is translated from `source`, in place of `own` if the file has it."""
    item: Item = source.content
    if not _REFERENCE.match(source.content):
        count, counter = (form.count, form.counter) if form else (None, "")
        item = _message(source).read(target, count, counter, _encoded)
    return entry(key, item, source.content, own.content or None if own else None)


def _message(element: Element) -> InlineMessage:
    message = InlineMessage(element, _role_of)
    try:
        message.text = _decoded(message.text)
    except ValueError as error:
        raise MalformedDocumentError.at(element.text, element.start, str(error)) from None
    return message


def _role_of(element: Element) -> Role:
    return Placeholder(element.plain().strip()) if element.name == "g" else None


def _decoded(text: str) -> str:
    """The string as aapt compiles it: outside double quotes, white space collapses."""
    pieces, is_quoted = [], False
    for found in _PIECE.finditer(text.strip(" \t\r\n")):
        if found["quote"]:
            is_quoted = not is_quoted
        elif found["tag"]:
            pieces.append(re.sub(r"(?<!\\)'", r"\\'", found[0]) if is_quoted else found[0])
        else:
            pieces.append(" " if found["space"] and not is_quoted else found[0])
    return map_between(_HTML_TAG, "".join(pieces), unescaped)


def _encoded(message: str) -> str:
    text = map_between(_HTML_TAG, message, lambda words: escaped(words, "'\""))
    text = re.sub(r"\A | \Z|(?<= ) ", r"\\u0020", text)
    return re.sub(r"\A(?=[@?])", r"\\", text)
