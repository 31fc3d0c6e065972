"""How a command calls a running server."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager

import httpx

from attendant.service.client.api_key import authorization
from attendant.service.client.client import DEFAULT_URL, TIMEOUT_S
from attendant.service.client.transport import Transport


def add_url_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--url", default=DEFAULT_URL, help="default: %(default)s")


@contextmanager
def connected(url: str) -> Iterator[httpx.Client]:
    """Plain HTTP with the commands' key, for what `Client` has no method for."""
    transport = Transport(url, authorization(), TIMEOUT_S, retries=0)
    with transport.reaching(), transport.http as client:
        yield client
