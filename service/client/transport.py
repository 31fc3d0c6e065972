"""HTTP for the client: the API key, retries, server-sent events, and the server's errors."""

import json
import os
import random
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from attendant.core import errors
from attendant.core.errors import AttendantError, InvalidRequestError, first_line
from attendant.service.errors import BY_STATUS

STATUS_BY_TYPE = {
    "invalid_request_error": 400,
    "request_too_large": 413,
    "overloaded_error": 429,
    "unavailable_error": 503,
    "timeout_error": 504,
}
"""The status for each type of error, since one inside a stream or a job comes without it."""
RETRY_STATUSES = (429, 503)
FIRST_PAUSE_S = 0.5
API_KEY = "ATTENDANT_API_KEY"
"""Holds the key. The commands have no flag for it, which other users could see."""
MAX_PAUSE_S = 120
CONNECT_TIMEOUT_S = 10
CONNECTION_LOST = (httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError)


class Transport:
    def __init__(
        self, url: str, headers: Mapping[str, str], timeout: float | None, retries: int
    ) -> None:
        self.url, self._retries = url if "://" in url else f"http://{url}", retries
        self._has_answered = False
        with self.reaching():
            waits = httpx.Timeout(timeout, connect=CONNECT_TIMEOUT_S)
            self.http = httpx.Client(base_url=self.url, headers=dict(headers), timeout=waits)

    def json(self, method: str, path: str, **request: Any) -> Any:
        with self.stream(method, path, **request) as response:
            return self._parsed(response.read())

    def events(self, path: str, **request: Any) -> Generator[Any, None, None]:
        """Post, and yield the server-sent events. Closing the iterator cancels the request."""
        with self.stream("POST", path, **request) as response:
            for line in filter(None, response.iter_lines()):
                if (data := line.removeprefix("data: ")) == "[DONE]":
                    return
                if "error" in (event := self._parsed(data)):
                    raise error_from_json(event["error"])
                yield event
        raise errors.UnavailableError(f"the answer of {self.url} broke off")

    @contextmanager
    def stream(
        self, method: str, path: str, *, resend: bool = True, **request: Any
    ) -> Iterator[httpx.Response]:
        """Yield a successful response, unread. With `resend`, a lost request is sent again."""
        with self.reaching():
            response = self._send(self.http.build_request(method, path, **request), resend)
            try:
                yield _checked(response)
            finally:
                response.close()

    def _send(self, request: httpx.Request, resend: bool) -> httpx.Response:
        """Send with retries. A dying replica cuts the connection, or HAProxy gives a bare 5xx."""
        for attempt in range(self._retries):
            pause = FIRST_PAUSE_S * 2**attempt
            try:
                response = self.http.send(request, stream=True)
            except CONNECTION_LOST:
                if not resend:
                    raise
            except httpx.ConnectError:
                if not self._has_answered:  # More likely a wrong address than a restart.
                    raise
            else:
                self._has_answered = True
                is_ours = "json" in response.headers.get("content-type", "")
                was_lost = response.is_server_error and resend and not is_ours
                pause = _retry_after(response, pause)
                if not (was_lost or response.status_code in RETRY_STATUSES):
                    return response
                if pause > MAX_PAUSE_S:
                    return response
                response.close()
            # So that clients which were refused together do not come back together.
            time.sleep(min(pause, MAX_PAUSE_S) * random.uniform(1, 1.25))
        return self.http.send(request, stream=True)

    def _parsed(self, data: str | bytes) -> Any:
        try:
            return json.loads(data)
        except ValueError:
            raise foreign(self.url) from None

    @contextmanager
    def reaching(self) -> Iterator[None]:
        """Turn httpx's errors into an `UnavailableError` that names the server."""
        try:
            yield
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise errors.UnavailableError(
                f"no answer from {self.url} ({first_line(error)}); is the server running there?",
                code="unreachable",
            ) from None


def _checked(response: httpx.Response) -> httpx.Response:
    if response.is_success:
        return response
    with suppress(ValueError, LookupError, TypeError):
        raise error_from_json(json.loads(response.read())["error"], response.status_code)
    raise foreign(f"{response.url}, with its {response.status_code},")


def error_from_json(fault: Mapping[str, Any], status: int | None = None) -> AttendantError:
    """Rebuild the server's exception from the `error` object of a response."""
    kind = BY_STATUS.get(status or STATUS_BY_TYPE.get(fault["type"], 500), AttendantError)
    error = kind.__new__(kind)  # A subclass's own arguments need not be its message.
    AttendantError.__init__(error, fault["message"], param=fault["param"], code=fault["code"])
    return error


def foreign(url: str) -> errors.UnavailableError:
    """The error for an answer that does not come from an Attendant server."""
    return errors.UnavailableError(
        f"{url} does not answer as Attendant does; check the address", code="not_attendant"
    )


def _retry_after(response: httpx.Response, otherwise: float) -> float:
    """Read `Retry-After` as seconds to wait. It may be a date, as a proxy can write."""
    text = response.headers.get("retry-after", "")
    with suppress(ValueError):
        is_seconds = text.replace(".", "", 1).isdecimal()
        return (
            float(text)
            if is_seconds
            else max(parsedate_to_datetime(text).timestamp() - time.time(), 0)
        )
    return otherwise


def authorization(given: str | None = None) -> dict[str, str]:
    """Return the header for the given key, or else the environment's. Empty if there is none."""
    key = (os.environ.get(API_KEY, "") if given is None else given).strip()
    if not (key.isascii() and key.isprintable()):
        raise InvalidRequestError(
            f"{'the API key' if given else API_KEY} should be ASCII, on one line"
        )
    return {"Authorization": f"Bearer {key}"} if key else {}
