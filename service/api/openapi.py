"""Describes for OpenAPI the bodies that routes read themselves, which FastAPI cannot see."""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import BaseModel

BINARY = {"type": "string", "format": "binary"}
JSON, URLENCODED = "application/json", "application/x-www-form-urlencoded"


def fields_body(
    schema: type[BaseModel], media_types: Collection[str] = (JSON, URLENCODED)
) -> dict[str, Any]:
    """The `openapi_extra` of a route that takes fields and no file."""
    return _request_body(dict.fromkeys(media_types, _inlined_schema(schema)))


def query_fields(schema: type[BaseModel]) -> dict[str, Any]:
    """The `openapi_extra` of a route that takes fields in its query."""
    described = _inlined_schema(schema)
    required = described.get("required", ())
    return {
        "parameters": [
            {"name": name, "in": "query", "required": name in required, "schema": field}
            for name, field in described["properties"].items()
        ]
    }


def file_body(
    schema: type[BaseModel], files: Mapping[str, str] | None = None, optional: Collection[str] = ()
) -> dict[str, Any]:
    """The `openapi_extra` of a route that takes a file, or these described files, and fields."""
    form = _inlined_schema(schema)
    uploads = _described(files) if files else {"file": BINARY}
    form["properties"] = uploads | form["properties"]
    form["required"] = [
        *(name for name in uploads if name not in optional),
        *form.get("required", ()),
    ]
    return _request_body({"multipart/form-data": form})


def json_or_upload_body(
    schema: type[BaseModel],
    files: Mapping[str, str],
    upload_options: type[BaseModel],
    json_only: Collection[str],
) -> dict[str, Any]:
    """The `openapi_extra` of a route that takes JSON, or `files`, each given with a description."""
    as_json = _inlined_schema(schema)
    properties = _described(files)
    for name, field in (
        as_json["properties"] | _inlined_schema(upload_options)["properties"]
    ).items():
        if name not in json_only:
            properties.setdefault(name, field)
    form = {"type": "object", "properties": properties, "required": as_json.get("required", [])}
    return _request_body({JSON: as_json, "multipart/form-data": form})


def _described(files: Mapping[str, str]) -> dict[str, Any]:
    return {name: BINARY | {"description": text} for name, text in files.items()}


def _request_body(schemas: Mapping[str, object]) -> dict[str, Any]:
    content = {media_type: {"schema": schema} for media_type, schema in schemas.items()}
    return {"requestBody": {"required": True, "content": content}}


def _inlined_schema(schema: type[BaseModel]) -> dict[str, Any]:
    """A model's JSON schema, with each `$ref` replaced by what it refers to."""
    described = schema.model_json_schema()
    definitions = described.pop("$defs", {})

    def inlined(part: Any) -> Any:
        if isinstance(part, list):
            return list(map(inlined, part))
        if not isinstance(part, dict):
            return part
        target = definitions.get(part.get("$ref", "").rpartition("/")[2], {})
        return {key: inlined(value) for key, value in (target | part).items() if key != "$ref"}

    return dict(inlined(described))
