"""The error class for each HTTP status. The server answers by this table, and the client raises."""

from attendant.core.errors import (
    AttendantError,
    BodyTimeoutError,
    ConflictError,
    DeadlineError,
    EngineError,
    ForbiddenError,
    InvalidRequestError,
    MethodNotAllowedError,
    NotFoundError,
    QueueFullError,
    TooLargeError,
    UnauthorizedError,
    UnavailableError,
)

BY_STATUS: dict[int, type[AttendantError]] = {
    400: InvalidRequestError,
    401: UnauthorizedError,
    403: ForbiddenError,
    404: NotFoundError,
    405: MethodNotAllowedError,
    408: BodyTimeoutError,
    409: ConflictError,
    413: TooLargeError,
    429: QueueFullError,
    500: EngineError,
    503: UnavailableError,
    504: DeadlineError,
}
