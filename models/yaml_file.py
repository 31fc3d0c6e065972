"""Read a YAML file of settings."""

from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from attendant.models.errors import AttendantError, first_line
from attendant.models.text import decode_local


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
