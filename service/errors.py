"""Which HTTP status stands for which error. The server answers by it, and the client raises."""

from attendant.core.errors import (
    AttendantError,
    BodyTimeoutError,
    ChatError,
    ConflictError,
    DeadlineError,
    EngineError,
    ForbiddenError,
    GraphError,
    GraphTooLargeError,
    InvalidRequestError,
    MethodNotAllowedError,
    NotFoundError,
    QueueFullError,
    TooLargeError,
    UnauthorizedError,
    UnavailableError,
)

KINDS: dict[type[AttendantError], tuple[int, str]] = {
    InvalidRequestError: (400, "invalid_request_error"),
    ChatError: (400, "invalid_request_error"),
    GraphError: (400, "invalid_request_error"),
    UnauthorizedError: (401, "authentication_error"),
    ForbiddenError: (403, "permission_error"),
    NotFoundError: (404, "not_found_error"),
    MethodNotAllowedError: (405, "invalid_request_error"),
    BodyTimeoutError: (408, "timeout_error"),
    ConflictError: (409, "conflict_error"),
    TooLargeError: (413, "request_too_large"),
    GraphTooLargeError: (413, "request_too_large"),
    QueueFullError: (429, "overloaded_error"),
    EngineError: (500, "server_error"),
    UnavailableError: (503, "unavailable_error"),
    DeadlineError: (504, "timeout_error"),
}
"""The status and the `type` of the response for each class of error, and for its subclasses."""
BY_STATUS = {status: kind for kind, (status, _) in reversed(KINDS.items())}
"""The class that the client raises for a status: the first one above that has it."""
