"""The root of the project's one error hierarchy."""


class AttendantError(Exception):
    """A failure whose message is written for the user: one line, with the cause and the way out."""

    def __init__(self, message: str, *, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.param = param
        self.code = code


class CheckpointError(AttendantError):
    """A checkpoint cannot be found, read or understood."""


def first_line(error: BaseException) -> str:
    """Shorten a library's exception so that it can be quoted inside a one-line message."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
