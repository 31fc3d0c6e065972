"""The project's one error hierarchy, and helpers that quote a user's values in a message."""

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


class ExportError(AttendantError):
    """A bundle could not be made."""


class ResourceError(ExportError):
    """An export lacked the checkpoint, the disk space or the memory. It may work another time."""


class AccuracyError(ExportError):
    """A bundle's numbers are too far from the original's."""


class BundleError(AttendantError):
    """A bundle is damaged, or of a format that this release cannot read."""


class DeviceError(AttendantError):
    """A model is to run on a device that is not there, or does not suit it."""


class ChatError(AttendantError):
    """A model's chat template cannot render a conversation."""


class InvalidRequestError(AttendantError):
    """The request is wrong, and will be as wrong the next time."""


class ContextLengthError(InvalidRequestError):
    def __init__(self, field: str, tokens: int, most: int, way_out: str = "shorten it") -> None:
        super().__init__(
            f"{field} has {tokens:,} tokens, and the model reads {most:,}; {way_out}",
            param=field,
            code="context_length_exceeded",
        )


class UnauthorizedError(AttendantError):
    """The request has no valid API key."""


class ForbiddenError(AttendantError):
    """A browser sent the request for a page of another site, or under a name that is not ours."""


class NotFoundError(AttendantError):
    """The request names something that does not exist."""


class MethodNotAllowedError(AttendantError):
    """The route exists, but not with this HTTP method."""


class BodyTimeoutError(AttendantError):
    """The client stopped sending the body."""


class ConflictError(AttendantError):
    """The name is taken, or what it names is damaged."""


class DamagedError(ConflictError):
    """Something in the store cannot be read. It can still be deleted."""

    def __init__(self, subject: str, way_out: str = "delete it, and make it again") -> None:
        super().__init__(f"{subject} is damaged in the store; {way_out}", code="store_damaged")


class TooLargeError(AttendantError):
    """The request is past a size limit."""


class QueueFullError(AttendantError):
    """The model already holds as many requests as it may."""


class RateLimitError(QueueFullError):
    def __init__(self, rate: int, wait_s: int) -> None:
        super().__init__(
            f"the limit is {rate:,} requests a minute; try again in {wait_s} s",
            code="rate_limit_exceeded",
        )
        self.wait_s = wait_s


class UnavailableError(AttendantError):
    """The model is not running, or the store cannot be reached."""


class EngineStoppedError(UnavailableError):
    def __init__(self) -> None:
        super().__init__("a model's engine has stopped; try again shortly", code="engine_stopped")


class ReplicaLostError(UnavailableError):
    def __init__(self) -> None:
        super().__init__("the model's replica was lost; try again shortly", code="replica_lost")


class StoreError(UnavailableError):
    def __init__(self, message: str = "the store cannot be reached; try again shortly") -> None:
        super().__init__(message, code="store_unavailable")


class NewerFormatError(UnavailableError):
    """A later release wrote something in the store, as during a rolling upgrade."""

    def __init__(self, message: str) -> None:
        super().__init__(message, code="newer_format")


class DiskFullError(UnavailableError):
    def __init__(self) -> None:
        super().__init__(
            "the server's disk is full; delete graphs, models or jobs, or give it more room",
            code="disk_full",
        )


class JobInterruptedError(UnavailableError):
    def __init__(self) -> None:
        super().__init__(
            "the job was interrupted, because its server stopped or died; start it again",
            code="job_interrupted",
        )


class DeadlineError(AttendantError):
    """The request took longer than it may."""

    def __init__(self, way_out: str = "send less at once, or raise limits.deadline_s") -> None:
        super().__init__(f"the request passed its deadline; {way_out}", code="deadline_exceeded")


class EngineError(AttendantError):
    """The model failed on this request."""


class StartupError(AttendantError):
    """The server cannot start as it is configured."""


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
