"""Reads and validates settings, and words pydantic's errors as one line that names the field."""

from collections.abc import Collection, Hashable, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ConfigDict
from pydantic_core import ErrorDetails

from attendant.core.errors import AttendantError, first_line, shorten
from attendant.core.text import decode_local


def lower_case(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def field_path(location: Sequence[int | str]) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else f".{shorten(part)}" for part in location)
    return "".join(parts).removeprefix(".").removesuffix(".[key]")


def fields_beside(model: type[BaseModel], location: Sequence[int | str]) -> list[str]:
    """The valid field names of the nested object that an error's `location` points into."""
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    names = [part for part in location if isinstance(part, str)]
    if len(names) > 1 and names[0] in fields:
        annotation = fields[names[0]].annotation
        for inner in (annotation, *get_args(annotation)):
            if isinstance(inner, type) and issubclass(inner, BaseModel):
                return fields_beside(inner, names[1:])
    return list(fields)


def first_fault(faults: Sequence[ErrorDetails]) -> ErrorDetails:
    """The error to report. An unknown field goes first: misspelt, it is also a missing one."""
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


class Frozen(BaseModel):
    """The base of what is written into checkpoints and bundles."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"the key {key.value!r} is repeated", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_yaml(file: Path, fault: type[AttendantError]) -> dict[str, object]:
    try:
        values = yaml.load(decode_local(file.read_bytes(), str(file), fault), _Loader)
    except OSError as error:
        raise fault(f"cannot read the config {file}: {error.strerror}") from None
    except yaml.reader.ReaderError as error:
        raise fault(f"{file} has a control character at position {error.position}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise fault(f"{file}{line}: {error.problem}") from None
    except ValueError as error:  # A value that looks like a date and is none.
        raise fault(f"{file}: {first_line(error)}; put the value in quotes") from None
    if not isinstance(values, dict | None):
        raise fault(f"{file} should hold keys and their values")
    # A section whose lines are all commented out reads as null.
    return {key: value for key, value in (values or {}).items() if value is not None}
