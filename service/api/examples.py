"""Gives each JSON body and query in the OpenAPI schema an example that works as a whole.

Without one, `/docs` would join the examples of all fields, which contradict each other.
"""

from collections.abc import Mapping
from typing import Any

from attendant.service.api.openapi import JSON

_TITLES = {"NLP": "Robust decoding for machine translation", "CV": "Object detection in video"}
_FIELDS = ["NLP", "CV"] * 6
_PAPERS: dict[str, list[object]] = {
    "nodes": [
        {
            "id": f"p{at}",
            "title": _TITLES[field],
            "year": 2015 + at,
            "field": field if at > 1 else None,
        }
        for at, field in enumerate(_FIELDS)
    ],
    "edges": [[f"p{at}", f"p{at + step}"] for step in (2, 4) for at in range(len(_FIELDS) - step)],
}
_TWO_PAPERS = {"nodes": _PAPERS["nodes"][:2], "edges": [["p0", "p1"]]}
_DICTIONARY = {"source": "en", "target": "de", "terms": {"house": "Villa"}}
_ENTRIES = {"source_lang": "en", "target_lang": "de", "entries": "house\tVilla"}

BODIES: Mapping[str, Mapping[str, object]] = {
    "/v1/graphs": _PAPERS,
    "/v1/graphs/label": {"graph": _PAPERS, "label": "field"},
    "/v1/graphs/{graph}/append": {"edges": [["p0", "p6"]]},
    "/v1/graphs/{graph}/fit": {"name": "links", "task": "link", "replace": True},
    "/v1/graphs/predict-links": {"model": "links", "graph": _PAPERS, "node_ids": ["p0"]},
    "/v1/graphs/classify-nodes": {"model": "citations", "graph": _TWO_PAPERS},
    "/v1/graphs/embed": {"model": "citations", "graph": _TWO_PAPERS},
    "/v1/graphs/classify": {"model": "molecules", "smiles": ["CCO", "c1ccccc1"]},
    "/v1/glossaries": {"name": "Homes", "dictionaries": [_DICTIONARY]},
    "/v1/glossaries/{glossary}": {"name": "Homes", "dictionaries": [_DICTIONARY]},
    "/v3/glossaries": {"name": "Homes", "dictionaries": [_ENTRIES]},
    "/v3/glossaries/{glossary_id}": {"name": "Houses"},
}
"""For the routes that need more than the examples of their required fields."""


def add_examples(schema: dict[str, Any]) -> None:
    for path, methods in schema["paths"].items():
        for method in methods.values():
            for parameter in method.get("parameters", ()):
                if parameter["required"] and (examples := parameter["schema"].get("examples")):
                    parameter["example"] = examples[0]
            if body := method.get("requestBody", {}).get("content", {}).get(JSON):
                name = body["schema"].get("$ref", "").rpartition("/")[2]
                fields = schema["components"]["schemas"].get(name, body["schema"])
                body["example"] = BODIES.get(path) or _example_of(fields)


def _example_of(fields: Mapping[str, Any]) -> object:
    if "examples" in fields:
        return fields["examples"][0]
    required = fields.get("required", ())
    return {name: fields["properties"][name].get("examples", [""])[0] for name in required}
