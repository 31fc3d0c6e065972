"""Cytoscape's simple interaction format: a node, an interaction, and any number of other nodes."""

from attendant.graphs.readers.records import TableBuilder
from attendant.graphs.readers.source import GraphFile
from attendant.graphs.tables import Tables

FILE_NAME = r"(?i)\.sif(\.gz)?$"


def read_sif(source: GraphFile) -> Tables:
    """Tabs separate the names if the file has any, and then a name may hold spaces."""
    text, ids = source.text(), dict[str, None]()
    delimiter = "\t" if "\t" in text else None
    nodes, edges = (TableBuilder(source.name, unit, source.limits) for unit in ("node", "edge"))
    for number, line in enumerate(text.split("\n"), 1):
        names = [name for name in map(str.strip, line.split(delimiter)) if name]
        if len(names) == 2:
            raise source.fault(f"has an interaction on line {number}, but no node after it")
        ids |= dict.fromkeys(names[:1] + names[2:])
        for target in names[2:]:
            edges.add({"source": names[0], "target": target, "interaction": names[1]})
    for name in ids:
        nodes.add({"id": name})
    return Tables([nodes.table()], [edges.table()], whole_graph=True)
