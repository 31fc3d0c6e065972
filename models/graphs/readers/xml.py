"""Stream the elements of an XML file, having made sure that it declares no entities."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import BinaryIO, NoReturn
from xml.etree.ElementTree import Element, ParseError, XMLParser, iterparse
from xml.parsers import expat

from attendant.models.errors import first_line
from attendant.models.graphs.readers.source import Source


class _ReachedRootError(Exception):
    """Declarations come before the root, so the check ends there."""


def elements(source: Source, wanted: Collection[str]) -> Iterator[tuple[Element, list[Element]]]:
    """Each wanted element once it is whole, with its ancestors. Tags lose their namespaces."""
    ancestors: list[Element] = []
    try:
        declared = "encoding=" in source.start.partition(">")[0] and not source.options.encoding
        path, encoding = (
            (source.path, None) if declared and _obeys(source) else (source.utf8(), "utf-8")
        )
        with path.open("rb") as stream:
            _refuse_entities(source, stream, encoding)
            stream.seek(0)
            for event, element in iterparse(stream, ("start", "end"), XMLParser(encoding=encoding)):
                if event == "start":
                    element.tag = element.tag.rpartition("}")[2]
                    ancestors.append(element)
                    continue
                ancestors.pop()
                if element.tag in wanted and ancestors:
                    yield element, ancestors
                    ancestors[-1].remove(element)
    except (ParseError, expat.ExpatError, LookupError, ValueError) as error:
        raise source.fault(f"is not valid XML: {first_line(error)}") from None


def _obeys(source: Source) -> bool:
    """False for a file that says UTF-8, or was saved again with a byte order mark: it may lie."""
    return (
        source.head.startswith(b"<?xml") and "utf-8" not in source.start.partition(">")[0].lower()
    )


def _refuse_entities(source: Source, stream: BinaryIO, encoding: str | None) -> None:
    def on_entity(*_: object) -> NoReturn:
        raise source.fault("declares XML entities, which are not expanded here; remove them")

    def on_root(*_: object) -> NoReturn:
        raise _ReachedRootError

    parser = expat.ParserCreate(encoding)
    parser.EntityDeclHandler, parser.StartElementHandler = on_entity, on_root
    with suppress(_ReachedRootError):
        parser.ParseFile(stream)


def attribute_name(title: str, reserved: Collection[str]) -> str:
    """An attribute may be called `id` too, and must not replace the element's own."""
    return f"data.{title}" if title in reserved else title
