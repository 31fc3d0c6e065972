"""Stream the elements of an XML file, having made sure that it declares no entities."""

from collections.abc import Collection, Iterator
from typing import BinaryIO, NoReturn
from xml.etree.ElementTree import Element, ParseError, XMLParser, iterparse
from xml.parsers import expat

from attendant.core.errors import first_line
from attendant.graphs.readers.source import BLOCK_BYTES, HEAD_BYTES, Source


class _ReachedRootError(Exception):
    """Its argument is the root's tag."""


def root_tag(source: Source) -> str:
    """Without its namespace. Declarations come before the root, so entities are refused here."""

    def on_entity(*_: object) -> NoReturn:
        raise source.fault("declares XML entities, which are not expanded here; remove them")

    def on_root(tag: str, _: object) -> NoReturn:
        raise _ReachedRootError(tag)

    parser = expat.ParserCreate("utf-8")
    parser.EntityDeclHandler, parser.StartElementHandler = on_entity, on_root
    try:
        with _opened(source) as stream:
            # Expat reads a long comment again for each block, so the blocks are large.
            while block := stream.read(BLOCK_BYTES):
                parser.Parse(block)
            parser.Parse(b"", True)
    except _ReachedRootError as reached:
        return str(reached).rpartition(":")[2]
    except expat.ExpatError as error:
        raise source.fault(f"is not valid XML: {first_line(error)}") from None
    raise source.no_graph()


def elements(source: Source, wanted: Collection[str]) -> Iterator[tuple[Element, list[Element]]]:
    """Each wanted element once it is whole, with its ancestors. Tags lose their namespaces."""
    root_tag(source)
    ancestors: list[Element] = []
    try:
        with _opened(source) as stream:
            for event, element in iterparse(stream, ("start", "end"), XMLParser(encoding="utf-8")):
                if event == "start":
                    element.tag = element.tag.rpartition("}")[2]
                    ancestors.append(element)
                    continue
                ancestors.pop()
                if element.tag in wanted and ancestors:
                    yield element, ancestors
                    ancestors[-1].remove(element)
    except (ParseError, LookupError, ValueError) as error:
        raise source.fault(f"is not valid XML: {first_line(error)}") from None


def _opened(source: Source) -> BinaryIO:
    """Past any empty lines, which XML does not allow before its declaration."""
    stream = source.utf8.open("rb")
    head = stream.read(HEAD_BYTES)
    stream.seek(len(head) - len(head.lstrip()) if head.lstrip().startswith(b"<?xml") else 0)
    return stream


def attribute_name(title: str, reserved: Collection[str]) -> str:
    """An attribute may be called `id` too, and must not replace the element's own."""
    return f"data.{title}" if title in reserved else title
