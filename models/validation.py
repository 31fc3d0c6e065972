"""Put one of pydantic's complaints into a line that names the field and the way out."""

from collections.abc import Collection, Sequence
from difflib import get_close_matches
from typing import get_args

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from attendant.models.errors import shorten


def lower_case(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def field_path(location: Sequence[int | str]) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else f".{shorten(part)}" for part in location)
    return "".join(parts).removeprefix(".").removesuffix(".[key]")


def fields_beside(model: type[BaseModel], location: Sequence[int | str]) -> list[str]:
    """The names of the fields in the object where `location` ends."""
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    names = [part for part in location if isinstance(part, str)]
    if len(names) > 1 and names[0] in fields:
        annotation = fields[names[0]].annotation
        for inner in (annotation, *get_args(annotation)):
            if isinstance(inner, type) and issubclass(inner, BaseModel):
                return fields_beside(inner, names[1:])
    return list(fields)


def first_fault(faults: Sequence[ErrorDetails]) -> ErrorDetails:
    """A misspelt field is also a missing one; its spelling is the more useful of the two."""
    return min(faults, key=lambda fault: fault["type"] != "extra_forbidden")


def plain_message(fault: ErrorDetails) -> str:
    return fault["msg"].removeprefix("Value error, ").removeprefix("Input ")


def explain(fault: ErrorDetails, known_fields: Collection[str]) -> str:
    path = field_path(fault["loc"])
    if fault["type"] == "extra_forbidden":
        unknown = shorten(str(fault["loc"][-1]))
        close = get_close_matches(unknown.lower(), known_fields, n=1)
        hint = f"did you mean {close[0]!r}?" if close else f"known: {', '.join(known_fields)}"
        return f"unknown field {path!r}; {hint}"
    if fault["type"] == "missing":
        return f"{path} is required"
    if fault["type"] in ("model_type", "model_attributes_type", "dict_type"):
        return f"{path or 'the body'} should be an object with named fields"
    message = plain_message(fault)
    return f"{path}: {message}" if path else message
