"""Send a test set to a running server, with progress."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import httpx
from tqdm import tqdm

from attendant.models.errors import first_line
from attendant.service.api_key import authorization
from attendant.service.errors import InvalidRequestError, UnavailableError

REQUESTS_AT_ONCE = 3
"""So that the server's batch stays full while one request waits for its longest text."""

Text = TypeVar("Text")
Result = TypeVar("Result")


def post_all(
    url: str,
    route: str,
    texts: Sequence[Text],
    *,
    unit: str,
    per_request: int,
    body: Callable[[Sequence[Text]], Mapping[str, object]],
    read: Callable[[Any], list[Result]],
    too_long: str = "",
) -> list[Result]:
    """One result for each text, in order. `read` takes them from the JSON of an answer.

    `too_long` is what to do about a text that passes the model's context.
    """
    address = f"{url if '://' in url else f'http://{url}'}".rstrip("/") + route

    def post(first: int) -> list[Result]:
        try:
            response = client.post(address, json=body(texts[first : first + per_request]))
            if response.is_success:
                return read(response.json())
            fault = response.json()["error"]
            refusal = fault["message"]
            if too_long and fault["code"] == "context_length_exceeded":
                refusal = f"{refusal.rpartition(';')[0]}; {too_long}"
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise UnavailableError(
                f"no answer from {url} ({first_line(error)}); start the server, or give --url"
            ) from None
        except (ValueError, LookupError, TypeError):
            raise UnavailableError(
                f"{url} does not answer as Attendant does; check --url"
            ) from None
        raise InvalidRequestError(f"the server refused the {unit} from {first + 1} on: {refusal}")

    results: list[Result] = []
    with (
        httpx.Client(timeout=httpx.Timeout(None, connect=10), headers=authorization()) as client,
        ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool,
        tqdm(total=len(texts), unit=f" {unit}", disable=None, leave=False) as progress,
    ):
        for part in pool.map(post, range(0, len(texts), per_request)):
            results += part
            progress.update(len(part))
    return results
