"""GraphML. Nested graphs are flattened; the drawing data of yEd gives only its labels."""

from xml.etree.ElementTree import Element

from attendant.graphs.readers.records import TableBuilder
from attendant.graphs.readers.source import GraphFile
from attendant.graphs.readers.xml import attribute_name, elements
from attendant.graphs.tables import Tables

OWN = {"node": ("id",), "edge": ("source", "target", "type")}


def read_graphml(source: GraphFile) -> Tables:
    records = {tag: TableBuilder(source.name, tag, source.limits) for tag in OWN}
    titles: dict[str, str] = {}
    defaults: dict[str, dict[str, object]] = {tag: {} for tag in OWN}
    declared: list[bool] = []
    for element, ancestors in elements(source, {"key", "node", "edge", "hyperedge", "graph"}):
        tag = element.tag
        if tag == "key":
            key = element.get("id", "")
            titles[key] = element.get("attr.name", key)
            for owner in OWN:
                if element.get("for", "all") in (owner, "all") and (
                    default := element.findtext("default")
                ):
                    defaults[owner][attribute_name(titles[key], OWN[owner])] = default.strip()
        elif tag == "hyperedge":
            raise source.fault("has a hyperedge; only edges between two nodes are read")
        elif tag == "graph":
            if len(ancestors) == 1:
                declared.append(element.get("edgedefault") == "directed")
        else:
            records[tag].add(defaults[tag] | _record(element, titles))
    if len(declared) != 1:
        raise source.fault(f"holds {len(declared)} graphs; send one at a time")
    return Tables([records["node"].table()], [records["edge"].table(declared[0])], whole_graph=True)


def _record(element: Element, titles: dict[str, str]) -> dict[str, object]:
    own = OWN[element.tag]
    record: dict[str, object] = {name: element.get(name) for name in own[:2]}
    if (directed := element.get("directed")) is not None:
        record["type"] = "directed" if directed in ("true", "1") else "undirected"
    for data in element.iterfind("data"):
        key = data.get("key", "")
        if not len(data):
            record[attribute_name(titles.get(key, key), own)] = (data.text or "").strip()
        elif label := data.findtext(".//NodeLabel"):
            record.setdefault("label", label.strip())
    return record
