"""Send a test set to a running server, with progress."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from tqdm import tqdm

from attendant.core.errors import AttendantError, InvalidRequestError, quote_all
from attendant.service.client import Client
from attendant.service.client.results import Model
from attendant.service.client.transport import foreign

REQUESTS_AT_ONCE = 3
"""Several, so that the server's batch stays full while one request waits for its longest text."""

Text = TypeVar("Text")
Result = TypeVar("Result")


def model_card(url: str, name: str | None, task: str) -> Model:
    """The server's description of the named model, or of the first that does the task."""
    with Client(url) as client:
        able = {model.id: model for model in client.models() if task in model.tasks}
    if not (card := able.get(name or next(iter(able), ""))):
        raise InvalidRequestError(f"the server's models for {task} are: {quote_all(list(able))}")
    return card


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
    """Post texts in batches, and return one result for each text, in order.

    `body` makes a batch's request, and `read` takes its results from the response's JSON.
    `too_long` is the advice to give for a text that exceeds the model's context.
    """

    def post(first: int) -> list[Result]:
        try:
            return read(client.post(route, body(texts[first : first + per_request])))
        except (LookupError, TypeError):
            raise foreign(url) from None
        except AttendantError as error:
            if error.code in ("unreachable", "not_attendant"):
                raise
            refusal = str(error)
            if too_long and error.code == "context_length_exceeded":
                refusal = f"{refusal.rpartition(';')[0]}; {too_long}"
        raise InvalidRequestError(f"the server refused the {unit} from {first + 1} on: {refusal}")

    results: list[Result] = []
    with (
        Client(url, timeout=None) as client,
        ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool,
        tqdm(total=len(texts), unit=f" {unit}", disable=None, leave=False) as progress,
    ):
        for part in pool.map(post, range(0, len(texts), per_request)):
            results += part
            progress.update(len(part))
    return results
