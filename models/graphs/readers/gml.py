"""GML, parsed by NetworkX."""

import re

from attendant.models.errors import first_line
from attendant.models.graphs.readers.records import Records
from attendant.models.graphs.readers.source import Source
from attendant.models.graphs.tables import Tables

OPENING = r'(?m)^[ \t]*+(?:\w++ ++(?:"[^"\n]*+"|[\d.]++) ++){0,4}graph\s*+\['
DRAWING = ("graphics", "LabelGraphics")


def read_gml(source: Source) -> Tables:
    import networkx  # Takes a fifth of a second, which no other format should pay.

    text = source.text()
    directed = bool(re.search(r"\bdirected\s++1\b", re.sub(r'"[^"]*+"|#.*', "", text)))
    # As a directed multigraph, NetworkX keeps every edge as it is written, repeats included.
    text = re.sub(OPENING, r"\g<0> directed 1 multigraph 1 ", text, count=1)
    try:
        graph = networkx.parse_gml(text.split("\n"), label=None)
    except (
        networkx.NetworkXError,
        RecursionError,
        ValueError,
        TypeError,
        AttributeError,
        IndexError,
    ) as error:
        raise source.fault(f"is not valid GML: {first_line(error)}") from None
    nodes, edges = (Records(source.name, unit, source.limits) for unit in ("node", "edge"))
    for node, attributes in graph.nodes(data=True):
        nodes.add({"id": node} | _without_drawing(attributes))
    for start, end, attributes in graph.edges(data=True):
        edges.add({"source": start, "target": end} | _without_drawing(attributes))
    return Tables(nodes.table(), edges.table(directed), whole_graph=True)


def _without_drawing(attributes: dict[str, object]) -> dict[str, object]:
    return {name: value for name, value in attributes.items() if name not in DRAWING}
