"""Reads the body of a graph route: JSON, or a multipart form with the graph's files."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from typing import Any

from fastapi import Request
from pydantic import BaseModel
from pydantic_core import ErrorDetails

from attendant.core.validation import explain
from attendant.graphs.options import ReadOptions
from attendant.service.api.forms import FormSpec, Schema, request_form, validate_fields
from attendant.service.api.json_body import ValueLimit
from attendant.service.api.openapi import json_or_upload_body
from attendant.service.api.state import services_of
from attendant.service.store.scratch import Scratch
from attendant.service.tasks.graphs.loader import GraphUpload
from attendant.service.tasks.graphs.requests import InlineGraph

FILES = {
    "file": "One whole graph, an edge list, or a table of molecules.",
    "nodes": "A table of nodes, beside `edges`. Send one for each type, named after it.",
    "edges": "A table of edges. It may be sent several times too.",
}
GRAPH_FORM = FormSpec(
    files=tuple(FILES),
    repeated_files=("nodes", "edges"),
    repeated_file_advice="send several tables as nodes and edges",
    size_limit="upload_bytes",
    value_limit=lambda limits: ValueLimit(
        limits.graph_json_values, "upload a graph of this size as a file", "graph_too_large"
    ),
    list_fields=("features", "unlabeled_values", "node_ids"),
    json_fields=(
        "class_weight",
        "column_types",
        "add",
        "pairs",
        "graphs",
        "graph",
        "source_type",
        "target_type",
    ),
    urlencoded=False,
)


@asynccontextmanager
async def read_graph_form(
    request: Request, schema: type[Schema]
) -> AsyncIterator[tuple[Schema, GraphUpload | None, Scratch]]:
    """Yield the fields, any upload, and its folder. The block holds a slot of the graph queue."""
    with services_of(request).graphs.queue.slot():
        async with request_form(request, spec=GRAPH_FORM) as form:
            values, upload = dict(form.values), None
            if form.files:
                given = {key: values.pop(key) for key in ReadOptions.model_fields if key in values}
                options = validate_fields(ReadOptions, given, _explain)
                upload = GraphUpload(form.files, options, form.scratch.path)
            yield validate_fields(schema, values, _explain), upload, form.scratch


def graph_body(schema: type[BaseModel]) -> dict[str, Any]:
    """The `openapi_extra` of a route that calls `read_graph_form`."""
    return json_or_upload_body(
        schema, FILES, ReadOptions, ("graph", "graphs", "smiles", "multigraph")
    )


def _explain(fault: ErrorDetails, known: Collection[str]) -> str:
    if len(path := fault["loc"]) > 1:
        return explain(fault, InlineGraph.model_fields)
    if fault["type"] == "extra_forbidden" and path[0] in ReadOptions.model_fields:
        return f"{path[0]} goes with an upload, or inside a graph in JSON"
    return explain(fault, known)
