"""Stream the elements of an XML file, having made sure that it declares no entities."""

from collections.abc import Collection, Iterator
from typing import BinaryIO, NoReturn
from xml.etree.ElementTree import Element, ParseError, XMLParser, iterparse
from xml.parsers import expat

from attendant.core.errors import first_line
from attendant.graphs.readers.source import BLOCK_BYTES, HEAD_BYTES, GraphFile


class _ReachedRootError(Exception):
    """Stops the parser at the root element, and carries its tag."""


def root_tag(source: GraphFile) -> str:
    """Return the root's tag without its namespace, and refuse any entity declared before it."""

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


def elements(source: GraphFile, wanted: Collection[str]) -> Iterator[tuple[Element, list[Element]]]:
    """Yield each wanted element once it is complete, with its ancestors. Namespaces are dropped."""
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


def _opened(source: GraphFile) -> BinaryIO:
    """Open the file past any blank lines, which XML does not allow before its declaration."""
    stream = source.utf8.open("rb")
    head = stream.read(HEAD_BYTES)
    stream.seek(len(head) - len(head.lstrip()) if head.lstrip().startswith(b"<?xml") else 0)
    return stream


def attribute_name(title: str, reserved: Collection[str]) -> str:
    """Name an attribute's column. One called `id` must not replace the element's own id."""
    return f"data.{title}" if title in reserved else title
