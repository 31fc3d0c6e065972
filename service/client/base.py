"""What all of the client's parts share."""

import json
from collections.abc import Mapping
from typing import Any, TypeVar
from urllib.parse import quote

from pydantic import ValidationError

from attendant.service.client.results import Result
from attendant.service.client.transport import Transport, foreign
from attendant.service.client.uploads import plain

Kind = TypeVar("Kind", bound=Result)


class Calls:
    _transport: Transport

    def post(self, path: str, body: Mapping[str, object]) -> Any:
        """Any route that takes JSON, with the same retries and errors. Gives the answer's JSON."""
        return self._transport.json("POST", path, **as_json(body))

    def _read(self, kind: type[Kind], answer: object) -> Kind:
        try:
            return kind.model_validate(answer)
        except ValidationError:
            raise foreign(self._transport.url) from None


def as_json(body: Mapping[str, object]) -> dict[str, Any]:
    content = json.dumps(_prepared(body)).encode()
    return {"content": content, "headers": {"Content-Type": "application/json"}}


def as_form(fields: Mapping[str, object]) -> dict[str, str]:
    return {
        name: value if isinstance(value, str) else json.dumps(value)
        for name, value in _prepared(fields).items()
        if value is not None
    }


def _prepared(fields: Mapping[str, Any]) -> dict[str, object]:
    """Two fields are no plain list when pandas holds them. A NaN is sent, and so is refused."""
    shaped = dict(fields)
    if shaped.get("glossary") is not None:
        shaped["glossary"] = dict(shaped["glossary"])
    if hasattr(shaped.get("pairs"), "to_numpy"):
        shaped["pairs"] = shaped["pairs"].to_numpy()
    return {name: each if isinstance(each, float) else plain(each) for name, each in shaped.items()}


def segment(name: str) -> str:
    """So that no name can lead to another route."""
    return quote(name, safe="").replace(".", "%2E") or "%20"
