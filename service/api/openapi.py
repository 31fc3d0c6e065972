"""Describe the bodies that routes read for themselves."""

from typing import Any

from pydantic import BaseModel

BINARY = {"type": "string", "format": "binary"}


def fields_body(schema: type[BaseModel]) -> dict[str, Any]:
    """The `openapi_extra` of a route that takes JSON or a form."""
    kinds = ("application/json", "application/x-www-form-urlencoded")
    content = {kind: {"schema": standalone(schema)} for kind in kinds}
    return {"requestBody": {"required": True, "content": content}}


def file_body(schema: type[BaseModel]) -> dict[str, Any]:
    """The same for one that takes a file beside its fields."""
    form = standalone(schema)
    form["properties"] = {"file": BINARY, **form["properties"]}
    form["required"] = ["file", *form.get("required", ())]
    return {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": form}}}}


def standalone(schema: type[BaseModel]) -> dict[str, Any]:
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
