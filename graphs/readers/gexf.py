"""GEXF. Colours, positions and times are not read."""

from xml.etree.ElementTree import Element

from attendant.graphs.readers.records import TableBuilder
from attendant.graphs.readers.source import GraphFile
from attendant.graphs.readers.xml import attribute_name, elements
from attendant.graphs.tables import Tables

OWN = {"node": ("id", "label"), "edge": ("source", "target", "type", "weight")}
RESERVED = {"node": ("id", "label"), "edge": ("source", "target", "type")}


def read_gexf(source: GraphFile) -> Tables:
    records = {tag: TableBuilder(source.name, tag, source.limits) for tag in OWN}
    titles: dict[str, dict[str, str]] = {tag: {} for tag in OWN}
    defaults: dict[str, dict[str, object]] = {tag: {} for tag in OWN}
    directed = None
    for element, ancestors in elements(source, {"attribute", "node", "edge", "graph"}):
        tag = element.tag
        if tag == "graph":
            directed = element.get("defaultedgetype") == "directed"
        elif tag != "attribute":
            records[tag].add(defaults[tag] | _record(source, element, titles[tag]))
        elif (owner := ancestors[-1].get("class", "node")) in OWN:
            key = element.get("id", "")
            titles[owner][key] = attribute_name(element.get("title", key), RESERVED[owner])
            if default := element.findtext("default"):
                defaults[owner][titles[owner][key]] = default.strip()
    return Tables([records["node"].table()], [records["edge"].table(directed)], whole_graph=True)


def _record(source: GraphFile, element: Element, titles: dict[str, str]) -> dict[str, object]:
    record: dict[str, object] = {}
    for value in element.iterfind("attvalues/attvalue"):
        key = value.get("for") or value.get("id", "")
        name = titles.get(key) or attribute_name(key, RESERVED[element.tag])
        if name in record:
            source.warnings.add(
                "changing_attributes",
                f"attributes of {source.name} that change over time keep their last value",
            )
        record[name] = value.get("value", "").strip()
    return record | {name: element.get(name) for name in OWN[element.tag] if name in element.attrib}
