"""Describe the bodies that the graph routes read for themselves."""

from typing import Any

from pydantic import BaseModel

from attendant.graphs.options import ReadOptions
from attendant.service.api.openapi import BINARY, standalone

FILES = {
    "file": "One whole graph, or an edge list.",
    "nodes": "A table of nodes, beside `edges`.",
    "edges": "A table of edges.",
}
OR_CSV: dict[int | str, dict[str, Any]] = {200: {"content": {"text/csv": {}}}}


def body_of(schema: type[BaseModel], upload: bool = True) -> dict[str, Any]:
    """A route's `openapi_extra`."""
    as_json = standalone(schema)
    content = {"application/json": {"schema": as_json}}
    if upload:
        files = {name: BINARY | {"description": text} for name, text in FILES.items()}
        fields = {
            name: value
            for name, value in as_json["properties"].items()
            if name not in ("graph", "graphs", "multigraph", *FILES)
        }
        properties = files | fields | standalone(ReadOptions)["properties"]
        content["multipart/form-data"] = {
            "schema": {
                "type": "object",
                "properties": properties,
                "required": as_json.get("required", []),
            }
        }
    return {"requestBody": {"required": True, "content": content}}
