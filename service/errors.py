"""The ways in which a request or a start fails. `http/errors.py` gives each its status."""

from attendant.models.errors import AttendantError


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
