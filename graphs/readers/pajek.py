"""Pajek's `.net` files.

NetworkX's reader is not used, as it silently misreads lists of arcs, and arcs after edges. See
`test_pajek_files_that_networkx_misreads`.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from attendant.core.errors import quote
from attendant.graphs.readers.records import TableBuilder
from attendant.graphs.readers.source import GraphFile
from attendant.graphs.tables import Tables

OPENING = r"(?i)\A(?:\s++|%.*+|\*network.*+)*+\*vertices\s++\d"
EDGE_SECTIONS = ("*edges", "*arcs", "*edgeslist", "*arcslist", "*matrix")
_WORD = re.compile(r'"([^"]*+)"|(\S++)')


def read_pajek(source: GraphFile) -> Tables:
    """Nodes are known by their labels if each has its own, and otherwise by their numbers."""
    labels: dict[int, str] = {}
    links: list[tuple[int, int, str, str]] = []
    section, count, first_mode, row = "", 0, 0, 0
    for number, line in enumerate(source.text().split("\n"), 1):
        words = [quoted or plain for quoted, plain in _WORD.findall(line)]
        if not words or words[0].startswith("%") or words[0].lower() == "*network":
            continue
        try:
            if words[0].lower() == "*vertices" and not count:
                section, count, first_mode = "*vertices", int(words[1]), int([*words, 0][2])
                source.limits.check(nodes=count)
            elif words[0].lower() in EDGE_SECTIONS:
                section, row = words[0].lower(), 0
            elif words[0].startswith("*"):
                raise source.fault(f"has the section {quote(words[0])}; send one network alone")
            elif section == "*vertices":
                labels[_vertex(words[0], count)] = "".join(words[1:2])
            else:
                kind = "undirected" if "edges" in section else "directed"
                for start, end, weight in _links(section, words, row := row + 1, first_mode):
                    links.append((_vertex(start, count), _vertex(end, count), weight, kind))
                source.limits.check(edges=len(links))
        except (ValueError, IndexError):
            fault = f"is not valid Pajek on line {number} ({quote(line)})"
            raise source.fault(f"{fault}; its vertices are numbered from 1 to {count}") from None

    is_named = len(set(labels.values()) - {""}) == count
    nodes, edges = (TableBuilder(source.name, unit, source.limits) for unit in ("node", "edge"))
    for vertex in range(1, count + 1):
        record: dict[str, object] = {"id": labels[vertex] if is_named else vertex}
        record |= {"label": labels.get(vertex)} if labels and not is_named else {}
        nodes.add(record | ({"bipartite": int(vertex > first_mode)} if first_mode else {}))
    for tail, head, weight, kind in links:
        edges.add({"source": tail - 1, "target": head - 1, "weight": weight, "type": kind})
    table = edges.table()
    cells = table.cells
    for place, name in enumerate(("source", "target")):
        cells = cells.set_column(place, name, cells[name].cast("int64"))
    return Tables([nodes.table()], [replace(table, cells=cells)], whole_graph=True, positional=True)


def _vertex(word: str, count: int) -> int:
    if not 1 <= (vertex := int(word)) <= count:
        raise ValueError
    return vertex


def _links(
    section: str, words: list[str], row: int, first_mode: int
) -> Iterator[tuple[str, str, str]]:
    """Yield the source, target and weight of each edge on one line of a section."""
    if section == "*matrix":
        columns = enumerate(words, first_mode + 1)
        yield from ((str(row), str(at), weight) for at, weight in columns if float(weight))
    elif section.endswith("list"):
        yield from ((words[0], end, "1") for end in words[1:])
    else:
        has_weight = len(words) > 2 and not words[2][:1].isalpha()  # Or a colour or shape follows.
        yield words[0], words[1], words[2] if has_weight else "1"
