"""GML, parsed by NetworkX."""

import re

from attendant.core.errors import first_line
from attendant.graphs.readers.records import TableBuilder
from attendant.graphs.readers.source import GraphFile
from attendant.graphs.tables import Tables

OPENING = r'\A(?:\s++|#.*+|(?!graph\s*+\[)\w++\s++(?:"[^"]*+"|[^\s\[\]"]++))*+graph\s*+\['
_TOKENS = re.compile(
    r'"[^"]*+"|#.*+|(?<![^\s\[\]"])(?P<key>[A-Za-z]\w*+)(?P<gap>\s++)(?P<value>[^\s\[\]"#]++)'
)
_REAL = re.compile(r"([-+]?\d++)(\.\d*+)?([eE][-+]?\d++)?|[-+]?\.\d++([eE][-+]?\d++)?")
_NOT_FINITE = re.compile(r"(?i)[-+]?(nan)|([-+]?inf)(inity)?")
_NAMES = ("id", "label", "source", "target")
DRAWING = ("graphics", "LabelGraphics")


def read_gml(source: GraphFile) -> Tables:
    import networkx  # Takes a fifth of a second, which no other format should pay.

    text = _TOKENS.sub(_as_networkx_reads, source.text())
    directed = bool(re.search(r"\bdirected\s++1\b", re.sub(r'"[^"]*+"', "", text)))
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
    nodes, edges = (TableBuilder(source.name, unit, source.limits) for unit in ("node", "edge"))
    for node, attributes in graph.nodes(data=True):
        nodes.add({"id": node} | _without_drawing(attributes))
    for start, end, attributes in graph.edges(data=True):
        edges.add({"source": start, "target": end} | _without_drawing(attributes))
    return Tables([nodes.table()], [edges.table(directed)], whole_graph=True)


def _as_networkx_reads(token: re.Match[str]) -> str:
    """Rewrite a token that NetworkX would misread, such as `5e-04` or a quote in a comment."""
    key, gap, value = token.group("key", "gap", "value")
    if key is None:
        lines = token[0].split("\n")
        return "" if token[0][0] == "#" else " ".join(lines) + "\n" * (len(lines) - 1)
    if real := _REAL.fullmatch(value):
        value = f"{real[1]}.0{real[3]}" if real[3] and not real[2] else value
    elif (special := _NOT_FINITE.fullmatch(value)) and key not in _NAMES:
        value = (special[1] or special[2]).upper()
    elif key == "directed" and value.lower() in ("true", "false"):
        value = str(int(value.lower() == "true"))
    elif key != "directed" and "," not in value:  # A comma may be either mark, and is refused.
        value = f'"{value}"'
    return key + gap + value


def _without_drawing(attributes: dict[str, object]) -> dict[str, object]:
    return {name: value for name, value in attributes.items() if name not in DRAWING}
