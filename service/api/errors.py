"""The one place where an exception becomes an HTTP response, in our format or a compat API's."""

import logging
import re
from dataclasses import dataclass
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from attendant.core import errors
from attendant.core.errors import AttendantError, shorten
from attendant.core.system import attendant_home, is_disk_full
from attendant.core.validation import explain, field_path, fields_beside, first_fault
from attendant.service.errors import KINDS
from attendant.service.store.records import JobFault

logger = logging.getLogger(__name__)
RETRY_AFTER_S = {429: "1", 503: "5"}
ERROR_KEY = "attendant.fault"
"""Where a request's scope keeps the error that it ended in, for the metrics and the log."""


class LibreTranslateError(BaseModel):
    error: str


class DeepLError(BaseModel):
    message: str


@dataclass(frozen=True)
class Dialect:
    """The paths of a compat API, its error body, and where it takes an API key."""

    paths: tuple[str, ...]
    """A path that ends in a slash stands for all paths below it."""
    error: type[BaseModel]
    key_field: str
    """The field that may hold the key, in a request without an Authorization header."""
    key_advice: str

    def format_error(self, status: int, message: str) -> tuple[int, BaseModel]:
        """The status and the body. Both services answer a bad key with 403."""
        (field,) = self.error.model_fields
        return 403 if status == 401 else status, self.error.model_validate({field: message})

    @property
    def responses(self) -> dict[int | str, dict[str, Any]]:
        kinds = {"4XX": "A fault of the request.", "5XX": "The model cannot answer now."}
        return {key: {"model": self.error, "description": text} for key, text in kinds.items()}


LIBRETRANSLATE = Dialect(
    ("/translate", "/detect", "/translate_file", "/download_file/", "/languages", "/frontend/"),
    LibreTranslateError,
    "api_key",
    "send one as api_key",
)
DEEPL = Dialect(
    ("/v2/", "/v3/"), DeepLError, "auth_key", "send one as 'Authorization: DeepL-Auth-Key KEY'"
)


def dialect_of(path: str) -> Dialect | None:
    if path == "/v2/rerank":  # Cohere's, among DeepL's. The middleware has to check its key.
        return None
    for dialect in (LIBRETRANSLATE, DEEPL):
        if any(path.startswith(own) if own[-1] == "/" else path == own for own in dialect.paths):
            return dialect
    return None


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
    """A route's `responses` for these errors. The 4XX keeps FastAPI from listing a 422."""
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
"""The error `responses` of any route that runs a model."""


def user_error(failure: Exception) -> AttendantError:
    """The error to show a user. An unexpected one is logged, and its message is withheld."""
    if is_disk_full(failure):
        return errors.DiskFullError()
    if isinstance(failure, AttendantError):
        return failure
    logger.error("a request failed", exc_info=failure)
    return AttendantError("the server failed on this request; its log has the cause")


def describe(failure: Exception) -> tuple[int, ErrorResponse]:
    """The status and the body of the response for an exception."""
    failure = user_error(failure)
    status, kind = KINDS[next((k for k in KINDS if isinstance(failure, k)), errors.EngineError)]
    # A quoted field name may hold half of a surrogate pair, which UTF-8 cannot carry.
    message, param = (
        text.encode(errors="backslashreplace").decode()
        for text in (_without_folders(str(failure), status), failure.param or "")
    )
    detail = ErrorDetail(message=message, type=kind, param=param or None, code=failure.code)
    return status, ErrorResponse(error=detail)


def _without_folders(message: str, status: int) -> str:
    """Cut the server's paths to file names: those in `ATTENDANT_HOME`, and in a 500 all."""
    if "/" not in message:
        return message
    roots = [re.escape(f"{attendant_home()}/"), *["/"] * (status == 500)]
    return re.sub(rf"(?<![\w/:])(?:{'|'.join(roots)})(?:[^\s/]+/)*", "", message)


def job_fault(failure: Exception) -> JobFault:
    """An exception as a failed job's record keeps it."""
    return JobFault.model_validate(describe(failure)[1].error, from_attributes=True)


class _DialectResponse(Response):
    """An error response, which takes the format of a compat API if the path is one of its."""

    def __init__(self, status: int, body: ErrorResponse) -> None:
        super().__init__(body.model_dump_json(), status, media_type="application/json")
        self._error = body.error

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope[ERROR_KEY] = self._error
        if dialect := dialect_of(scope["path"]):
            self.status_code, body = dialect.format_error(self.status_code, self._error.message)
            self.body = body.model_dump_json().encode()
            self.headers["Content-Length"] = str(len(self.body))
        await super().__call__(scope, receive, send)


def error_response(failure: Exception) -> Response:
    response = _DialectResponse(*describe(failure))
    if isinstance(failure, errors.RateLimitError):
        response.headers["Retry-After"] = str(failure.wait_s)
    elif response.status_code in RETRY_AFTER_S:
        response.headers["Retry-After"] = RETRY_AFTER_S[response.status_code]
    elif isinstance(failure, errors.UnauthorizedError):
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


async def handle_validation_error(request: Request, failure: Exception) -> Response:
    assert isinstance(failure, RequestValidationError)
    fault = first_fault(failure.errors())
    fault["loc"] = fault["loc"][1:]
    body_field = request.scope["route"].body_field
    known = fields_beside(body_field.field_info.annotation, fault["loc"]) if body_field else ()
    is_no_object = not fault["loc"] and fault["type"] != "string_unicode"
    message = "the body should be a JSON object" if is_no_object else explain(fault, known)
    return error_response(errors.InvalidRequestError(message, param=field_path(fault["loc"])))


async def handle_routing_error(request: Request, failure: Exception) -> Response:
    assert isinstance(failure, HTTPException)
    path = shorten(request.scope["path"])
    if failure.headers and "Allow" in failure.headers:
        allowed = failure.headers["Allow"]
        response = error_response(errors.MethodNotAllowedError(f"{path} takes only {allowed}"))
        response.headers["Allow"] = allowed
        return response
    return error_response(errors.NotFoundError(f"there is no route {path}; /docs lists the routes"))
