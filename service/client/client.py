"""The client itself."""

from typing import Self

from attendant.service.client import results
from attendant.service.client.api_key import authorization
from attendant.service.client.base import segment
from attendant.service.client.encoders import EncoderCalls
from attendant.service.client.graphs import GraphCalls
from attendant.service.client.texts import TextCalls
from attendant.service.client.transport import Transport, foreign

DEFAULT_URL = "http://127.0.0.1:8000"
TIMEOUT_S = 600


class Client(TextCalls, EncoderCalls, GraphCalls):
    """Threads may share one. An error is raised as the class of `attendant.service.errors`
    that its status stands for, with the server's message, `param` and `code`.
    """

    def __init__(
        self,
        url: str = DEFAULT_URL,
        api_key: str | None = None,
        *,
        timeout: float | None = TIMEOUT_S,
        retries: int = 3,
    ) -> None:
        """By default the key is `ATTENDANT_API_KEY`. `timeout` is the longest silence."""
        self._transport = Transport(url, authorization(api_key), timeout, retries)

    def models(self) -> list[results.Model]:
        answer = self._transport.json("GET", "/v1/models")
        if not isinstance(answer, dict) or "data" not in answer:
            raise foreign(self._transport.url)
        return [self._read(results.Model, each) for each in answer["data"]]

    def delete_model(self, name: str) -> None:
        """One that was fitted."""
        self._transport.json("DELETE", f"/v1/models/{segment(name)}", stores=True)

    def close(self) -> None:
        self._transport.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
