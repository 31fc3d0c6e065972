"""How a command calls a running server."""

import argparse
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx

from attendant.models.errors import first_line
from attendant.service.api_key import authorization
from attendant.service.errors import InvalidRequestError, UnavailableError

TIMEOUT_S = 600


def add_url_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--url", default="http://127.0.0.1:8000", help="default: %(default)s")


@contextmanager
def connected(url: str) -> Iterator[httpx.Client]:
    try:
        with httpx.Client(base_url=url, timeout=TIMEOUT_S, headers=authorization()) as client:
            yield client
    except (httpx.TransportError, httpx.InvalidURL) as error:
        raise UnavailableError(
            f"cannot reach {url} ({first_line(error)}); is the server running?"
        ) from None


def checked(response: httpx.Response) -> httpx.Response:
    if response.is_success:
        return response
    message = f"{response.url} answered {response.status_code}"
    with suppress(ValueError, KeyError, TypeError):
        message = json.loads(response.read())["error"]["message"]
    raise InvalidRequestError(message)
