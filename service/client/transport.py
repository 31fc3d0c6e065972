"""Send a request, try it again if the server says to, and raise its error as the server did."""

import json
import random
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from attendant.core import errors
from attendant.core.errors import AttendantError, first_line
from attendant.service.errors import BY_STATUS

STATUS_BY_TYPE = {
    "invalid_request_error": 400,
    "request_too_large": 413,
    "overloaded_error": 429,
    "unavailable_error": 503,
    "timeout_error": 504,
}
"""For an error within a stream or a job, which has no status."""
REFUSED_FOR_NOW = (429, 503)
FIRST_PAUSE_S = 0.5
LONGEST_PAUSE_S = 120
CONNECT_S = 10
CUT_OFF = (httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError)


class Transport:
    def __init__(
        self, url: str, headers: Mapping[str, str], timeout: float | None, retries: int
    ) -> None:
        self.url, self._retries = url if "://" in url else f"http://{url}", retries
        self._has_answered = False
        with self.reaching():
            waits = httpx.Timeout(timeout, connect=CONNECT_S)
            self.http = httpx.Client(base_url=self.url, headers=dict(headers), timeout=waits)

    def json(self, method: str, path: str, **request: Any) -> Any:
        with self.answer(method, path, **request) as response:
            return self._parsed(response.read())

    def events(self, path: str, **request: Any) -> Generator[Any, None, None]:
        """Closing the iterator cancels the request. One that has begun is not tried again."""
        with self.answer("POST", path, **request) as response:
            for line in filter(None, response.iter_lines()):
                if (data := line.removeprefix("data: ")) == "[DONE]":
                    return
                if "error" in (event := self._parsed(data)):
                    raise error_of(event["error"])
                yield event
        raise errors.UnavailableError(f"the answer of {self.url} broke off")

    @contextmanager
    def answer(
        self, method: str, path: str, *, stores: bool = False, **request: Any
    ) -> Iterator[httpx.Response]:
        """A success, whose body is yet to be read. `stores` if sending it twice would do harm."""
        with self.reaching():
            response = self._send(self.http.build_request(method, path, **request), stores)
            try:
                yield checked(response)
            finally:
                response.close()

    def _send(self, request: httpx.Request, stores: bool) -> httpx.Response:
        """A replica that dies cuts the connection, or has HAProxy answer a plain 5xx."""
        for attempt in range(self._retries):
            pause = FIRST_PAUSE_S * 2**attempt
            try:
                response = self.http.send(request, stream=True)
            except CUT_OFF:
                if stores:
                    raise
            except httpx.ConnectError:
                if not self._has_answered:  # More likely a wrong address than a restart.
                    raise
            else:
                self._has_answered = True
                is_ours = "json" in response.headers.get("content-type", "")
                was_lost = response.is_server_error and not (is_ours or stores)
                pause = _retry_after(response, pause)
                if not (was_lost or response.status_code in REFUSED_FOR_NOW):
                    return response
                if pause > LONGEST_PAUSE_S:
                    return response
                response.close()
            # So that clients which were refused together do not come back together.
            time.sleep(min(pause, LONGEST_PAUSE_S) * random.uniform(1, 1.25))
        return self.http.send(request, stream=True)

    def _parsed(self, data: str | bytes) -> Any:
        try:
            return json.loads(data)
        except ValueError:
            raise foreign(self.url) from None

    @contextmanager
    def reaching(self) -> Iterator[None]:
        try:
            yield
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise errors.UnavailableError(
                f"no answer from {self.url} ({first_line(error)}); is the server running there?",
                code="unreachable",
            ) from None


def checked(response: httpx.Response) -> httpx.Response:
    if response.is_success:
        return response
    with suppress(ValueError, LookupError, TypeError):
        raise error_of(json.loads(response.read())["error"], response.status_code)
    raise foreign(f"{response.url}, with its {response.status_code},")


def error_of(fault: Mapping[str, Any], status: int | None = None) -> AttendantError:
    kind = BY_STATUS.get(status or STATUS_BY_TYPE.get(fault["type"], 500), AttendantError)
    error = kind.__new__(kind)  # A subclass's own arguments need not be its message.
    AttendantError.__init__(error, fault["message"], param=fault["param"], code=fault["code"])
    return error


def foreign(url: str) -> errors.UnavailableError:
    return errors.UnavailableError(
        f"{url} does not answer as Attendant does; check the address", code="not_attendant"
    )


def _retry_after(response: httpx.Response, otherwise: float) -> float:
    """In seconds, or as a date, which a proxy may write."""
    text = response.headers.get("retry-after", "")
    with suppress(ValueError):
        is_seconds = text.replace(".", "", 1).isdecimal()
        return (
            float(text)
            if is_seconds
            else max(parsedate_to_datetime(text).timestamp() - time.time(), 0)
        )
    return otherwise
