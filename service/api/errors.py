"""The one place where an exception becomes an HTTP answer."""

import logging
import re
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from attendant.core import errors
from attendant.core.errors import AttendantError, ChatError, GraphError, GraphTooLargeError, shorten
from attendant.core.system import attendant_home, is_disk_full
from attendant.core.validation import explain, field_path, fields_beside, first_fault
from attendant.service.api.dialects import dialect_of
from attendant.service.store.records import JobFault

logger = logging.getLogger(__name__)

KINDS: dict[type[AttendantError], tuple[int, str]] = {
    errors.InvalidRequestError: (400, "invalid_request_error"),
    ChatError: (400, "invalid_request_error"),
    GraphError: (400, "invalid_request_error"),
    errors.UnauthorizedError: (401, "authentication_error"),
    errors.ForbiddenError: (403, "permission_error"),
    errors.NotFoundError: (404, "not_found_error"),
    errors.MethodNotAllowedError: (405, "invalid_request_error"),
    errors.BodyTimeoutError: (408, "timeout_error"),
    errors.ConflictError: (409, "conflict_error"),
    errors.TooLargeError: (413, "request_too_large"),
    GraphTooLargeError: (413, "request_too_large"),
    errors.QueueFullError: (429, "overloaded_error"),
    errors.UnavailableError: (503, "unavailable_error"),
    errors.DeadlineError: (504, "timeout_error"),
}
UNFORESEEN = (500, "server_error")
RETRY_AFTER_S = {429: "1", 503: "5"}
FAULT = "attendant.fault"
"""Where a request's scope keeps the error that it ended in, for the metrics and the log."""


class ErrorDetail(BaseModel):
    message: str = Field(
        description="The cause, and the way out.",
        examples=["no served model translates into ja; served pairs: en-de, en-fr, en-ro"],
    )
    type: str = Field(description="The kind of error.", examples=["invalid_request_error"])
    param: str | None = Field(description="The field at fault, if one is.", examples=["target"])
    code: str | None = Field(
        description="A stable name for the cause, if it has one.", examples=["unsupported_language"]
    )


class ErrorResponse(BaseModel):
    error: ErrorDetail


def documented(*kinds: type[AttendantError]) -> dict[int | str, dict[str, Any]]:
    """A route's `responses`. The one for 4XX keeps FastAPI from listing a 422 that never comes."""
    listed: dict[int | str, str | None] = {KINDS[kind][0]: kind.__doc__ for kind in kinds}
    listed["4XX"] = "Another fault of the request."
    return {key: {"model": ErrorResponse, "description": text} for key, text in listed.items()}


FAULTS = documented(
    errors.InvalidRequestError,
    errors.NotFoundError,
    errors.TooLargeError,
    errors.QueueFullError,
    errors.UnavailableError,
    errors.DeadlineError,
)
"""What any route that runs a model may answer."""


def foreseen(failure: Exception) -> AttendantError:
    """The same, or an error that a user may read."""
    if is_disk_full(failure):
        return errors.DiskFullError()
    if isinstance(failure, AttendantError):
        return failure
    logger.error("a request failed", exc_info=failure)
    return AttendantError("the server failed on this request; its log has the cause")


def describe(failure: Exception) -> tuple[int, ErrorResponse]:
    failure = foreseen(failure)
    status, kind = next((KINDS[base] for base in KINDS if isinstance(failure, base)), UNFORESEEN)
    # A quoted field name may hold half of a surrogate pair, which UTF-8 cannot carry.
    message, param = (
        text.encode(errors="backslashreplace").decode()
        for text in (_without_folders(str(failure), status), failure.param or "")
    )
    detail = ErrorDetail(message=message, type=kind, param=param or None, code=failure.code)
    return status, ErrorResponse(error=detail)


def _without_folders(message: str, status: int) -> str:
    """A library's words may hold the path of an upload, and the server's own errors any path."""
    if "/" not in message:
        return message
    roots = [re.escape(f"{attendant_home()}/"), *["/"] * (status == UNFORESEEN[0])]
    return re.sub(rf"(?<![\w/:])(?:{'|'.join(roots)})(?:[^\s/]+/)*", "", message)


def job_fault(failure: Exception) -> JobFault:
    return JobFault.model_validate(describe(failure)[1].error, from_attributes=True)


class _Refusal(Response):
    def __init__(self, status: int, body: ErrorResponse) -> None:
        super().__init__(body.model_dump_json(), status, media_type="application/json")
        self._fault = body.error

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope[FAULT] = self._fault
        if dialect := dialect_of(scope["path"]):
            self.status_code, body = dialect.refusal(self.status_code, self._fault.message)
            self.body = body.model_dump_json().encode()
            self.headers["Content-Length"] = str(len(self.body))
        await super().__call__(scope, receive, send)


def error_response(failure: Exception) -> Response:
    response = _Refusal(*describe(failure))
    if isinstance(failure, errors.RateLimitError):
        response.headers["Retry-After"] = str(failure.wait_s)
    elif response.status_code in RETRY_AFTER_S:
        response.headers["Retry-After"] = RETRY_AFTER_S[response.status_code]
    elif isinstance(failure, errors.UnauthorizedError):
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


async def answer_invalid_body(request: Request, failure: Exception) -> Response:
    assert isinstance(failure, RequestValidationError)
    fault = first_fault(failure.errors())
    fault["loc"] = fault["loc"][1:]
    body_field = request.scope["route"].body_field
    known = fields_beside(body_field.field_info.annotation, fault["loc"]) if body_field else ()
    is_no_object = not fault["loc"] and fault["type"] != "string_unicode"
    message = "the body should be a JSON object" if is_no_object else explain(fault, known)
    return error_response(errors.InvalidRequestError(message, param=field_path(fault["loc"])))


async def answer_unrouted(request: Request, failure: Exception) -> Response:
    assert isinstance(failure, HTTPException)
    path = shorten(request.scope["path"])
    if failure.headers and "Allow" in failure.headers:
        allowed = failure.headers["Allow"]
        response = error_response(errors.MethodNotAllowedError(f"{path} takes only {allowed}"))
        response.headers["Allow"] = allowed
        return response
    return error_response(errors.NotFoundError(f"there is no route {path}; /docs lists the routes"))
