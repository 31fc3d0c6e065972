"""The root of the project's one error hierarchy, and the wording that its messages share."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

QUOTED_CHARACTERS = 80
LISTED_NAMES = 12


class AttendantError(Exception):
    """A failure whose message is written for the user: one line, with the cause and the way out."""

    def __init__(self, message: str, *, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.param = param
        self.code = code

    def __reduce__(self) -> tuple[object, ...]:
        """Errors cross between processes, and a subclass's arguments need not be its message."""
        return type(self).__new__, (type(self), *self.args), vars(self)


class CheckpointError(AttendantError):
    """A checkpoint cannot be found, read or understood."""


class TrainingError(AttendantError):
    """A model cannot be trained on this text, or with these settings."""


class GraphError(AttendantError):
    """A graph cannot be read, or does not suit what is asked of it."""


class GraphTooLargeError(AttendantError):
    """A graph is past a size limit."""


def bad_config(file: Path, error: ValidationError) -> CheckpointError:
    fault = error.errors()[0]
    return CheckpointError(": ".join(map(str, [file, *fault["loc"], fault["msg"]])))


def first_line(error: BaseException) -> str:
    """Shorten a library's exception so that it can be quoted inside a one-line message."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def shorten(text: str, length: int = QUOTED_CHARACTERS) -> str:
    """A user's text, cut to a length that a message can quote."""
    return text if len(text) <= length else text[:length] + "..."


def quote(value: object) -> str:
    return repr(shorten(str(value)))


def quote_all(values: Sequence[object]) -> str:
    more = len(values) - LISTED_NAMES
    listed = ", ".join(map(quote, values[:LISTED_NAMES])) or "none"
    return f"{listed} and {more:,} more" if more > 0 else listed
